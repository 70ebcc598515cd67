"""The sizes of batches by ``--batch_type``, which are those of ESPnet's samplers."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from framework.data.corpus import Corpus
from framework.text.codec import TextCodec
from framework.utils.console import progress
from framework.utils.errors import ClipError


@dataclass(frozen=True)
class Sampler:
    """Cuts clips, in order of length, into batches.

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
