"""Cutting a long stream of frames at its pauses, into stretches that a search takes one at a time."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from framework.decoders.greedy import runs
from framework.inference.ctc.emissions import Emissions


class Segment(NamedTuple):
    start: int
    emissions: Emissions
    space: int | None  # the token that parts it from the segment before, if that is in neither


def cut_segments(blocks: Iterable[Emissions], limit: int, blank: int, surfaces: Sequence[str]) -> Iterator[Segment]:
    """Segments of at most ``limit`` frames."""
    pending, start, space = None, 0, None
    for block in blocks:
        pending = block if pending is None else Emissions.concatenate([pending, block])
        while len(pending) > limit:
            pending = Emissions(pending.log_probs.copy(), pending.frames)
            cut, next_space = _cut(pending.log_probs[: limit + 1], blank, surfaces)
            yield Segment(start, pending[:cut], space)
            pending, start, space = pending[cut:], start + cut, next_space
    if pending is not None and len(pending):
        yield Segment(start, pending, space)


def _cut(log_probs: np.ndarray, blank: int, surfaces: Sequence[str]) -> tuple[int, int | None]:
    """The middle of the longest pause after the first third, between words if there is one, and the space in it.

    That space becomes a blank in ``log_probs``, since no decoder has learnt a text that begins or ends with one.
    """
    labels, earliest = log_probs.argmax(axis=1), len(log_probs) // 3
    is_space = np.array([surfaces[label].isspace() for label in labels])
    stretches = runs(np.where(is_space, blank, labels), log_probs[:, blank])

    def quality(index: int) -> tuple[bool, bool, int]:
        token, start, end, _ = stretches[index]
        next_text = surfaces[stretches[index + 1].token] if index + 1 < len(stretches) else ""
        is_edge = is_space[start:end].any() or next_text.startswith(" ")
        return token == blank and bool(is_edge), token == blank, end - max(start, earliest)

    token, start, end, _ = stretches[max((i for i, run in enumerate(stretches) if run.end > earliest), key=quality)]
    if token != blank:
        return (start if start >= earliest else min(end, len(log_probs) - 1)), None
    space = next(iter(labels[start:end][is_space[start:end]].tolist()), None)
    if space is not None:
        pause = log_probs[start:end]
        pause[:, blank], pause[:, space] = np.logaddexp(pause[:, blank], pause[:, space]), pause.min()
    return (max(start, earliest) + end) // 2, space
