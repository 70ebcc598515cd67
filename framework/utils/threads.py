"""How many threads a model may use. PyTorch keeps that count, unless the process does without PyTorch."""

import functools
import os
import sys
import threading

from framework.utils.process import cores_per_rank

_own = threading.local()


def is_torch_in_use() -> bool:
    """The ONNX export of a CTC model needs none, and answers before the import would be over."""
    return "torch" in sys.modules


def thread_count() -> int:
    """For the models that the calling thread runs."""
    if not is_torch_in_use():
        return getattr(_own, "count", None) or _default_count()
    import torch

    return torch.get_num_threads()


def set_thread_count(count: int) -> None:
    """A thread's count is its own, but with PyTorch it is also what later threads start with."""
    _own.count = count
    if is_torch_in_use():
        import torch

        torch.get_num_threads()  # the first call in a thread would overwrite what was set before it
        torch.set_num_threads(count)


@functools.cache
def _default_count() -> int:
    """As PyTorch chooses it."""
    import psutil

    asked = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(psutil.cpu_count(logical=False) or sys.maxsize, cores_per_rank())
    return int(asked) if asked.isdecimal() and int(asked) else cores
