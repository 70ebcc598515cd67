"""CTC likelihoods of a token sequence with one place changed, summed over all alignments."""

from collections.abc import Sequence

import numpy as np

NEGLIGIBLE = 30.0  # log-probability below the best at which a frame can no longer be a place's edge
FLOOR = -60.0  # keeps cumulative sums of log-probabilities precise


def _stay(entry: np.ndarray, emit: np.ndarray) -> np.ndarray:
    """Solve ``out[t] = logaddexp(out[t - 1], entry[t]) + emit[t]`` along the first axis, without a loop."""
    total = np.cumsum(emit, axis=0)
    return total + np.logaddexp.accumulate(entry - (total - emit), axis=0)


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

        entry, leave = (
            np.repeat(x[:, None], self.log_probs.shape[1], 1)
            for x in (any_before[first:last], any_after[first + 1 : last + 1])
        )
        # A token that equals its neighbour needs a blank between them.
        if previous is not None:
            entry[:, previous] = before[0, first:last]
        if following is not None:
            leave[:, following] = after[0, first + 1 : last + 1]
        scores = np.logaddexp.reduce(_stay(entry, self.log_probs[first:last]) + leave, axis=0)
        if following is None:
            scores[self.blank] = any_before[-1]
        else:
            scores[self.blank] = np.logaddexp.reduce((before[0] if previous == following else any_before) + after[1])
        return np.maximum(scores - np.logaddexp.reduce(scores), FLOOR)
