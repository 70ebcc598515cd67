"""Grouping clips of similar length into batches."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from framework.data.corpus import Corpus
from framework.text.codec import TextCodec
from framework.utils.console import progress
from framework.utils.errors import ClipError

_BUCKET_RATIO = 1.04  # clips within 4% of one length trade places from epoch to epoch


class BatchPlan:
    """Every epoch has the same number of batches, so a position in the data is just (epoch, batch).

    Args:
        durations: (clips,) seconds.
        max_clips, max_seconds: limits on a batch over all ranks; the seconds include padding.
        sizes: in place of the limits, the number of clips in each batch, from the longest clips to the shortest.
    """

    def __init__(
        self, durations: np.ndarray, max_clips: int | None, max_seconds: float | None, sizes: Sequence[int] = ()
    ) -> None:
        self.buckets = np.ceil(np.log(durations) / np.log(_BUCKET_RATIO)).astype(np.int32)
        longest = {bucket: durations[self.buckets == bucket].max() for bucket in np.unique(self.buckets)}
        # Longest first, so that a batch's first clip sets its padded length.
        descending = np.sort(self.buckets)[::-1]
        self.edges = [0, *itertools.accumulate(sizes)]
        while (start := self.edges[-1]) < len(durations):
            size = max_clips or len(durations)
            if max_seconds is not None:
                size = min(size, max(1, int(max_seconds / longest[descending[start]])))
            self.edges.append(min(start + size, len(durations)))

    def __len__(self) -> int:
        return len(self.edges) - 1

    def in_order(self) -> Iterator[np.ndarray]:
        """The clip indices of each batch, from the longest clips to the shortest."""
        return self._cut(np.argsort(-self.buckets, kind="stable"), np.arange(len(self)))

    def shuffled(self, *seed: int) -> Iterator[np.ndarray]:
        random = np.random.default_rng(seed)
        order = np.lexsort((random.random(len(self.buckets)), -self.buckets))
        return self._cut(order, random.permutation(len(self)))

    def _cut(self, order: np.ndarray, batches: np.ndarray) -> Iterator[np.ndarray]:
        return (order[self.edges[batch] : self.edges[batch + 1]] for batch in batches)


def cheapest_batches(durations: np.ndarray, max_clips: int, max_seconds: float, most_padding: float) -> list[list[int]]:
    """For running a model once: a clip joins a batch of longer ones unless it would need ``most_padding`` seconds."""
    batches: list[list[int]] = []
    for row in np.argsort(-durations, kind="stable").tolist():
        longest = durations[batches[-1][0]] if batches else np.inf
        if longest - durations[row] < most_padding and len(batches[-1]) < min(max_clips, max_seconds // longest):
            batches[-1].append(row)
        else:
            batches.append([row])
    return batches


@dataclass(frozen=True)
class Sampler:
    """Sizes batches by ``--batch_type``, as ESPnet's samplers do.

    Args:
        batch_type: ``numel`` and ``length`` go by ``batch_bins``, and ``folded`` and ``sorted`` by ``batch_size``.
        fold_length: samples and tokens.
        codec: cuts transcripts into tokens. Without one, only the audio counts.
    """

    batch_type: str
    batch_size: int | None
    batch_bins: int
    fold_length: Sequence[int]
    sample_rate: int
    codec: TextCodec | None

    def count_tokens(self, corpus: Corpus, rows: range) -> np.ndarray:
        counts = np.zeros(len(rows), np.int64)
        if self.codec is not None and self.batch_type != "sorted":
            for index, (clip, _) in enumerate(progress(corpus.read(rows), "Counting tokens", total=len(rows))):
                with suppress(ClipError):  # training reports the clip
                    counts[index] = len(self.codec.encode(clip.text or ""))
        return counts

    def sizes(self, seconds: np.ndarray, tokens: np.ndarray) -> list[int]:
        """How many clips each batch has, from the shortest clips to the longest. seconds, tokens: (clips,)."""
        order = np.argsort(seconds, kind="stable")
        samples, tokens = np.rint(seconds[order] * self.sample_rate).astype(np.int64), tokens[order]
        if self.batch_type in ("numel", "length"):
            token_bins = len(self.codec.vocabulary) if self.codec and self.batch_type == "numel" else 1
            return _filled_sizes(samples + tokens * token_bins, self.batch_bins, self.batch_size)
        assert self.batch_size is not None
        if self.batch_type == "folded":
            folds = np.maximum(samples // self.fold_length[0], tokens // self.fold_length[1])
            return _folded_sizes(folds, self.batch_size)
        count = max(len(samples) // self.batch_size, 1)  # the clips left over are spread among the batches
        return np.diff(np.arange(count + 1) * len(samples) // count).tolist()


def _filled_sizes(bins: np.ndarray, batch_bins: int, max_clips: int | None) -> list[int]:
    """A batch ends with the clip that takes it past ``batch_bins``, were all of its clips as large as that one."""
    sizes, size = [], 0
    for clip_bins in bins.tolist():
        size += 1
        if size * clip_bins > batch_bins or size == max_clips:
            sizes.append(size)
            size = 0
    return [*sizes, size] if size else sizes


def _folded_sizes(folds: np.ndarray, batch_size: int) -> list[int]:
    """A batch whose shortest clip reaches the fold length once has half as many clips, twice a third, and so on."""
    sizes, start = [], 0
    while start < len(folds):
        size = max(batch_size // (1 + int(folds[start])), 1)
        sizes.append(min(size, len(folds) - start))
        start += size
    return sizes


class CorpusPlan:
    """The batches of a corpus, of which only one pool's plan is in memory at a time.

    Args:
        speeds: an epoch has each row at each of these. Its copy at the n-th is the row ``row + n * len(corpus)``.
        sampler: sizes the batches in place of the limits.
    """

    def __init__(
        self,
        corpus: Corpus,
        max_clips: int | None,
        max_seconds: float | None,
        speeds: Sequence[float] = (),
        sampler: Sampler | None = None,
    ) -> None:
        self.corpus, self.limits = corpus, (max_clips, max_seconds)
        self.speeds = speeds or (1.0,)
        self.pools = corpus.pools()
        # They are kept, since counting the tokens again would hold up every epoch.
        self._sampled_sizes = {pool: self._sample_sizes(pool, sampler) for pool in self.pools} if sampler else {}
        self.counts: list[int] = []  # of batches, in each pool
        self.sizes: Counter[int] = Counter()  # how many batches have each number of clips
        for plan in map(self._plan, self.pools):
            self.counts.append(len(plan))
            self.sizes.update(np.diff(plan.edges).tolist())

    def __len__(self) -> int:
        return sum(self.counts)

    def in_order(self) -> Iterator[np.ndarray]:
        return (self._rows(pool, batch) for pool in self.pools for batch in self._plan(pool).in_order())

    def shuffled(self, seed: int, epoch: int, skip: int = 0) -> Iterator[np.ndarray]:
        """The pools in a random order, and each one's batches in a random order, after the first ``skip``."""
        for number in np.random.default_rng([seed, epoch]).permutation(len(self.pools)):
            if skip < self.counts[number]:
                pool = self.pools[number]
                batches = self._plan(pool).shuffled(seed, epoch, number)
                yield from (self._rows(pool, batch) for batch in itertools.islice(batches, skip, None))
            skip = max(skip - self.counts[number], 0)

    def _plan(self, pool: range) -> BatchPlan:
        return BatchPlan(self._durations(pool), *self.limits, self._sampled_sizes.get(pool, ()))

    def _sample_sizes(self, pool: range, sampler: Sampler) -> list[int]:
        tokens = np.tile(sampler.count_tokens(self.corpus, pool), len(self.speeds))
        return sampler.sizes(self._durations(pool), tokens)[::-1]

    def _durations(self, pool: range) -> np.ndarray:
        seconds = self.corpus.durations(pool)
        return np.concatenate([seconds / speed for speed in self.speeds])

    def _rows(self, pool: range, batch: np.ndarray) -> np.ndarray:
        copies, places = np.divmod(batch, len(pool))
        return pool.start + places + copies * len(self.corpus)
