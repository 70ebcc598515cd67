"""From the frames at which a model writes its tokens to spans that cover their sound."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from framework.data.audio import Audio, stream_audio
from framework.data.silence import frame_levels
from framework.inference.alignment.matching import Matching
from framework.inference.alignment.spelling import SpelledWord
from framework.inference.results import Span, Word
from framework.inference.windows import cut_windows

LEVELS_A_SECOND = 100
_RATE = 16000
# These are in hundredths of a second.
_SHORTEST_PAUSE = 12  # the silence in a stop consonant is shorter
_REACH_BEFORE, _REACH_AFTER = 10, 40  # how far a letter's sound may extend beyond its frames
_ABOVE_FLOOR_DB, _BELOW_PEAK_DB = 6, (30, 15)  # speech is so far above the quietest moment nearby, within these bounds
_NEARBY_SECONDS = 2


def read_levels(audio: Audio) -> np.ndarray:
    """The level in dB of each hundredth of a second."""
    windows = cut_windows(stream_audio(audio, _RATE), 60 * _RATE, overlap=0)
    return np.concatenate([frame_levels(samples, _RATE) for samples in windows])


class Timeline:
    """The seconds of all that a matching holds.

    Args:
        frame_seconds: the time from one of its frames to the next.
        first_frame: when the first one starts, which is before the recording if silence was added.
    """

    def __init__(
        self, matching: Matching, frame_seconds: float, first_frame: float, levels: np.ndarray, duration: float
    ) -> None:
        self.matching = matching
        said = matching.spans[matching.is_said]
        spikes = np.concatenate([said, matching.skipped]) * frame_seconds + first_frame
        order = np.argsort(spikes[:, 0], kind="stable")
        covered = _cover(np.rint(spikes[order] * LEVELS_A_SECOND).astype(int), levels, matching.letters)
        seconds = np.minimum(covered / LEVELS_A_SECOND, round(duration, 3))
        is_skipped = order >= len(said)
        self.tokens = np.zeros(matching.spans.shape)  # (L, 2)
        self.tokens[matching.is_said] = seconds[~is_skipped]
        stretches = np.flatnonzero(np.diff(is_skipped, prepend=False, append=False)).reshape(-1, 2)
        self.skipped = [Span(start=seconds[a, 0].item(), end=seconds[b - 1, 1].item()) for a, b in stretches]

    def words(self, spelled: Sequence[SpelledWord]) -> list[Word]:
        """A word that is not said has no length, and lies at the end of the word before it."""
        words, end = [], 0.0
        for word in spelled:
            start, is_aligned = end, False
            if self.matching.is_said[word.first]:
                start, end = self.tokens[word.first, 0].item(), self.tokens[word.end - 1, 1].item()
                is_aligned = word.is_known
            confidence = self.matching.probabilities[word.first : word.end].mean().item() if is_aligned else 0.0
            words.append(
                Word(word=word.written, start=start, end=end, confidence=round(confidence, 3), aligned=is_aligned)
            )
        return words


def _cover(spikes: np.ndarray, levels: np.ndarray, letters: float) -> np.ndarray:
    """Widen (N, 2) spans, in order, as far as a pause. Where there is none, neighbours meet at the quietest point."""
    spikes = spikes.clip((0, 1), (len(levels) - 1, len(levels)))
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
    return np.stack([starts, ends], axis=1)


def _pauses(levels: np.ndarray) -> np.ndarray:
    """(N, 2): the start and end of each, judged by the levels nearby."""
    by_second = np.pad(levels, (0, -len(levels) % LEVELS_A_SECOND), "edge").reshape(-1, LEVELS_A_SECOND)
    floor, peak = (
        extreme(sliding_window_view(np.pad(extreme(by_second, 1), _NEARBY_SECONDS, "edge"), 2 * _NEARBY_SECONDS + 1), 1)
        for extreme in (np.min, np.max)
    )
    threshold = np.clip(floor + _ABOVE_FLOOR_DB, *(peak - db for db in _BELOW_PEAK_DB))
    is_quiet = (by_second < threshold[:, None]).ravel()[: len(levels)]
    quiet = np.flatnonzero(np.diff(is_quiet, prepend=False, append=False)).reshape(-1, 2)
    at_an_end = (quiet[:, 0] == 0) | (quiet[:, 1] == len(levels))
    return quiet[at_an_end | (quiet[:, 1] - quiet[:, 0] >= _SHORTEST_PAUSE)]
