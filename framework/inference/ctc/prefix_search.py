"""CTC prefix beam search, which sums over all the alignments of each text."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from framework.inference.beams import Hypothesis, Pruning, unroll
from framework.inference.scorers import TokenScorer

_GAIN_LIMIT = 200.0  # keeps the exponential of one token's gain within a float

# A prefix is a plain tuple, for speed: its probability; the part of that which ends in a blank; a hash of its tokens;
# that of all but the last; the last; its scorer state; the scorer's factor for the last; the tokens as nested pairs.
_Prefix = tuple[float, float, int, int | None, int, Any, float, Any]


def prefix_search(
    log_probs: np.ndarray, blank: int, beam_size: int, scorer: TokenScorer, pruning: Pruning
) -> list[Hypothesis]:
    """The best token sequences for (frames, tokens) log-probabilities, best first."""
    # Probabilities, rescaled at each frame, are several times as fast as adding logarithms.
    beam: list[_Prefix] = [(1.0, 1.0, 0, None, blank, scorer.start, 1.0, None)]
    scale, lowest = float(log_probs.max(axis=1).sum(dtype=np.float64)), math.exp(-pruning.prefix)
    for frame in _frames(log_probs, blank, beam_size, pruning.token):
        if frame is None:
            beam = _after_pause(beam, pruning.merge)
        else:
            scale += math.log(beam[0][0])
            beam = _advance(beam, frame, blank, scorer, beam_size, lowest)
    found = [Hypothesis(scale + math.log(prefix[0]) + scorer.finish(prefix[5]), unroll(prefix[7])) for prefix in beam]
    return sorted(found, reverse=True)


def _frames(log_probs: np.ndarray, blank: int, most: int, margin: float) -> Iterator[dict[int, float] | None]:
    """Each frame's likely tokens, best first, with probabilities relative to the best. None is a run of sure blanks."""
    relative = log_probs - log_probs.max(axis=1, keepdims=True)
    likely = relative >= -margin
    if (crowded := np.flatnonzero(likely.sum(axis=1) > most + 1)).size:
        likely[crowded[:, None], np.argpartition(-relative[crowded], most, axis=1)[:, most + 1 :]] = False
    counts = likely.sum(axis=1)
    pause = (counts == 1) & likely[:, blank]
    likely[pause], counts[pause] = False, 0
    rows, columns = np.nonzero(likely)
    values = relative[rows, columns].astype(np.float64)
    order = np.lexsort((-values, rows))
    pairs, start = list(zip(columns[order].tolist(), np.exp(values[order]).tolist(), strict=True)), 0
    for count in counts[~pause | np.diff(pause, prepend=False)].tolist():
        yield dict(pairs[start : start + count]) or None
        start += count


def _after_pause(beam: list[_Prefix], merge: bool) -> list[_Prefix]:
    """Merging keeps the beam from filling up with texts that differ only in words long past."""
    kept: dict[object, _Prefix] = {}
    for total, _, key, parent, last, state, factor, tokens in beam:
        kept.setdefault((last, state) if merge else key, (total, total, key, parent, last, state, factor, tokens))
    return list(kept.values())


def _advance(
    beam: list[_Prefix], frame: dict[int, float], blank: int, scorer: TokenScorer, size: int, lowest: float
) -> list[_Prefix]:
    """The beam one frame later, divided by the probability of the best prefix before."""
    unit = 1 / beam[0][0]
    stay = frame.pop(blank, 0.0) * unit
    by_key = {prefix[2]: prefix for prefix in beam}
    following: list[_Prefix] = []
    best = 0.0
    for total, ended, key, parent_key, last, state, factor, tokens in beam:
        new_total = new_ended = total * stay
        if last in frame:
            arriving = total - ended
            if parent_key in by_key:
                parent = by_key[parent_key]
                arriving += (parent[1] if parent[4] == last else parent[0]) * factor
            new_total += arriving * frame[last] * unit
        if new_total:
            following.append((new_total, new_ended, key, parent_key, last, state, factor, tokens))
            if new_total > best:
                best = new_total

    cutoff = best * lowest if len(following) < size else max(best * lowest, min(following)[0])
    next_state, factor = scorer.start, 1.0
    for token, probability in frame.items():
        probability *= unit
        for total, ended, key, _, last, state, _, tokens in beam:
            if (new_total := total * probability) < cutoff:
                break
            if token == last:  # the same token again needs a blank between
                new_total = ended * probability
            if new_total <= cutoff or (new_key := hash((key, token))) in by_key:
                continue
            if scorer.is_active:
                next_state, gain = scorer.step(state, token)
                factor = math.exp(gain if -_GAIN_LIMIT < gain < _GAIN_LIMIT else math.copysign(_GAIN_LIMIT, gain))
                if (new_total := new_total * factor) < cutoff:
                    continue
            following.append((new_total, 0.0, new_key, key, token, next_state, factor, (tokens, token)))
            if new_total > best:
                best = new_total
                if best * lowest > cutoff:
                    cutoff = best * lowest
    following.sort(reverse=True)
    del following[size:]
    while following[-1][0] <= best * lowest:
        following.pop()
    return following
