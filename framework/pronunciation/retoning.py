"""Giving a recorded syllable another tone. Randomness comes from NumPy's global stream."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from framework.data.psola import resynthesize
from framework.layers.pitch import FRAMES_A_SECOND, REFERENCE_HZ, PitchTracker
from framework.text.pinyin import NEUTRAL

# The forms of each tone on Chao's scale, from 1 at the bottom of a voice's range to 5 at its top.
_LOW_LEVEL = 1.9, 1.3, 1.0, 1.0, 1.4  # a third tone only beside higher syllables: alone, a level pitch is the first
SHAPES = {
    "1": [(4.6, 4.7, 4.7, 4.7, 4.7), (4.1, 4.5, 4.6, 4.7, 4.7), (4.6, 4.6, 4.5, 4.4, 4.3), (5.0, 4.6, 4.4, 4.3, 4.3)],
    "2": [(2.7, 2.5, 3.0, 4.0, 4.9), (2.4, 2.8, 3.4, 4.1, 4.7), (2.9, 2.5, 2.4, 2.9, 3.7)],
    "3": [(2.4, 1.4, 1.0, 1.6, 3.0), (2.6, 1.9, 1.3, 1.0, 0.9), (2.8, 2.2, 1.6, 1.1, 0.8), _LOW_LEVEL],
    "4": [(5.0, 4.9, 3.9, 2.4, 1.3), (5.0, 4.9, 4.4, 3.6, 2.8), (5.2, 4.3, 3.3, 2.3, 1.6)],
}
_MIDDLE = 3.0
_HEIGHTS = {tone: float(np.mean(shapes)) for tone, shapes in SHAPES.items()} | {NEUTRAL: 2.5}
_USUAL_STEP = 2.2  # semitones between two of Chao's levels
_STEP_RANGE = 1.2, 3.6  # learners often have a narrow range, and some overdo it
_LEAST_STEP_ALONE = 1.7  # with no neighbour to compare it with, a narrower contour is heard as level
_MOST_BLEND = 0.35  # of another tone's shape: a learner's tone may lie between two, and counts as the nearer
_VOICED, _LOUD_DB = 0.25, 12
_FEWEST_FRAMES, _LEAST_VOICED_SHARE = 7, 0.8

_tracker = functools.cache(PitchTracker)


@dataclass
class Voice:
    """Speech with its pitch, and the pitch that it is to get. Times are in frames of 10 ms."""

    speech: np.ndarray
    rate: int

    def __post_init__(self) -> None:
        with torch.no_grad():
            track = _tracker(self.rate)(torch.from_numpy(self.speech)[None], torch.tensor([len(self.speech)]))
        self.semitones, self.decibels = track.semitones[0].numpy(), track.decibels[0].numpy()
        self.is_voiced = track.voicing[0].numpy() > _VOICED
        self.new_semitones = self.semitones.copy()

    def can_retone(self, start: float, end: float) -> bool:
        """Not if much of the syllable is creaky or whispered, since that would go on sounding like its old tone."""
        frames = _frames(start, end)
        if self.is_voiced[frames].sum() < _FEWEST_FRAMES:
            return False
        is_loud = self.decibels[frames] > self.decibels[frames].max() - _LOUD_DB
        return bool(self.is_voiced[frames][is_loud].mean() >= _LEAST_VOICED_SHARE)

    def middle(self, syllables: Sequence[tuple[str, float, float]]) -> float:
        """The middle of the speaker's range in semitones, from syllables with their tones and seconds."""
        estimates = [
            self.semitones[frames][self.is_voiced[frames]] - (_HEIGHTS[token[-1]] - _MIDDLE) * _USUAL_STEP
            for token, frames in ((token, _frames(start, end)) for token, start, end in syllables)
        ]
        return float(np.median(joined)) if len(joined := np.concatenate(estimates)) else 0.0

    def retone(self, start: float, end: float, contour: np.ndarray) -> None:
        """Spread a contour in semitones over the syllable's voiced part, with a glide from a voiced neighbour."""
        frames = _frames(start, end)
        voiced = frames.start + np.flatnonzero(self.is_voiced[frames])
        loud = voiced[self.decibels[voiced] > self.decibels[voiced].max() - 2 * _LOUD_DB]
        times = np.arange(voiced[0], voiced[-1] + 1)
        new = np.interp(times, np.linspace(loud[0], loud[-1], len(contour)), contour)
        if times[0] and self.is_voiced[times[0] - 1]:
            new += (self.new_semitones[times[0] - 1] - new[0]) * np.exp(-(times - times[0] + 1) / 2.5)
        self.new_semitones[times] = new

    def render(self, shift: float = 0.0, stretch: float = 1.0, decibels_a_semitone: float = 0.0) -> np.ndarray:
        """The speech with its new pitch, ``shift`` semitones higher. Real voices get louder as they rise."""
        change = np.convolve((self.new_semitones - self.semitones) * self.is_voiced, np.ones(5) / 5)[2:-2]
        gains = 10 ** (decibels_a_semitone * change.clip(-10, 8) / 20)
        frames = np.arange(len(self.speech)) * (FRAMES_A_SECOND / self.rate)
        speech = self.speech * np.interp(frames, np.arange(len(gains)), gains).astype(np.float32)
        hertz, new_hertz = (REFERENCE_HZ * 2 ** (x / 12) for x in (self.semitones, self.new_semitones + shift))
        return resynthesize(speech, self.rate, hertz * self.is_voiced, new_hertz.clip(55, 700), stretch)


def random_step(is_alone: bool) -> float:
    """The semitones between two of Chao's levels, for one speaker."""
    least, most = _STEP_RANGE
    return float(np.random.uniform(_LEAST_STEP_ALONE if is_alone else least, most))


def usual_contour(tone: str) -> np.ndarray:
    """Semitones above the middle of the range."""
    return (np.array(SHAPES[tone][0]) - _MIDDLE) * _USUAL_STEP


def random_contour(tone: str, step: float, is_alone: bool) -> np.ndarray:
    """Semitones above the middle of the range: a blend of the tone's forms, often with a little of another tone."""
    shapes = np.array([shape for shape in SHAPES[tone] if not (is_alone and shape == _LOW_LEVEL)])
    shape = np.random.dirichlet([0.4] * len(shapes)) @ shapes
    other = SHAPES[np.random.choice(list(SHAPES))][0]
    shape += _MOST_BLEND * np.random.random() ** 2 * (other - shape)
    shape += np.random.normal(0, 0.25) + np.random.normal(0, 0.1, len(shape))
    # Its turns come earlier or later, and are rounded.
    times = np.linspace(0, 1, 25) ** np.exp(np.random.normal(0, 0.2))
    contour = np.interp(times, np.linspace(0, 1, len(shape)), shape)
    return (np.convolve(np.pad(contour, 2, mode="edge"), np.ones(5) / 5, "valid") - _MIDDLE) * step


def _frames(start: float, end: float) -> slice:
    return slice(round(start * FRAMES_A_SECOND), round(end * FRAMES_A_SECOND))
