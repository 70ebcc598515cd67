"""Grouping clips of similar length into batches."""

import numpy as np

_BUCKET_RATIO = 1.04  # clips within 4% of one length trade places from epoch to epoch


class BatchPlan:
    """Every epoch has the same number of batches, so a position in the data is just (epoch, batch).

    Args:
        durations: (clips,) seconds.
        max_clips, max_seconds: limits on a batch over all ranks; the seconds include padding.
    """

    def __init__(self, durations: np.ndarray, max_clips: int | None, max_seconds: float | None) -> None:
        self.buckets = np.ceil(np.log(durations) / np.log(_BUCKET_RATIO)).astype(np.int32)
        longest = {bucket: durations[self.buckets == bucket].max() for bucket in np.unique(self.buckets)}
        # Longest first, so that a batch's first clip sets its padded length.
        descending = np.sort(self.buckets)[::-1]
        self.edges = [0]
        while (start := self.edges[-1]) < len(durations):
            size = max_clips or len(durations)
            if max_seconds is not None:
                size = min(size, max(1, int(max_seconds / longest[descending[start]])))
            self.edges.append(min(start + size, len(durations)))

    def __len__(self) -> int:
        return len(self.edges) - 1

    def in_order(self) -> list[np.ndarray]:
        """The clip indices of each batch, from the longest clips to the shortest."""
        return np.split(np.argsort(-self.buckets, kind="stable"), self.edges[1:-1])

    def shuffled(self, seed: int, epoch: int) -> list[np.ndarray]:
        random = np.random.default_rng([seed, epoch])
        batches = np.split(np.lexsort((random.random(len(self.buckets)), -self.buckets)), self.edges[1:-1])
        return [batches[index] for index in random.permutation(len(batches))]
