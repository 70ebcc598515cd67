"""Cutting a long alignment into short ones, where the text and the greedy transcript agree beyond doubt."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from rapidfuzz.distance import LCSseq, Levenshtein

# A cell is a token in a frame. The search takes a moment for few cells, and 40 MB for the most.
FEW_CELLS, MOST_CELLS = 1 << 19, 1 << 26
_MOST_NGRAMS = 12_000  # of more, a sample is compared, which bounds the quadratic comparison
_DRIFT, _SLACK = 0.1, 3  # how far the distance between two anchors may differ in text and speech: a share, and tokens
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)

Cut = tuple[int, int]  # a frame, and the first token of a word


class Anchors:
    """Finds the stretches in which a text can be searched apart from the rest.

    Args:
        tokens: (L,), the text.
        word_starts: the places in it at which it may be cut.
        heard: (N,), the tokens of the greedy transcript.
        heard_frames: (N,), where each of them starts.
        order: so many equal tokens in a row make an anchor.
    """

    def __init__(
        self, tokens: np.ndarray, word_starts: np.ndarray, heard: np.ndarray, heard_frames: np.ndarray, order: int
    ) -> None:
        self.tokens, self.word_starts, self.order = tokens, word_starts, order
        self.heard, self.heard_frames = heard, heard_frames

    def stretches(self, start: Cut, end: Cut) -> Iterator[tuple[Cut, Cut]]:
        cuts = self._cuts(start, end) if _cells(start, end) > FEW_CELLS else []
        if not cuts and _cells(start, end) > MOST_CELLS:  # minutes of text and of speech have nothing in common
            token = int(self._next_word((start[1] + end[1]) // 2))
            cuts = [((start[0] + end[0]) // 2, token)] if start[1] < token < end[1] else []
        if not cuts:
            yield start, end
            return
        for first, last in itertools.pairwise([start, *cuts, end]):
            yield from self.stretches(first, last)

    def _cuts(self, start: Cut, end: Cut) -> list[Cut]:
        """As few of the anchors as leave small stretches."""
        cuts, anchors = [start], self._anchors(start, end, near_diagonal=True) or self._anchors(start, end, False)
        for anchor, following in itertools.pairwise([*anchors, end]):
            if _cells(cuts[-1], following) > FEW_CELLS:
                cuts.append(anchor)
        return cuts[1:]

    def _anchors(self, start: Cut, end: Cut, near_diagonal: bool) -> list[Cut]:
        first, last = np.searchsorted(self.heard_frames, [start[0], end[0]])
        pairs = _common_ngrams(self.heard[first:last], self.tokens[start[1] : end[1]], self.order, near_diagonal)
        in_speech, in_text = (pairs + (first, start[1])).T
        # A common phrase matches by chance, so an anchor needs another on each side that is as far in text and speech.
        in_step = np.abs(np.diff(in_speech) - np.diff(in_text)) <= _DRIFT * np.diff(in_text) + _SLACK
        trusted = np.flatnonzero(in_step[:-1] & in_step[1:]) + 1
        offsets = self._next_word(in_text[trusted] + 1) - in_text[trusted]
        return [
            (int(self.heard_frames[in_speech[number] + offset]), int(in_text[number] + offset))
            for number, offset in zip(trusted, offsets, strict=True)
            if 0 < offset < self.order
        ]

    def _next_word(self, tokens: np.ndarray | int) -> np.ndarray:
        return self.word_starts.take(np.searchsorted(self.word_starts, tokens), mode="clip")


def _cells(start: Cut, end: Cut) -> int:
    return (end[0] - start[0]) * (end[1] - start[1])


def _common_ngrams(first: np.ndarray, second: np.ndarray, order: int, near_diagonal: bool) -> np.ndarray:
    """(N, 2): where a chain of n-grams that two sequences share starts in each. They do not overlap.

    The longest chain finds a passage wherever it is. The least edit distance, which keeps ``near_diagonal``, can miss
    one between long gaps, but does not slip from one repeat of a passage to the next.
    """
    if min(len(first), len(second)) < order:
        return np.zeros((0, 2), int)
    factors = np.cumprod(np.full(order, _HASH_FACTOR))
    hashes = [sliding_window_view(tokens.astype(np.uint64), order) @ factors >> 24 for tokens in (first, second)]
    shared = [near_diagonal | np.isin(own, other) for own, other in (hashes, hashes[::-1])]
    one_in = int(max(map(np.sum, shared))) // _MOST_NGRAMS + 1
    places = [np.flatnonzero(is_shared & (own % one_in == 0)) for own, is_shared in zip(hashes, shared, strict=True)]
    sampled = [own[kept[: 2 * _MOST_NGRAMS]].tolist() for own, kept in zip(hashes, places, strict=True)]
    pairs = [(-order, -order)]
    for block in (Levenshtein if near_diagonal else LCSseq).editops(*sampled).as_matching_blocks():
        for left, right in zip(places[0][block.a :][: block.size], places[1][block.b :], strict=False):
            if min(left - pairs[-1][0], right - pairs[-1][1]) >= order:
                pairs.append((left, right))
    return np.array(pairs)[1:]
