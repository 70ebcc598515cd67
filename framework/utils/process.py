"""Process-wide settings for the commands. Importing the package or calling it from Python changes none for good."""

import atexit
import ctypes
import gc
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# oneDNN, and PyTorch again in each thread, keep the compiled kernels of 1,024 shapes. Those that are never used again
# lie scattered among the freed tensors, and the heap grows by gigabytes to get past them.
FEW_KERNELS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256", "LRU_CACHE_CAPACITY": "16"}
_MANY_KERNELS = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "4096"}


def limit_thread_spinning() -> None:
    """Call before torch is imported.

    Its idle threads spin for milliseconds by default. When another program shares the cores, they spin in the
    way of the thread that they wait for, and everything runs some twenty times slower.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")


def skip_last_garbage_collection() -> None:
    """As Python exits, it would search all of PyTorch's objects for cycles, only to free memory."""
    atexit.register(gc.freeze)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For importing and loading, which make a million objects that last, and would have them searched many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def end_openmp_threads() -> None:
    """End the OpenMP threads that the calling thread has started. Its next parallel work starts new ones.

    Each thread that calls torch gets a team of its own. While all the teams together outnumber the cores, even idle
    ones, GNU OpenMP sleeps at every barrier, and Whisper takes up to half as long again.
    """
    if platform.libc_ver()[0] == "glibc" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        soft_pause = 1
        pause(soft_pause)


def reuse_freed_memory() -> None:
    """Stop glibc from handing large blocks back to the system, which zeroes them again for every batch."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        libc = ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 1 << 30)
        libc.mallopt(mmap_threshold, 1 << 28)
        libc.mallopt(arena_max, 1)  # other threads' arenas would ignore those limits


def return_freed_memory() -> None:
    """Hand back what ``reuse_freed_memory`` has kept, holes in the heap included."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def tune_for_training() -> None:
    """For a process whose one job is to train, since none of it can be undone. Call before torch is imported."""
    limit_thread_spinning()
    reuse_freed_memory()


def size_kernel_cache(shapes_recur: bool) -> None:
    """Call before a model runs. Where shapes recur, room for all their kernels saves a tenth of a training step."""
    for name, value in (_MANY_KERNELS if shapes_recur else FEW_KERNELS).items():
        os.environ.setdefault(name, value)


@contextmanager
def environment_variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set variables that are not set yet, for a while."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def is_launched() -> bool:
    """Whether torchrun, or a launcher like it, has started this process as a rank."""
    return "TORCHELASTIC_RUN_ID" in os.environ or int(os.environ.get("WORLD_SIZE", 1)) != 1


def cores_per_rank() -> int:
    """Of those that this process may use, which torchrun's ranks on a node share."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
