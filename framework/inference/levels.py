"""A recording's levels, by which the frames at which a model writes its tokens become spans that cover their sound."""

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from framework.data.audio import mix_channels
from framework.data.silence import decibels, true_runs

LEVELS_A_SECOND = 100
# These are in hundredths of a second.
_SHORTEST_PAUSE = 12  # the silence in a stop consonant is shorter
_REACH_BEFORE, _REACH_AFTER = 10, 40  # how far a letter's sound may extend beyond its frames
_ABOVE_FLOOR_DB, _BELOW_PEAK_DB = 6, (30, 15)  # speech is so far above the quietest moment nearby, within these bounds
_NEARBY_SECONDS = 2
_ALPHABET = 32


class LevelMeter:
    """Takes a recording in blocks, and keeps the power of each hundredth of a second."""

    def __init__(self, rate: int) -> None:
        self._rate, self._size = rate, rate // LEVELS_A_SECOND
        self._powers: list[np.ndarray] = []
        self._rest = np.zeros(0, np.float32)

    def add(self, block: np.ndarray) -> None:
        samples = np.concatenate([self._rest, block if block.ndim == 1 else mix_channels(block)])
        # Whole seconds, so that the frames do not drift at a rate such as 22,050 Hz.
        whole = len(samples) - len(samples) % self._rate
        if whole:
            seconds = samples[:whole].reshape(-1, self._rate)[:, : LEVELS_A_SECOND * self._size]
            self._powers.append(seconds.reshape(-1, self._size).var(axis=1))
        self._rest = samples[whole:].copy()

    def levels(self) -> np.ndarray:
        """In dB."""
        rest = np.pad(self._rest, (0, -len(self._rest) % self._size), "edge")
        return decibels(np.concatenate([*self._powers, rest.reshape(-1, self._size).var(axis=1)]))


def letters_in_a_token(vocab_size: int) -> float:
    """A token of a vocabulary that is larger than an alphabet counts for several letters."""
    return max(math.log(vocab_size, _ALPHABET), 1.0)


def cover_sounds(spikes: np.ndarray, levels: np.ndarray, letters: float, duration: float) -> np.ndarray:
    """Widen (N, 2) spans of seconds, in order, up to a pause. Without one, neighbours meet at the quietest point."""
    spikes = np.rint(spikes * LEVELS_A_SECOND).astype(int).clip((0, 1), (len(levels) - 1, len(levels)))
    spikes[:, 1] = np.maximum(spikes[:, 1], spikes[:, 0] + 1)
    pauses = np.concatenate([[(-1, 0)], _pauses(levels), [(len(levels), len(levels) + 1)]])
    onsets = pauses[np.searchsorted(pauses[:, 0], spikes[:, 0], side="right") - 1, 1]
    offsets = pauses[np.searchsorted(pauses[:, 1], spikes[:, 1]), 0]
    starts = onsets.clip(spikes[:, 0] - int(_REACH_BEFORE * letters), spikes[:, 0])
    ends = offsets.clip(spikes[:, 1], spikes[:, 1] + _REACH_AFTER)
    for left, right in itertools.pairwise(range(len(spikes))):
        first, last = max(spikes[left, 1], starts[right]), min(ends[left], spikes[right, 0])
        if first <= last:
            ends[left] = starts[right] = first + levels[first : last + 1].argmin()
    return np.minimum(np.stack([starts, ends], axis=1) / LEVELS_A_SECOND, round(duration, 3))


def _pauses(levels: np.ndarray) -> np.ndarray:
    """(N, 2): the start and end of each, judged by the levels nearby."""
    by_second = np.pad(levels, (0, -len(levels) % LEVELS_A_SECOND), "edge").reshape(-1, LEVELS_A_SECOND)
    floor, peak = (
        extreme(sliding_window_view(np.pad(extreme(by_second, 1), _NEARBY_SECONDS, "edge"), 2 * _NEARBY_SECONDS + 1), 1)
        for extreme in (np.min, np.max)
    )
    threshold = np.clip(floor + _ABOVE_FLOOR_DB, *(peak - db for db in _BELOW_PEAK_DB))
    is_quiet = (by_second < threshold[:, None]).ravel()[: len(levels)]
    quiet = true_runs(is_quiet)
    at_an_end = (quiet[:, 0] == 0) | (quiet[:, 1] == len(levels))
    return quiet[at_an_end | (quiet[:, 1] - quiet[:, 0] >= _SHORTEST_PAUSE)]
