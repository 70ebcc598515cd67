"""The one aligner: the best CTC path for a given token sequence, which may have gaps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from framework.decoders.greedy import TokenSpan, runs
from framework.utils.errors import ClipError

IN_GAP = -1  # the state of a frame that belongs to no part of the text


@dataclass(frozen=True)
class Gaps:
    """The G places where a path may leave the text: its start, its end, and between its words.

    A path in a gap passes over frames, and may move on to any later gap, which leaves the tokens between them out.
    """

    after: np.ndarray  # (G,): the number of tokens up to the end of the word before
    before: np.ndarray  # (G,): the number of tokens up to the start of the next word
    edge_costs: np.ndarray  # (G,): of entering a gap, and again of leaving it
    token_cost: float  # of each token that is left out
    frame_costs: np.ndarray  # (T,): of passing over each frame


def forced_align(blocks: Iterable[np.ndarray], tokens: Sequence[int], blank: int) -> list[TokenSpan]:
    """One span for each token, from an utterance's (frames, tokens) log-probabilities in blocks."""
    log_probs = np.concatenate(list(blocks))
    require_frames(tokens, len(log_probs))
    labels = state_labels(tokens, blank)
    states = best_path([log_probs], labels)
    spans = runs(states, log_probs[np.arange(len(states)), labels[states]])
    return [span._replace(token=tokens[span.token // 2]) for span in spans if span.token % 2]


def frames_for(tokens: Sequence[object]) -> int:
    """A frame for each token, and one for the blank between equal neighbours."""
    return len(tokens) + sum(a == b for a, b in zip(tokens, tokens[1:], strict=False))


def require_frames(tokens: Sequence[int], frames: int) -> None:
    if frames < (needed := frames_for(tokens)):
        raise ClipError(f"the text is too long for the audio: it needs {needed} frames and there are {frames}")


def state_labels(tokens: Sequence[int], blank: int) -> np.ndarray:
    """(2L + 1,): a state for each token, and blanks around them."""
    labels = np.full(2 * len(tokens) + 1, blank)
    labels[1::2] = tokens
    return labels


def best_path(blocks: Iterable[np.ndarray], labels: np.ndarray, gaps: Gaps | None = None) -> np.ndarray:
    """The (T,) states of the Viterbi path through blocks of (frames, tokens) scores.

    The search is exact, and keeps two bits for each state in each frame.
    """
    search = _Search(labels, gaps)
    for block in blocks:
        for frame in block:
            search.advance(frame)
    return search.trace()


class _Search:
    def __init__(self, labels: np.ndarray, gaps: Gaps | None) -> None:
        self.labels, self.gaps = labels, gaps
        # Skipping the blank between two tokens is forbidden when they are equal.
        self.skip_costs = np.full(len(labels), np.inf)
        self.skip_costs[3::2] = np.where(labels[3::2] != labels[1:-2:2], 0, np.inf)
        self.scores = np.full(len(labels) + 2, -np.inf)  # with two states before the first, which nothing reaches
        self.scores[2] = 0
        gap_count = len(gaps.after) if gaps else 0
        # A frame's back-pointers: a bit for each state in two parts, and for each gap in three.
        self.offsets = np.cumsum([0, len(labels), len(labels), gap_count, gap_count]).tolist()
        self.bits = np.zeros(self.offsets[-1] + gap_count, bool)
        self.stepped, self.skipped, self.entered, self.moved, self.left = np.split(self.bits, self.offsets[1:])
        self.history: list[bytes] = []
        if gaps:
            self.entries, self.exits = 2 * gaps.after - 1, 2 * gaps.before[:-1] + 1  # the states on either side
            self.distances = gaps.before * gaps.token_cost
            self.gap_scores = np.full(gap_count, -np.inf)

    def advance(self, frame: np.ndarray) -> None:
        stay, step, skip = self.scores[2:], self.scores[1:-1], self.scores[:-2] - self.skip_costs
        np.greater(step, stay, out=self.stepped)
        best = np.maximum(stay, step)
        np.greater(skip, best, out=self.skipped)
        np.maximum(best, skip, out=best)
        if self.gaps:
            self._advance_gaps(self.gaps, best)
        np.add(best, frame.take(self.labels), out=stay)
        self.history.append(np.packbits(self.bits, bitorder="little").tobytes())

    def _advance_gaps(self, gaps: Gaps, best: np.ndarray) -> None:
        """Let paths leave gaps for the ``best`` ways into the states, and enter gaps from the last frame's states."""
        leaving, within = (self.gap_scores - gaps.edge_costs)[:-1], best[self.exits]
        np.greater(leaving, within, out=self.left[:-1])
        best[self.exits] = np.maximum(leaving, within)
        entering = self.scores[2:][self.entries] - gaps.edge_costs
        entering[0] = -np.inf if self.history else -gaps.edge_costs[0]  # only at the start
        np.greater(entering, self.gap_scores, out=self.entered)
        own = np.maximum(entering, self.gap_scores) + self.distances
        reached = np.maximum.accumulate(own)
        np.greater(reached, own, out=self.moved)
        self.gap_scores = reached - self.distances - gaps.frame_costs[len(self.history)]

    def trace(self) -> np.ndarray:
        _, skipped, entered, moved, left = self.offsets
        state, gap = max(len(self.labels) - 2 + int(self.scores[-2:].argmax()), 0), None
        gap_before = {state: number for number, state in enumerate(self.exits.tolist())} if self.gaps else {}
        if self.gaps and self.gap_scores[-1] - self.gaps.edge_costs[-1] > self.scores[-2:].max():
            gap = len(self.gap_scores) - 1
        states = []
        for bits in reversed(self.history):
            states.append(state if gap is None else IN_GAP)
            if gap is not None:
                while _is_set(bits, moved + gap):
                    gap -= 1
                if gap and _is_set(bits, entered + gap):
                    state, gap = int(self.entries[gap]), None
            elif state in gap_before and _is_set(bits, left + gap_before[state]):
                gap = gap_before[state]
            else:
                state -= 2 if _is_set(bits, skipped + state) else _is_set(bits, state)
        return np.array(states[::-1], int)


def _is_set(bits: bytes, index: int) -> int:
    return bits[index // 8] >> index % 8 & 1
