"""Cutting long audio at its pauses, for models that take one utterance at a time."""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from framework.inference.vad import SHORTEST_PAUSE_SECONDS, Span, SpeechDetector

_LONG_PAUSE_SECONDS = 4.0  # a shorter one is never left out, in case it holds a word that was missed
_MARGIN_SECONDS = 1.0  # what is kept of a long pause, next to the speech
_EARLY_PAUSE_SECONDS = 1.0  # a pause is worth a piece of under half the limit if it is this long


def cut_at_pauses(
    blocks: Iterable[np.ndarray], limit: int, rate: int, vad: bool
) -> Iterator[tuple[int, np.ndarray, list[Span]]]:
    """The start, the samples and the speech of pieces of at most ``limit`` samples, each as full as its pauses allow.

    A piece's speech is counted from its own start. Without ``vad``, everything counts as speech.
    """
    detector = SpeechDetector(rate) if vad else None
    long_pause = min(round(_LONG_PAUSE_SECONDS * rate), limit // 2)
    margin = min(round(_MARGIN_SECONDS * rate), limit // 4)
    horizon = limit + long_pause + 1  # far enough to tell whether a pause at the limit is long

    def speech_in(start: int, count: int) -> list[Span]:
        return detector.between(start, start + count) if detector else [Span(0, count)]

    pending, start = np.zeros(0, np.float32), 0
    for block in itertools.chain(detector.listen(blocks) if detector else blocks, [None]):
        if block is not None:
            pending = np.concatenate([pending, block]) if len(pending) else block
        while len(pending) >= (1 if block is None else horizon):
            ahead = pending[:horizon]
            speech = speech_in(start, len(ahead))
            if not speech:
                count = limit  # leaves enough of the pause for it to be still long
            elif speech[0].start > long_pause:
                count = speech[0].start - margin
            else:
                count = _piece_length(ahead, speech, limit, rate, long_pause, margin)
                yield start, pending[:count].copy(), speech_in(start, count)
            pending, start = pending[count:], start + count


def _piece_length(samples: np.ndarray, speech: list[Span], limit: int, rate: int, long_pause: int, margin: int) -> int:
    """Where to end a piece: with the recording, or in the last pause before the limit, or where it is quietest."""
    if len(samples) <= limit and len(samples) - speech[-1].end <= long_pause:
        return len(samples)
    shortest = round(SHORTEST_PAUSE_SECONDS * rate)
    resumptions = [span.start for span in speech[1:]] + [len(samples)]
    for span, resumption in reversed(list(zip(speech, resumptions, strict=True))):
        length = resumption - span.end
        if length < shortest or span.end + shortest // 2 > limit:
            continue
        if resumption > limit // 2 or length >= _EARLY_PAUSE_SECONDS * rate or length > long_pause:
            return min(span.end + (margin if length > long_pause else length // 2), limit)
    return limit // 2 + _quietest_point(samples[limit // 2 : limit], shortest)


def _quietest_point(samples: np.ndarray, width: int) -> int:
    """The middle of the stretch of ``width`` samples that has the least energy."""
    energy = np.cumsum(np.square(samples, dtype=np.float64).reshape(len(samples), -1).sum(axis=1))
    return int(np.argmin(energy[width:] - energy[:-width])) + width // 2
