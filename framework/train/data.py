"""A run's training and validation batches, as this rank sees them."""

import itertools
import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from framework.data.batching import CorpusPlan, Sampler
from framework.data.loader import Batch, BatchLoader, Job, to_device
from framework.train.distributed import World
from framework.train.health import DroppedClips
from framework.train.options import DEFAULT_BATCH_SECONDS, DataOptions
from framework.utils.errors import TrainingError

_STATISTICS_CLIPS = 1000


@dataclass
class DataSplit:
    """All ranks follow one plan of global batches, and each loads its share of every batch."""

    loader: BatchLoader
    dropped: DroppedClips
    options: DataOptions
    world: World
    sampler: Sampler | None = None

    def __post_init__(self) -> None:
        clips, seconds = self.options.batch_size, self.options.batch_seconds
        if clips is None and seconds is None:  # versions up to 0.2.0 did not record their default
            seconds = DEFAULT_BATCH_SECONDS
        self.plan = CorpusPlan(self.loader.corpus, clips, seconds, self.loader.speeds, self.sampler)

    def steps_per_epoch(self, accumulation: int) -> int:
        """Batches left over make a step of their own, but with a sampler, as in ESPnet, they join a whole one."""
        if self.sampler:
            return max(len(self.plan) // accumulation, 1)
        return math.ceil(len(self.plan) / accumulation)

    def steps(self, first_step: int, accumulation: int) -> Generator[list[Batch], None, None]:
        """The batches of each optimiser step, endlessly. No audio before ``first_step``, counted from 0, is read."""
        steps = self.steps_per_epoch(accumulation)
        first_epoch, skipped = divmod(first_step, steps)
        # One stream for all epochs, so that workers start once and read ahead across an epoch's end.
        batches = self._load(self._endless_jobs(first_epoch, skipped * accumulation))
        while True:
            for _ in range(skipped, steps - 1):
                yield list(itertools.islice(batches, accumulation))
            # The last step takes the rest of the epoch, and does not reach into the next.
            yield list(itertools.islice(batches, len(self.plan) - (steps - 1) * accumulation))
            skipped = 0

    def in_order(self) -> Iterator[Batch]:
        return self._load(Job(0, rows) for rows in self.plan.in_order())

    def sample(self, like: "DataSplit") -> Iterator[dict[str, Any]]:
        """About a thousand clips in whole batches, preprocessed as ``like``'s are, and the same on every rank."""
        jobs, clips = [], 0
        for rows in self.plan.shuffled(seed=0, epoch=0):
            jobs.append(Job(0, rows))
            clips += len(rows)
            if clips >= _STATISTICS_CLIPS:
                break
        loader = replace(like.loader, corpus=self.loader.corpus, speeds=self.loader.speeds)
        return (to_device(batch.inputs, self.world.device) for batch in loader.batches(jobs) if batch.ids)

    def one_clip(self) -> Batch:
        """The first usable clip, the same on every rank."""
        jobs = (Job(0, np.array([row])) for row in range(len(self.loader.corpus)))
        for batch in replace(self.loader, num_workers=0).batches(jobs):
            if batch.ids:
                return batch
        ((uid, reason),) = batch.dropped.items()
        raise TrainingError(f"none of the {self.dropped.name} clips is usable. For example, {uid}: {reason}.")

    def _endless_jobs(self, first_epoch: int, skip: int) -> Iterator[Job]:
        for epoch in itertools.count(first_epoch):
            for rows in self.plan.shuffled(self.loader.seed, epoch, skip):
                yield Job(epoch, rows, self._group_size(epoch, rows))
            skip = 0

    def _group_size(self, epoch: int, rows: np.ndarray) -> int:
        """Chosen for the whole batch, so that the same clips are joined with any number of ranks that it can feed."""
        if self.loader.joiner is None:
            return 1
        ((_, seconds, speed),) = self.loader.read(rows[:1])
        random = np.random.default_rng([self.loader.seed, epoch, rows[0]])
        return self.loader.joiner.group_size(len(rows), seconds / speed, self.world.size, random)

    def _own_share(self, job: Job) -> Job:
        groups = np.arange(len(job.rows)) // job.group_size
        return job._replace(rows=job.rows[groups % self.world.size == self.world.rank])

    def _load(self, jobs: Iterable[Job]) -> Iterator[Batch]:
        for batch in self.loader.batches(map(self._own_share, jobs)):
            self.dropped.count(len(batch.ids) + batch.joined + len(batch.dropped))
            for uid, reason in batch.dropped.items():
                self.dropped.note(uid, reason)
            yield batch
