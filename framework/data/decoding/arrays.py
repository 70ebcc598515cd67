"""Samples that are already in memory."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from framework.data.decoding.decoder import BLOCK_SECONDS, Block, checked_rate, frames_between
from framework.utils.errors import UserError

MAX_CHANNELS = 64


class SampleArray:
    """An array or tensor of (samples,), (samples, channels) or (channels, samples), offered as a decoder does."""

    def __init__(self, array: Any, rate: int) -> None:
        samples = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
        if samples.ndim == 1:
            samples = samples[:, None]
        if samples.ndim != 2 or min(samples.shape) > MAX_CHANNELS:
            raise UserError(f"expected an array of samples, or of samples and channels; got shape {samples.shape}")
        if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32, np.uint8):
            raise UserError(f"expected float, int16, int32 or uint8 samples, got {samples.dtype}")
        # soundfile puts channels last and torchaudio first.
        self.samples = samples.T if 0 < samples.shape[0] < samples.shape[1] else samples
        self.rate = checked_rate(rate)
        self.holds_floats = samples.dtype.kind == "f"

    def duration(self, most: float = math.inf) -> float:
        return len(self.samples) / self.rate

    def blocks(self, start: float, end: float = math.inf) -> Iterator[Block]:
        wanted, step = frames_between(start, end, self.rate, len(self.samples)), BLOCK_SECONDS * self.rate
        for first in wanted[::step]:
            yield Block(_as_float(self.samples[first : min(first + step, wanted.stop)]), self.rate)


def _as_float(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.uint8:
        return (samples.astype(np.float32) - 128) / 128
    scale = 1 if samples.dtype.kind == "f" else -np.iinfo(samples.dtype).min
    return samples.astype(np.float32) / scale
