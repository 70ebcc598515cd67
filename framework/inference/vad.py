"""Voice activity detection: where in a recording someone speaks. Where in doubt, it says speech."""

import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from framework.data.audio import is_silent, mix_channels
from framework.data.silence import true_runs
from framework.inference.silero import CONTEXT, FRAME, RATE, load_silero
from framework.inference.windows import cut_windows

SHORTEST_PAUSE_SECONDS = 0.2
SPEECH_MARGIN_SECONDS = 1.5  # a model may put a token well before or after its sound
_WINDOW_SECONDS, _OVERLAP_SECONDS = 60, 6
# Each frame is scaled so that the loudest within a second of it has this RMS. Higher levels let more noise through.
_LEVEL, _LEVEL_REACH = 0.025, 31
_QUIETEST_LEVEL = 1e-7
# On a single short sound, the network's answer varies a lot with the level and with a delay of so many samples.
_SECOND_OPINIONS = ((0.012, 170), (0.1, 340))
# A run of frames over _POSSIBLE is judged by the best mean of _SCORED_FRAMES nearby. It is speech if that is _CLEAR,
# or _LIKELY where such runs hold most of the sound. Sneezes and the like can reach _CLEAR, but seldom _CERTAIN.
_POSSIBLE, _LIKELY, _CLEAR, _CERTAIN = 0.25, 0.65, 0.85, 0.96
_SCORED_FRAMES = 4
_OVER_NOISE_FLOOR = 1.5  # a ratio of energies
_NEARBY_FRAMES = 156  # five seconds
_ONE_WORD_SECONDS = 2.5  # so short a recording gives the network little to go on, so any run counts
_TOO_SHORT_SECONDS = 0.5  # to judge at all
_VOICED = 0.76  # the periodicity that a syllable's sound mostly has, and a sneeze's lacks
_PITCH_PERIODS = slice(RATE // 500, RATE // 70)
_LAG_FRAMES = 3  # how late the network notices that speech has begun


class Span(NamedTuple):
    """In samples; the end is exclusive."""

    start: int
    end: int
    is_certain: bool = True  # otherwise it may as well be another short sound of the voice
    is_voiced: bool = True  # judged only where it is not certain


class SpeechDetector:
    """Finds the speech in one recording as its blocks go by. The result does not depend on the blocks' sizes."""

    def __init__(self, rate: int) -> None:
        self.rate = rate
        self._spans: list[Span] = []

    def listen(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Yield the same samples, each once the speech is known up to three seconds past it."""
        size, overlap = _WINDOW_SECONDS * self.rate, _OVERLAP_SECONDS * self.rate
        hop = size - overlap
        for number, samples in enumerate(cut_windows(blocks, size, overlap)):
            earliest = overlap // 2 if number else 0  # the window before heard more of what led up to that part
            is_one_word = len(samples) <= _ONE_WORD_SECONDS * self.rate
            for span in find_speech(samples, self.rate, is_one_word):
                if span.end > earliest:
                    offset = number * hop
                    self._add(span._replace(start=offset + max(span.start, earliest), end=offset + span.end))
            yield samples[:hop]
        if len(samples) > hop:
            yield samples[hop:]

    def between(self, start: int, end: int, margin: int = 0) -> list[Span]:
        """The speech within a stretch, counted from its start. With a margin on both sides, spans may overlap."""
        first = bisect.bisect_right(self._spans, start - margin, key=lambda span: span.end)
        last = bisect.bisect_left(self._spans, end + margin, key=lambda span: span.start)
        return [
            span._replace(start=max(span.start - margin, start) - start, end=min(span.end + margin, end) - start)
            for span in self._spans[first:last]
        ]

    def _add(self, new: Span) -> None:
        """Add a span, joined with those that no pause parts it from."""
        pause = SHORTEST_PAUSE_SECONDS * self.rate
        first = bisect.bisect_right(self._spans, new.start - pause, key=lambda span: span.end)
        last = bisect.bisect_left(self._spans, new.end + pause, key=lambda span: span.start)
        starts, ends, certainties, voicings = zip(new, *self._spans[first:last], strict=True)
        self._spans[first:last] = [Span(min(starts), max(ends), any(certainties), any(voicings))]


def find_speech(samples: np.ndarray, rate: int, is_one_word: bool = False) -> list[Span]:
    """The speech in (samples,) or (samples, channels) of up to a few minutes. Spans may overlap a little."""
    if not len(samples) or is_silent(samples):
        return []
    if len(samples) <= _TOO_SHORT_SECONDS * rate:
        return [Span(0, len(samples))]
    resampled = _at_own_rate(samples, rate)
    probabilities, energies = _measure_frames(resampled, _LEVEL)
    if _scores(probabilities).max() <= (_POSSIBLE if is_one_word else _CERTAIN):
        others = [_measure_frames(resampled, level, delay)[0] for level, delay in _SECOND_OPINIONS]
        probabilities = (np.max if is_one_word else np.mean)([probabilities, *others], axis=0)
    scores = _scores(probabilities)
    over_background = np.maximum(energies - np.median(energies), 0)
    # In steady noise, the network now and then rises a little for a moment.
    audible = energies > _OVER_NOISE_FLOOR * np.quantile(energies, 0.1)
    runs = [
        (max(first - _LAG_FRAMES, 0), last)
        for first, last in true_runs(probabilities > _POSSIBLE).tolist()
        if is_one_word or scores[first:last].max() > (_POSSIBLE if audible[first:last].any() else _LIKELY)
    ]
    in_runs = np.zeros_like(energies)
    for first, last in runs:
        in_runs[first:last] = over_background[first:last]
    spans = []
    for first, last in runs:
        nearby = slice(max(first - _NEARBY_FRAMES, 0), last + _NEARBY_FRAMES)
        score = scores[nearby].max()
        is_main_sound = in_runs[nearby].sum() > over_background[nearby].sum() / 2
        start, end = first * FRAME * rate // RATE, min(last * FRAME * rate // RATE, len(samples))
        if start < end and (is_one_word or score > (_LIKELY if is_main_sound else _CLEAR)):
            is_certain = is_one_word or bool(score > _CERTAIN)
            is_voiced = is_certain or _periodicity(_frames(resampled)[nearby][in_runs[nearby] > 0]) > _VOICED
            spans.append(Span(start, end, is_certain, is_voiced))
    return spans


def _periodicity(frames: np.ndarray) -> float:
    """The share of the energy of (frames, samples) that repeats at a voice's pitch, by autocorrelation."""

    def autocorrelation(signals: np.ndarray) -> np.ndarray:
        return np.fft.irfft(np.abs(np.fft.rfft(signals, 2 * FRAME)) ** 2)[..., : _PITCH_PERIODS.stop]

    window = np.hanning(frames.shape[1])
    correlations = autocorrelation(frames * window) / autocorrelation(window)
    energy = correlations[:, 0].sum()
    return float(correlations[:, _PITCH_PERIODS].max(axis=1).sum() / energy) if energy else 0.0


def _scores(probabilities: np.ndarray) -> np.ndarray:
    return np.convolve(probabilities, np.ones(_SCORED_FRAMES) / _SCORED_FRAMES, "same")


def _at_own_rate(samples: np.ndarray, rate: int) -> np.ndarray:
    """(samples,) at the network's rate."""
    if samples.ndim == 2:
        samples = mix_channels(samples)
    return samples if rate == RATE else soxr.resample(np.ascontiguousarray(samples), rate, RATE)


def _frames(samples: np.ndarray, delay: int = 0) -> np.ndarray:
    """(frames, CONTEXT + FRAME). A little silence is added, since the network answers late."""
    padded = np.pad(samples - samples.mean(), (CONTEXT + delay, -len(samples) % FRAME + _SCORED_FRAMES * FRAME - delay))
    return sliding_window_view(padded, CONTEXT + FRAME)[::FRAME]


def _measure_frames(samples: np.ndarray, level: float, delay: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's probability of speech and its energy."""
    frames = _frames(samples, delay)
    energies = np.einsum("ij,ij->i", frames, frames) / frames.shape[1]
    loudest = sliding_window_view(np.pad(np.sqrt(energies), _LEVEL_REACH), 2 * _LEVEL_REACH + 1).max(axis=1)
    gains = level / np.maximum(loudest, _QUIETEST_LEVEL)
    return load_silero()(frames * gains[:, None]), energies
