"""Floats at the scale of integers, as a program leaves them that casts samples and does not divide."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from framework.data.decoding.decoder import BLOCK_SECONDS, Block, Decoder
from framework.data.decoding.files import EncodedFile

OVERLOAD = 8  # 18 dB over full scale: a float recording can pass it in a click, but does not stay there
OVERLOADED_SHARE = 1e-3
INTEGER_SCALES = (2.0**15, 2.0**23, 2.0**31)
HEADROOM = 4  # resampling or mixing can take the peak somewhat past the integers' range


class Rescaled:
    """A recording of floats, brought to a full scale of 1 by one factor for all of it."""

    holds_floats = False

    def __init__(self, decoder: Decoder, file: EncodedFile | None = None, track: int | None = None) -> None:
        self.decoder, self.file, self.track = decoder, file, track
        self.rate = decoder.rate

    def duration(self, most: float = math.inf) -> float:
        return self.decoder.duration(most)

    def blocks(self, start: float, end: float = math.inf) -> Iterator[Block]:
        blocks: Iterable[Block] = self.decoder.blocks(start, end)
        if (start, end) == (0, math.inf) and self.duration() <= BLOCK_SECONDS:  # a short clip is read only once
            blocks = list(blocks)
            scale = full_scale(block.samples for block in blocks)
        else:
            scale = self.file.remember(("scale", self.track), self._find_scale) if self.file else self._find_scale()
        for block in blocks:
            yield block if scale == 1 else Block(block.samples / scale, block.rate)

    def _find_scale(self) -> float:
        return full_scale(block.samples for block in self.decoder.blocks(0))


def full_scale(pieces: Iterable[np.ndarray]) -> float:
    """What to divide a recording's floats by: 1, or a power of two where integers were cast without scaling."""
    peak, overloaded, sounding = 0.0, 0, 0
    for samples in pieces:
        magnitudes = np.abs(samples)
        peak = max(peak, float(magnitudes.max()))
        overloaded += int(np.count_nonzero(magnitudes > OVERLOAD))
        sounding += int(np.count_nonzero(magnitudes > 0))
    if overloaded <= OVERLOADED_SHARE * sounding:
        return 1.0
    return next((scale for scale in INTEGER_SCALES if peak <= HEADROOM * scale), INTEGER_SCALES[-1])
