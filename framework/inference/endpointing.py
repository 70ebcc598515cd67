"""Endpointing: finding where utterances begin and end in audio that is still arriving."""

from collections import deque
from dataclasses import dataclass, field, replace

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view

from framework.inference.silero import CONTEXT, FRAME, RATE, State, load_silero


def _frames(seconds: float) -> int:
    return round(seconds * RATE / FRAME)


# Lengths from here on are in the network's frames of 32 ms.
_STEP = 3  # run at once, however the audio is cut, so that no result depends on the pieces
_LEAD, _TAIL = _frames(2.2), _frames(0.22)  # kept around the speech; a short sound is judged better with its background
# The pause that ends an utterance shrinks between these lengths, so that a long one is seldom cut in a word.
_LONG, _VERY_LONG, _SHORTEST_PAUSE = _frames(7), _frames(14), _frames(0.15)
_LONGEST = _frames(20)
_CUT_REACH, _CUT_WIDTH = _frames(4), 4  # speech with no pause is cut at the quietest frames near its end
# Each frame is scaled so that the loudest in the 2 s up to it has this RMS. So the volume changes nothing.
_LEVEL, _LEVEL_REACH, _QUIETEST_LEVEL = 0.025, _frames(2), 1e-7
# The probability from which a frame is speech. It rises once an utterance is certain, or noise would hold its end off.
_POSSIBLE, _LIKELY = 0.25, 0.5
_CERTAIN, _SCORED_FRAMES = 0.96, 4  # the mean probability of so many frames
_OVER_BACKGROUND = 4  # without speech detection, a frame also counts at so many times the RMS of the quietest


@dataclass(frozen=True)
class Utterance:
    """Speech with its margins. Two are equal if they are the same stretch, in samples of the whole stream."""

    start: int
    end: int
    speech_start: int
    samples: np.ndarray = field(compare=False)
    is_certain: bool = field(compare=False)  # otherwise it may be another sound


class Endpointer:
    """Cuts one stream of mono audio into utterances, and holds no more audio than the current one.

    Args:
        pause_seconds: the silence that ends an utterance.
        vad: whether only speech counts. Otherwise so does any sound that stands out from the background.
    """

    def __init__(self, rate: int, pause_seconds: float, vad: bool) -> None:
        self.rate, self.vad = rate, vad
        self._pause = max(_frames(pause_seconds), _SHORTEST_PAUSE)
        self._tail = min(_TAIL, self._pause)
        # The lower quality holds less audio back.
        self._resampler = None if rate == RATE else soxr.ResampleStream(rate, RATE, 1, quality="LQ")
        self._unjudged = np.zeros(CONTEXT, np.float32)  # at the network's rate
        self._state: State | None = None
        self._levels: deque[float] = deque(maxlen=_CUT_REACH)
        self._probabilities: deque[float] = deque(maxlen=_SCORED_FRAMES)
        self._held = np.zeros(0, np.float32)  # the samples from ``_start`` on
        self._start = self._speech_start = self._now = 0
        self._speech_end: int | None = None  # None between utterances
        self._is_certain = False

    def push(self, samples: np.ndarray) -> list[Utterance]:
        """Take the next (samples,), and return the utterances that have ended."""
        self._held = np.concatenate([self._held, samples])
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(np.ascontiguousarray(samples))
        self._unjudged = np.concatenate([self._unjudged, samples])
        ended = []
        while len(self._unjudged) >= CONTEXT + _STEP * FRAME:
            frames = sliding_window_view(self._unjudged, CONTEXT + FRAME)[: _STEP * FRAME : FRAME]
            self._unjudged = self._unjudged[_STEP * FRAME :]
            for probability, level in zip(*self._measure(frames), strict=True):
                if utterance := self._advance(probability, level):
                    ended.append(utterance)
        return ended

    def finish(self) -> list[Utterance]:
        """The utterance that the end of the audio cuts short, if there is one."""
        end = self._sample(self._start) + len(self._held)
        # A word that has only just begun is noticed in the silence that follows it.
        ended = self.push(np.zeros(self._sample(3 * _TAIL), np.float32))
        self._resampler = None  # soxr complains at exit if a thread that still waits for audio holds one
        ended += filter(None, [self.ending or self.current])
        return [
            replace(each, end=min(each.end, end), samples=each.samples[: end - each.start])
            for each in ended
            if each.start < end
        ]

    @property
    def current(self) -> Utterance | None:
        """The utterance that is going on, up to now."""
        return None if self._speech_end is None else self._up_to(self._now)

    @property
    def ending(self) -> Utterance | None:
        """In a pause, the utterance as it will end unless the speech goes on."""
        if self._speech_end is None or self._now < self._speech_end + self._tail:
            return None
        return self._up_to(self._speech_end + self._tail)

    def _measure(self, frames: np.ndarray) -> tuple[list[float], list[float]]:
        """The probability of speech and the RMS of each of the next (frames, CONTEXT + FRAME)."""
        frames = frames - frames.mean(axis=1, keepdims=True)
        levels = frames.std(axis=1).tolist()
        loudest = max(*levels, *list(self._levels)[-_LEVEL_REACH:], _QUIETEST_LEVEL)
        probabilities, self._state = load_silero().advance(frames * (_LEVEL / loudest), self._state)
        return probabilities.tolist(), levels

    def _advance(self, probability: float, level: float) -> Utterance | None:
        """Go on by a frame, and return the utterance that ends there."""
        self._now += 1
        self._levels.append(level)
        self._probabilities.append(probability)
        stands_out = not self.vad and level > _OVER_BACKGROUND * max(min(self._levels), _QUIETEST_LEVEL)
        if probability > (_LIKELY if self._is_certain else _POSSIBLE) or stands_out:
            if self._speech_end is None:
                self._speech_start = self._now - 1
            self._speech_end = self._now
            self._is_certain |= not self.vad or sum(self._probabilities) > _CERTAIN * _SCORED_FRAMES
        if self._speech_end is None:
            self._drop_before(max(self._now - _LEAD, self._start))
            return None
        length = self._now - self._speech_start
        if self._now - self._speech_end >= np.interp(length, [_LONG, _VERY_LONG], [self._pause, _SHORTEST_PAUSE]):
            ended = self.ending or self.current
            self._drop_before(min(self._speech_end + self._tail, self._now))
            self._speech_end, self._is_certain = None, False
            return ended
        if self._now - self._start < _LONGEST:
            return None
        energies = np.convolve(np.square(self._levels), np.ones(_CUT_WIDTH), "valid")
        cut = min(self._now - len(self._levels) + int(energies.argmin()) + _CUT_WIDTH // 2, self._speech_end)
        ended = self._up_to(cut)
        self._drop_before(cut)
        self._speech_start = cut
        return ended

    def _up_to(self, frame: int) -> Utterance:
        start, end = self._sample(self._start), self._sample(frame)
        return Utterance(start, end, self._sample(self._speech_start), self._held[: end - start], self._is_certain)

    def _drop_before(self, frame: int) -> None:
        self._held = self._held[self._sample(frame) - self._sample(self._start) :]
        self._start = frame

    def _sample(self, frame: int) -> int:
        return frame * FRAME * self.rate // RATE
