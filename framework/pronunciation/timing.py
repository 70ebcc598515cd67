"""The spans that a learner is shown. They cover whole units, unlike the CTC spikes that are scored."""

from collections.abc import Sequence

import numpy as np

from framework.data.silence import Squeezed, frame_levels
from framework.decoders.viterbi import forced_align
from framework.pronunciation.evidence import Evidence

_LEVELS_A_SECOND = 100
_MAX_REACH = 60  # level frames that a unit may extend on either side of its spike
_QUIET_DB = 25  # below the unit's own level


def unit_spans(
    evidence: Evidence, places: Sequence[tuple[int, int]], said: Sequence[int | None], audio: Squeezed, stride: int
) -> list[tuple[float, float]]:
    """Seconds in the original audio for each unit, given the token said for it. An omitted unit has no length."""
    # Align all that was said, so that an added word does not become part of a unit.
    tokens: list[int] = []
    positions, consumed = [], 0
    for (start, end), token in zip(places, said, strict=True):
        tokens += [span.token for span in evidence.spans[consumed:start]]
        positions.append(None if token is None else len(tokens))
        tokens += [] if token is None else [token]
        consumed = end
    tokens += [span.token for span in evidence.spans[consumed:]]
    scale = stride / audio.rate * _LEVELS_A_SECOND
    levels = frame_levels(audio.samples, audio.rate)
    spikes = np.array([(s.start, s.end) for s in forced_align([evidence.log_probs], tokens, evidence.inventory.blank)])
    extents = _widen(np.minimum(spikes * scale, len(levels) - 1).astype(int), levels, _cuts(audio))

    spans: list[tuple[float, float]] = []
    for position in positions:
        if position is None:
            spans.append((spans[-1][1],) * 2 if spans else (0.0, 0.0))
        else:
            spans.append(audio.original_span(*(edge / _LEVELS_A_SECOND for edge in extents[position])))
    return spans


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
        left, right = max(left, start - _MAX_REACH), max(min(right, end + _MAX_REACH), start + 1)
        loud = left + np.flatnonzero(levels[left:right] >= levels[left:right].max() - _QUIET_DB)
        loudest = left + int(levels[left:right].argmax())
        extents.append((max([loud[0], *cuts[cuts <= loudest]]), min([loud[-1] + 1, *cuts[cuts > loudest]])))
    return extents
