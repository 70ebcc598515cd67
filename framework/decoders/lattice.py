"""CTC likelihoods of a token sequence with one place changed, summed over all alignments."""

import math
from collections.abc import Sequence

import numpy as np

NEGLIGIBLE = 30.0  # log-probability below the best at which a frame can no longer be a place's edge
FLOOR = -60.0  # keeps cumulative sums of log-probabilities precise
_NEVER = -1e30  # in place of minus infinity, where one is subtracted from another


def _stay(entry: np.ndarray, emit: np.ndarray) -> np.ndarray:
    """Solve ``out[t] = logaddexp(out[t - 1], entry[t]) + emit[t]`` along the first axis, without a loop."""
    total = np.cumsum(emit, axis=0)
    return total + np.logaddexp.accumulate(entry - (total - emit), axis=0)


def _each_token_between(entry: np.ndarray, probabilities: np.ndarray, leave: np.ndarray) -> np.ndarray:
    """(vocabulary,) log-likelihoods of one token that starts at any frame and ends at any later one.

    entry, leave: (frames,) log-likelihoods of what comes before and after. probabilities: (frames, vocabulary).
    This is ``_stay`` as the scaled forward algorithm, which needs no logarithm for each token at each frame.
    """
    forward, scales = np.empty_like(probabilities), np.empty(len(entry))
    state, scale = np.zeros(probabilities.shape[1]), _NEVER
    for frame, entering in enumerate(entry.tolist()):
        top = max(scale, entering)
        state = (state * math.exp(scale - top) + math.exp(max(entering, _NEVER) - top)) * probabilities[frame]
        peak = state.max()
        forward[frame] = state = state / peak
        scales[frame] = scale = top + math.log(peak)
    weights = scales + np.maximum(leave, _NEVER)
    top = weights.max(initial=_NEVER)
    return top + np.log(np.exp(weights - top) @ forward + np.finfo(float).tiny)


def _prefix_table(log_probs: np.ndarray, tokens: Sequence[int], blank: int) -> np.ndarray:
    """(2, tokens + 1, frames + 1): the first t frames spell the first j tokens, and end [in a blank, in a token]."""
    table = np.full((2, len(tokens) + 1, len(log_probs) + 1), -np.inf)
    in_blank, in_token = table
    in_blank[0] = np.concatenate([[0], np.cumsum(log_probs[:, blank])])
    for count, token in enumerate(tokens, start=1):
        entry = in_blank[count - 1]
        if count > 1 and tokens[count - 2] != token:
            entry = np.logaddexp(entry, in_token[count - 1])
        in_token[count, 1:] = _stay(entry[:-1], log_probs[:, token])
        in_blank[count, 1:] = _stay(in_token[count, :-1], log_probs[:, blank])
    return table


class Lattice:
    """One forward and one backward pass serve every place, and each place then needs only the frames near it."""

    def __init__(self, log_probs: np.ndarray, tokens: Sequence[int], blank: int) -> None:
        # Relative to each frame's best label, so that numbers at different frames can be compared.
        self.log_probs = np.maximum(log_probs - log_probs.max(axis=1, keepdims=True), FLOOR).astype(np.float64)
        self.probabilities = np.exp(self.log_probs)
        self.tokens = list(tokens)
        self.blank = blank
        self.before = _prefix_table(self.log_probs, self.tokens, blank)
        self.after = _prefix_table(self.log_probs[::-1], self.tokens[::-1], blank)[:, ::-1, ::-1]

    def competitors(self, start: int, end: int) -> np.ndarray:
        """(vocabulary,) log-posteriors of each token in place of ``tokens[start:end]``; the blank's is of nothing."""
        before, after = self.before[:, start], self.after[:, end]
        previous = self.tokens[start - 1] if start else None
        following = self.tokens[end] if end < len(self.tokens) else None
        any_before, any_after = np.logaddexp(*before), np.logaddexp(*after)
        first = int(np.argmax(any_before >= any_before.max() - NEGLIGIBLE))
        last = len(any_after) - 1 - int(np.argmax(any_after[::-1] >= any_after.max() - NEGLIGIBLE))
        first, last = max(min(first, last) - 1, 0), min(max(first, last) + 1, len(self.log_probs))

        frames, next_frames = slice(first, last), slice(first + 1, last + 1)
        scores = _each_token_between(any_before[frames], self.probabilities[frames], any_after[next_frames])
        for token in {previous, following} - {None}:  # a token that equals its neighbour needs a blank between them
            entry = before[0] if token == previous else any_before
            leave = after[0] if token == following else any_after
            scores[token] = np.logaddexp.reduce(
                _stay(entry[frames], self.log_probs[frames, token]) + leave[next_frames]
            )
        if following is None:
            scores[self.blank] = any_before[-1]
        else:
            scores[self.blank] = np.logaddexp.reduce((before[0] if previous == following else any_before) + after[1])
        scores -= scores.max()
        return np.maximum(scores - np.log(np.exp(scores).sum()), FLOOR)
