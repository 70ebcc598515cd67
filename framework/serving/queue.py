"""The one queue in front of the model. Requests that wait together go through it together, as a command's clips do."""

import asyncio
import bisect
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from framework.inference.workers import count_workers
from framework.utils.interruption import Interrupted, Interruption
from framework.utils.process import end_openmp_threads, return_freed_memory
from framework.utils.threads import set_thread_count, thread_count

Result = TypeVar("Result")
# From the inputs of some jobs to each one's result, or the exception that spoils it.
RunGroup = Callable[[Sequence[Any]], Iterable[Any]]

SHORT_SECONDS = 30
# Recordings up to each of these lengths have a queue and threads of their own, so none waits for a far longer one.
_LENGTH_CLASSES = (SHORT_SECONDS, 300, math.inf)
_PATIENCE = 0.03  # the share of a group's time for which its clients' next requests are awaited
_MOST_PATIENCE = 0.025  # seconds
_TIDY_SECONDS = 0.5


@dataclass(eq=False)
class _Job:
    run: RunGroup
    key: Hashable  # jobs with equal keys can share one call of ``run``
    item: Any
    future: Future[Any] = field(default_factory=Future)

    def finish(self, result: Any) -> None:
        with suppress(InvalidStateError):  # its client has left
            (self.future.set_exception if isinstance(result, Exception) else self.future.set_result)(result)


@dataclass(eq=False)
class _Line:
    """The jobs of one class of length."""

    workers: int
    waiting: list[_Job] = field(default_factory=list)
    running: int = 0  # jobs


class ModelQueue:
    """Runs jobs on threads of its own, for coroutines to await. Cancelling the wait takes the job out of the queue.

    Args:
        has_workers: whether short jobs are shared among a few workers, as a command's batches are on a CPU.
        on_group: is told the size of each group of jobs that runs.
    """

    def __init__(self, has_workers: bool, on_group: Callable[[int], None]) -> None:
        self._on_group = on_group
        self._all_threads = thread_count()
        workers = count_workers() if has_workers else 1
        self._lines = [_Line(workers)] + [_Line(1) for _ in _LENGTH_CLASSES[1:]]
        self._changed = threading.Condition()
        self._is_closed = False
        self._tidied_at = 0.0
        self._spare_work: Interruption | None = None
        self._workers = [
            threading.Thread(target=self._work, args=[line], daemon=True)
            for line in self._lines
            for _ in range(line.workers)
        ]

    def start(self) -> None:
        end_openmp_threads()  # those that loaded the model
        for worker in self._workers:
            worker.start()

    def close(self) -> None:
        """Wait for the jobs that are running."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()
        set_thread_count(self._all_threads)  # a worker's own count is also what later threads start with

    async def submit(self, run: RunGroup, key: Hashable, item: Any, seconds: float) -> Any:
        """The result for one item with so many seconds of audio, from a call of ``run`` that others may share."""
        job, line = _Job(run, key, item), self._lines[bisect.bisect_left(_LENGTH_CLASSES, seconds)]
        with self._changed:
            line.waiting.append(job)
            if spare_work := self._spare_work:
                spare_work.set()
            self._changed.notify_all()
        try:
            return await asyncio.wrap_future(job.future)
        finally:
            with self._changed, suppress(ValueError):
                line.waiting.remove(job)
            del job  # an exception's traceback holds this frame, and the job the exception

    async def call(self, function: Callable[[], Result], seconds: float = 0) -> Result:
        """Run work that shares a batch with no other."""
        return await self.submit(lambda _: [function()], object(), None, seconds)

    @contextmanager
    def while_idle(self, interruption: Interruption) -> Iterator[None]:
        """Lend the model to the caller's thread for work that can be left undone. Any job ends it, by Interrupted."""
        with self._changed:
            if self._spare_work or any(line.waiting or line.running for line in self._lines):
                raise Interrupted
            self._spare_work = interruption
        try:
            if thread_count() != self._all_threads:
                set_thread_count(self._all_threads)
            yield
        finally:
            self._spare_work = None
            end_openmp_threads()

    def _work(self, line: _Line) -> None:
        while group := self._take(line):
            began = time.monotonic()
            self._on_group(size := len(group))
            _run(group)
            group.clear()  # so that no audio stays in memory while the server is idle
            with self._changed:
                line.running -= size
                is_busy = any(each.running for each in self._lines)
                usual_size = max(size, math.ceil((line.running + size) / line.workers))
            end_openmp_threads()
            # Long recordings and overlapping jobs leave holes in the heap, which would add up. A lone client's do not.
            if line is not self._lines[0] or (is_busy and time.monotonic() > self._tidied_at + _TIDY_SECONDS):
                self._tidied_at = time.monotonic()
                return_freed_memory()
            if line is self._lines[0] and usual_size > 1:  # or the first client back would get a batch to itself
                with self._changed:
                    self._await_jobs(line, usual_size, min(_PATIENCE * (time.monotonic() - began), _MOST_PATIENCE))

    def _await_jobs(self, line: _Line, count: int, seconds: float | None) -> None:
        self._changed.wait_for(lambda: len(line.waiting) >= count or self._is_closed, seconds)

    def _take(self, line: _Line) -> list[_Job]:
        """The oldest job with this worker's share of those like it, or none once the queue is closed."""
        with self._changed:
            self._await_jobs(line, 1, None)
            share = math.ceil((len(line.waiting) + line.running) / line.workers) if line is self._lines[0] else 1
            group = [job for job in line.waiting if job.key == line.waiting[0].key][:share]
            line.waiting = [job for job in line.waiting if job not in group]
            line.running += len(group)
            is_alone = sum(len(each.waiting) + each.running for each in self._lines) == len(group)
        threads = self._all_threads if is_alone else self._all_threads // line.workers
        if threads != thread_count():
            set_thread_count(threads)
        return group


def _run(group: Sequence[_Job]) -> None:
    try:
        for job, result in zip(group, group[0].run([job.item for job in group]), strict=True):
            job.finish(result)
    except Exception as error:
        if len(group) == 1:
            group[0].finish(error)
            return
        for job in group:  # one by one, so that the fault reaches only the job that has it
            if not job.future.done():
                _run([job])
