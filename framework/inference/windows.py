"""Cutting long audio into overlapping windows, and joining their frames again."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

Frames = TypeVar("Frames", bound=Any)  # anything with a row for each frame, which can be sliced


class Windows:
    """Windows of whole frames, so that the frames of all of them fall on one grid. Sizes are in samples."""

    def __init__(self, seconds: float, rate: int, stride: int, shared: float = 1 / 6) -> None:
        overlap_seconds = min(seconds / 2, max(seconds * shared, 2.0))
        self.stride = stride
        self.size = math.ceil(seconds * rate / stride) * stride
        self.overlap = math.ceil(overlap_seconds * rate / stride) * stride
        self.hop_frames = (self.size - self.overlap) // stride

    def cut(self, blocks: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        for number, samples in enumerate(cut_windows(blocks, self.size, self.overlap)):
            yield number * (self.size - self.overlap), samples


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


def _middle(left: Any, right: Any) -> int:
    return len(left) // 2


def join_windows(
    windows: Iterable[Frames], hop: int, choose_cut: Callable[[Frames, Frames], int] = _middle
) -> Iterator[Frames]:
    """Yield each frame once, from windows that start ``hop`` frames apart.

    ``choose_cut`` gets two windows' versions of the frames that they share, and says where the second takes over.
    """
    previous, used = None, 0
    for window in windows:
        if previous is not None:
            shared = min(len(previous) - hop, len(window))
            cut = choose_cut(previous[hop : hop + shared], window[:shared])
            yield previous[used : hop + cut]
            used = cut
        previous = window
    if previous is not None:
        yield previous[used:]
