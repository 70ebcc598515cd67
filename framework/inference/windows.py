"""Cutting long audio into overlapping windows, and joining their frames again."""

from collections.abc import Iterable, Iterator

import numpy as np

_NEIGHBOURHOOD = 12  # frames on either side of a cut in which two windows should agree


def cut_windows(blocks: Iterable[np.ndarray], size: int, overlap: int) -> Iterator[np.ndarray]:
    """Yield windows of ``size`` samples. The last may be shorter, but always reaches past the one before."""
    pending: list[np.ndarray] = []
    count = 0
    for block in blocks:
        pending.append(block)
        count += len(block)
        if count > size:
            samples = np.concatenate(pending)
            while len(samples) > size:
                yield samples[:size].copy()
                samples = samples[size - overlap :]
            pending, count = [samples], len(samples)
    yield np.concatenate(pending)


def join_windows(
    windows: Iterable[np.ndarray], hop: int, blank: int, tokens: int | None = None
) -> Iterator[np.ndarray]:
    """Yield each frame once, from (frames, tokens) log-probabilities of windows that start ``hop`` frames apart.

    Any columns after the first ``tokens`` are carried along.
    """
    previous, used = None, 0
    for window in windows:
        if previous is not None:
            shared = min(len(previous) - hop, len(window))
            cut = _best_cut(previous[hop : hop + shared, :tokens], window[:shared, :tokens], blank)
            yield previous[used : hop + cut]
            used = cut
        previous = window
    if previous is not None:
        yield previous[used:]


def _best_cut(left: np.ndarray, right: np.ndarray, blank: int) -> int:
    """Where to change from one window's frames to the next one's.

    Two windows may put the same token a few frames apart, and a cut between the two places would lose or double
    it. So cut where they agree for some way on both sides, preferably on a blank, and away from either's edge.
    """
    count = len(left)
    if count < 4:
        return count // 2
    left, right = np.exp(left), np.exp(right)
    kernel = np.bartlett(2 * _NEIGHBOURHOOD + 3)
    disagreement = np.convolve(np.abs(left - right).sum(axis=1), kernel)[_NEIGHBOURHOOD + 1 :][:count]
    off_centre = np.abs(np.arange(count) / count - 0.5)
    cost = disagreement + 0.1 * (2 - left[:, blank] - right[:, blank]) + 0.1 * off_centre
    return int(np.argmin(np.where(off_centre <= 0.3, cost, np.inf)))
