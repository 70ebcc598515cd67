"""The spans that a learner is shown. They cover whole units, unlike the CTC spikes that are scored."""

from collections.abc import Sequence

import numpy as np

from framework.data.silence import Squeezed, frame_levels
from framework.decoders.viterbi import forced_align
from framework.pronunciation.evidence import Evidence

_LEVELS_A_SECOND = 100
MAX_REACH = 60  # level frames that a unit may extend on either side of its spike
QUIET_DB = 25  # below the unit's own level

Span = tuple[float, float]  # seconds in the original audio


def unit_spans(
    evidence: Evidence, places: Sequence[tuple[int, int]], said: Sequence[int | None], audio: Squeezed, stride: int
) -> tuple[list[Span], dict[int, Span]]:
    """The span of each unit, given the token said for it, and by its number that of each heard token with no unit.

    An omitted unit has no length.
    """
    # Align all that was said, so that an added word does not become part of a unit.
    tokens: list[int] = []
    positions, unpaired, consumed = [], {}, 0
    for (start, end), token in [*zip(places, said, strict=True), ((len(evidence.spans), 0), None)]:
        for number in range(consumed, start):
            unpaired[number] = len(tokens)
            tokens.append(evidence.spans[number].token)
        positions.append(None if token is None else len(tokens))
        tokens += [] if token is None else [token]
        consumed = end
    scale = stride / audio.rate * _LEVELS_A_SECOND
    levels = frame_levels(audio.samples, audio.rate)
    spikes = np.array([(s.start, s.end) for s in forced_align([evidence.log_probs], tokens, evidence.inventory.blank)])
    extents = _widen(np.minimum(spikes * scale, len(levels) - 1).astype(int), levels, _cuts(audio))
    times = [audio.original_span(start / _LEVELS_A_SECOND, end / _LEVELS_A_SECOND) for start, end in extents]

    spans: list[Span] = []
    for position in positions[: len(places)]:
        reached = spans[-1][1] if spans else 0.0
        spans.append((reached, reached) if position is None else times[position])
    return spans, {number: times[position] for number, position in unpaired.items()}


def _cuts(audio: Squeezed) -> np.ndarray:
    """The level frames at which silence was taken out."""
    return (np.flatnonzero(np.diff(audio.origins) > 1) + 1) * _LEVELS_A_SECOND / audio.rate


def _widen(spikes: np.ndarray, levels: np.ndarray, cuts: np.ndarray) -> list[tuple[float, float]]:
    """Neighbours meet at the deepest fall in level between their spikes, and no unit reaches into a pause."""
    borders = [0]
    for (start, end), (following, _) in zip(spikes, spikes[1:], strict=False):
        first = min(max(end, start + 1), following)
        # A spike may lie on its own quiet consonant, so the fall is measured from the loudest point so far.
        between = levels[first : following + 1]
        borders.append(following - int((np.maximum.accumulate(between) - between)[::-1].argmax()))
    borders.append(len(levels))
    extents = []
    for (start, end), left, right in zip(spikes, borders, borders[1:], strict=False):
        left, right = max(left, start - MAX_REACH), max(min(right, end + MAX_REACH), start + 1)
        loud = left + np.flatnonzero(levels[left:right] >= levels[left:right].max() - QUIET_DB)
        loudest = left + int(levels[left:right].argmax())
        extents.append((max([loud[0], *cuts[cuts <= loudest]]), min([loud[-1] + 1, *cuts[cuts > loudest]])))
    return extents
