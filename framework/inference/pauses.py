"""Cutting long audio at its pauses, for models that take one utterance at a time."""

from collections.abc import Iterable, Iterator

import numpy as np

_PAUSE_SECONDS = 0.2


def cut_at_pauses(blocks: Iterable[np.ndarray], limit: int, rate: int) -> Iterator[tuple[int, np.ndarray]]:
    """The start and the samples of pieces that follow each other, none longer than ``limit`` samples."""
    pending, start = None, 0
    for block in blocks:
        pending = block if pending is None else np.concatenate([pending, block])
        while len(pending) > limit:
            cut = limit // 2 + _quietest_point(pending[limit // 2 : limit], round(_PAUSE_SECONDS * rate))
            yield start, pending[:cut].copy()
            pending, start = pending[cut:], start + cut
    if pending is not None:
        yield start, pending


def _quietest_point(samples: np.ndarray, width: int) -> int:
    """The middle of the stretch of ``width`` samples that has the least energy."""
    energy = np.cumsum(np.square(samples, dtype=np.float64).reshape(len(samples), -1).sum(axis=1))
    return int(np.argmin(energy[width:] - energy[:-width])) + width // 2
