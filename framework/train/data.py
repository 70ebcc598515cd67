"""A run's training and validation batches, as this rank sees them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from framework.data.batching import BatchPlan
from framework.data.loader import Batch, BatchLoader, to_device
from framework.train.distributed import World
from framework.train.health import DroppedClips
from framework.train.options import DEFAULT_BATCH_SECONDS, DataOptions

_STATISTICS_CLIPS = 1000


@dataclass
class DataSplit:
    """All ranks follow one plan of global batches, and each loads its share of every batch."""

    loader: BatchLoader
    dropped: DroppedClips
    options: DataOptions
    world: World

    def __post_init__(self) -> None:
        clips, seconds = self.options.batch_size, self.options.batch_seconds
        self.plan = BatchPlan(
            self.loader.corpus.durations, clips, seconds or (None if clips else DEFAULT_BATCH_SECONDS)
        )

    def steps_per_epoch(self, accumulation: int) -> int:
        return math.ceil(len(self.plan) / accumulation)

    def steps(self, first_step: int, accumulation: int) -> Iterator[list[Batch]]:
        """The batches of each optimiser step, endlessly. No audio before ``first_step``, counted from 0, is read."""
        first_epoch, skipped = divmod(first_step, self.steps_per_epoch(accumulation))
        for epoch in itertools.count(first_epoch):
            batches = self._load(self.plan.shuffled(self.loader.seed, epoch)[skipped * accumulation :], epoch)
            while group := list(itertools.islice(batches, accumulation)):
                yield group
            skipped = 0

    def in_order(self) -> Iterator[Batch]:
        return self._load(self.plan.in_order(), epoch=0)

    def sample(self, like: "DataSplit") -> Iterator[dict[str, Any]]:
        """About a thousand clips in whole batches, preprocessed as ``like``'s are, and the same on every rank."""
        batches = self.plan.shuffled(seed=0, epoch=0)
        count = int(np.searchsorted(np.cumsum([len(batch) for batch in batches]), _STATISTICS_CLIPS)) + 1
        loader = replace(like.loader, corpus=self.loader.corpus)
        return (to_device(batch.inputs, self.world.device) for batch in loader.batches(batches[:count]) if batch.ids)

    def _load(self, plan: list[np.ndarray], epoch: int) -> Iterator[Batch]:
        for batch in self.loader.batches([indices[self.world.rank :: self.world.size] for indices in plan], epoch):
            self.dropped.count(len(batch.ids) + len(batch.dropped))
            for uid, reason in batch.dropped.items():
                self.dropped.note(uid, reason)
            yield batch
