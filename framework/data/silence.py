"""Shortening silences, so that how long a speaker waits does not change what a model hears."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

MARGIN_SECONDS = 0.25  # of each pause, this much stays beside the speech on either side
_FRAME_SECONDS = 0.01
BLOCK_FRAMES = 4  # whole encoder frames go or stay, so that what is left lies on the same frames as before
DIGITAL_SILENCE_SECONDS = 0.3
FAINT, FAINT_SECONDS = 0.02, 1.5
ABOVE_NOISE_DB, BELOW_PEAK_DB = 6, (35, 20)  # speech is so far above the noise, within these bounds
STEADY_DB = 4


@dataclass(frozen=True)
class Squeezed:
    samples: np.ndarray
    origins: np.ndarray  # each sample's index in the original
    rate: int

    def original_span(self, start: float, end: float) -> tuple[float, float]:
        """Seconds in the shortened audio to seconds in the original."""
        first, last = np.clip([round(start * self.rate), round(end * self.rate) - 1], 0, len(self.samples) - 1)
        return round(int(self.origins[first]) / self.rate, 3), round(int(self.origins[max(first, last)]) / self.rate, 3)


def frame_levels(samples: np.ndarray, rate: int) -> np.ndarray:
    """The level in dB of each 10 ms, averaged with its neighbours."""
    size = round(_FRAME_SECONDS * rate)
    return decibels(np.pad(samples, (0, -len(samples) % size), mode="edge").reshape(-1, size).var(axis=1))


def decibels(power: np.ndarray) -> np.ndarray:
    """Of each frame's power, averaged with its neighbours'."""
    return 10 * np.log10(_sliding(power, 1).mean(axis=1) + 1e-12)


def squeeze_silence(samples: np.ndarray, rate: int) -> Squeezed:
    """Remove digital silence and long, very quiet stretches altogether, and the middle of other pauses."""
    block, size = BLOCK_FRAMES * round(_FRAME_SECONDS * rate), np.abs(samples)
    keep = np.ones(len(samples), bool)
    for start, end in true_runs(size < 1e-6, DIGITAL_SILENCE_SECONDS * rate):
        keep[start:end] = False
    rest = np.flatnonzero(keep)
    loud = np.sort(size)[-min(block, len(size))]  # what the loudest 40 ms reach, which a click does not set
    for start, end in true_runs(size[rest] < FAINT * loud, FAINT_SECONDS * rate):
        keep[rest[start : end - (end - start) % block]] = False
    origins = np.flatnonzero(keep) if keep.any() else np.arange(len(samples))

    levels = frame_levels(samples[origins], rate)
    peak = np.median(_sliding(levels, 7), axis=1).max()  # a median, so that a click does not set it
    is_loud = levels >= np.clip(np.percentile(levels, 10) + ABOVE_NOISE_DB, *(peak - db for db in BELOW_PEAK_DB))
    near_speech = _sliding(is_loud, round(MARGIN_SECONDS / _FRAME_SECONDS)).max(axis=1)
    blocks = np.pad(near_speech, (0, -len(near_speech) % BLOCK_FRAMES)).reshape(-1, BLOCK_FRAMES).any(axis=1)
    origins = origins[np.repeat(blocks, block)[: len(origins)]]
    return Squeezed(samples[origins], origins, rate)


def is_steady(samples: np.ndarray, rate: int) -> bool:
    """True for silence, hum and hiss. Speech rises and falls by far more, both overall and in its high band."""
    if len(samples) < 0.1 * rate:
        return True
    spreads = [np.ptp(np.percentile(frame_levels(x, rate), [3, 97])) for x in (samples, np.diff(samples))]
    return bool(min(spreads) < STEADY_DB)


def _sliding(values: np.ndarray, reach: int) -> np.ndarray:
    return sliding_window_view(np.pad(values, reach, mode="symmetric"), 2 * reach + 1)


def true_runs(mask: np.ndarray, shortest: float = 0) -> np.ndarray:
    """(runs, 2): the start and end of each run of True that is at least so long."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
    return edges[edges[:, 1] - edges[:, 0] >= shortest]
