"""Running several batches at once on a CPU."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from framework.utils.threads import set_thread_count, thread_count

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_WORKERS = 4
_JOBS_A_ROUND = 32
_starting_workers = threading.Lock()


def count_workers(limit: int = _MOST_WORKERS) -> int:
    """The most that can have equal shares of the threads."""
    counts = range(1, min(limit, _MOST_WORKERS) + 1)
    return max((count for count in counts if thread_count() % count == 0), default=1)


def run_on_workers(work: Callable[[Job], Result], jobs: Sequence[Job], limit: int, jobs_each: int = 2) -> list[Result]:
    """Share the model's threads out among a few jobs at a time, since threads on one job wait for each other a lot.

    A worker is started only for ``jobs_each`` jobs: with fewer of uneven size, some would stand idle.
    """
    with _starting_workers:
        threads = thread_count()
        workers = count_workers(min(limit, len(jobs) // jobs_each))
        pool = _start_workers(workers, threads) if workers > 1 else None
    if pool is None:
        return [work(job) for job in jobs]
    try:
        return list(pool.map(work, jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def map_on_workers(work: Callable[[Job], Result], jobs: Iterable[Job], is_parallel: bool) -> Iterator[Result]:
    """Each job's result, in order. They come in rounds, so that a long list shows progress and needs little memory."""
    size, waiting = _JOBS_A_ROUND if is_parallel else 1, iter(jobs)
    while taken := list(itertools.islice(waiting, size)):
        yield from run_on_workers(work, taken, size)


def _start_workers(workers: int, threads: int) -> ThreadPoolExecutor:
    """A thread's count is its own, but setting it also sets what later threads start with, so that is put back."""
    all_started = threading.Barrier(workers)

    def take_share(_: int) -> None:
        all_started.wait()  # so that no worker gets two of these calls
        set_thread_count(threads // workers)

    pool = ThreadPoolExecutor(workers)
    try:
        list(pool.map(take_share, range(workers)))
    finally:
        all_started.abort()
        set_thread_count(threads)
    return pool
