"""What every decoder offers."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from framework.utils.errors import ClipError

BLOCK_SECONDS = 10
MIN_RATE, MAX_RATE = 1000, 768_000
TRUNCATED = "the file is truncated or damaged"


class Block(NamedTuple):
    samples: np.ndarray  # float32 (frames, channels)
    rate: int


class Decoder(Protocol):
    """A recording. Its rate and its number of channels may change from one block to the next."""

    rate: int  # at the beginning
    holds_floats: bool  # samples that are stored as floats may be at any scale

    def duration(self, most: float = math.inf) -> float:
        """The seconds that ``blocks`` gives in all. If that is over ``most``, any figure over ``most`` will do."""

    def blocks(self, start: float, end: float = math.inf) -> Iterator[Block]:
        """Yield the samples between two times in seconds."""


def checked_rate(rate: int) -> int:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise ClipError(f"the sample rate is {rate} Hz; it must be {MIN_RATE} to {MAX_RATE}")
    return rate


def frames_between(start: float, end: float, rate: int, count: int) -> range:
    """Which of ``count`` frames lie between two times, in seconds from the first of them."""
    return range(max(round(start * rate), 0), max(round(min(end * rate, count)), 0))


def missing_track(track: int, descriptions: Sequence[str]) -> ClipError:
    listing = ", ".join(f"{number} ({text})" if text else str(number) for number, text in enumerate(descriptions))
    return ClipError(f"there is no audio track {track}; the file has {listing}")
