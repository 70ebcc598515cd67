"""One side of one work, in a process of its own. It does a round for each line that it reads, and answers in JSON."""

import importlib
import json
import math
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools.benchmarks.works import Clip, Setting, Work


def count_operations(do_round: Callable[[], Any]) -> float:
    """Of the matrix products and convolutions that a round really does."""
    import torch
    from torch.utils import flop_counter

    def attention(query: Any, key: Any, *_: Any, **__: Any) -> int:
        return 4 * math.prod(query) * key[2]

    def convolution_gradients(grad: Any, x: Any, weight: Any, *rest: Any, **__: Any) -> int:
        return 2 * math.prod(grad) * math.prod(weight[1:]) * sum(rest[-1][:2])  # the built-in count ignores groups

    aten = torch.ops.aten
    counts = {
        aten._scaled_dot_product_flash_attention_for_cpu: attention,
        aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda _, *rest, **__: 2 * attention(*rest),
        aten.convolution_backward: convolution_gradients,
        aten.addmm_: lambda _, left, right, **__: 2 * math.prod(left) * right[1],
    }
    counter = flop_counter.FlopCounterMode(display=False, custom_mapping=counts)
    with torch.backends.mkldnn.flags(enabled=False), counter:  # it would miss the products that go to oneDNN
        do_round()
    return counter.get_total_flops()


def main() -> None:
    side, description = sys.argv[1], json.loads(Path(sys.argv[2]).read_text())
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints stays out of the answers
    work, clips = Work(**description.pop("work")), [Clip(*clip) for clip in description.pop("clips")]
    description["test_clips"] = [Clip(*clip) for clip in description["test_clips"]]
    setting = Setting(work, list(clips), **description)
    module, _, function = (work.ours if side == "ours" else work.theirs).rpartition(".")
    rounds = getattr(importlib.import_module(f"tools.benchmarks.{module or side}"), function)(setting)
    do_round = next(rounds)
    import torch

    on_gpu = setting.device == "cuda"
    for line in sys.stdin:
        request = json.loads(line)
        setting.clips[:] = clips[:: request.get("every", 1)]
        if request.get("move_on"):  # from training to transcribing
            do_round = next(rounds)
        if request.get("count"):
            torch.set_num_threads(1)  # what other threads do would not be counted
            print(json.dumps({"operations": count_operations(do_round)}), file=answers)
            continue
        started = time.perf_counter()
        texts = do_round()
        if on_gpu:
            torch.cuda.synchronize()
        answer = dict(seconds=time.perf_counter() - started, texts=texts)
        resident = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
        answer["bytes"] = torch.cuda.max_memory_allocated() if on_gpu else 1024 * int(resident.split()[1])
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
