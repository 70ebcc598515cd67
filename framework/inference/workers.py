"""Running several batches at once on a CPU."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Job = TypeVar("Job")

_MOST_LANES = 4


def run_in_lanes(work: Callable[[Job], None], jobs: Sequence[Job], limit: int) -> None:
    """Share PyTorch's threads out among a few jobs at a time, since threads on one job wait for each other a lot."""
    threads = torch.get_num_threads()
    lanes = max((n for n in range(1, min(limit, len(jobs) // 2, _MOST_LANES) + 1) if threads % n == 0), default=1)
    if lanes == 1:
        for job in jobs:
            work(job)
        return
    torch.set_num_threads(threads // lanes)  # which new threads take up
    pool = ThreadPoolExecutor(lanes)
    try:
        list(pool.map(work, jobs))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
