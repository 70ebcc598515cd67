"""Which words of a text are said and in which frames, and which speech the text lacks."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from rapidfuzz.distance import Levenshtein

from framework.data.silence import true_runs
from framework.decoders.greedy import runs
from framework.decoders.viterbi import IN_GAP, Gaps, best_path, require_frames, state_labels
from framework.inference.alignment.anchors import Anchors, Cut
from framework.inference.alignment.frames import StoredFrames
from framework.inference.alignment.spelling import WILDCARD, SpelledWord
from framework.inference.levels import letters_in_a_token
from framework.utils.errors import ClipError

# Costs are in nats, and lengths in letters. A token of a larger vocabulary counts for several letters.
_SOFT_LIMIT = 2.0  # beyond this, a frame's cost grows as a logarithm, since models are too sure of their mistakes
_UNSAID_COST, _SKIPPED_COST = 1.0, 1.0  # a letter that only the text has, and one that only the speech has
_EDGE_COST, _BREAK_EDGE_COST = 4.0, 2.5  # each end of a gap: within a phrase, and at punctuation or a line's end
_WILDCARD_COST = 0.5  # a frame; enough that silence goes to the blanks around an unknown word
_ANCHOR_LETTERS = 12
_CHANCE_LETTERS = 2.6  # times the logarithm of their length: what unrelated passages have in common by chance
_CONVINCING_LETTERS, _CONVINCING_SHARE = 50, 0.5  # said in a row; or in all, of the shorter of text and speech
_SURE_PROBABILITY = 0.7  # what each letter of a single heard word needs, for the text to be found lacking it
_SPOOLED_BYTES = 4 << 20


@dataclass
class Matching:
    spans: np.ndarray  # (L, 2): the frames of each token of the text
    probabilities: np.ndarray  # (L,), at each one's best frame
    is_said: np.ndarray  # (L,); the spaces between words are not
    skipped: np.ndarray  # (N, 2): the frames of each token that was heard in a gap
    letters: float  # what a token counts for


def match(
    blocks: Iterable[np.ndarray], tokens: Sequence[int], words: Sequence[SpelledWord], blank: int, verbatim: bool
) -> Matching:
    """Align a text with blocks of (frames, tokens) log-probabilities. With ``verbatim``, there are no gaps."""
    with tempfile.SpooledTemporaryFile(_SPOOLED_BYTES) as file:
        return _Matcher(StoredFrames(blocks, blank, file), np.array(tokens), words, blank, verbatim).match()


class _Matcher:
    def __init__(
        self, frames: StoredFrames, tokens: np.ndarray, words: Sequence[SpelledWord], blank: int, verbatim: bool
    ) -> None:
        self.frames, self.tokens, self.blank, self.verbatim = frames, tokens, blank, verbatim
        self.letters = letters_in_a_token(frames.vocab_size)
        firsts, ends = np.array([(word.first, word.end) for word in words]).T
        # Words that share a subword piece are said or unsaid together, as one.
        is_apart = np.append(True, firsts[1:] >= ends[:-1])
        self.firsts, self.ends = firsts[is_apart], ends[np.roll(is_apart, -1)]
        follows_break = np.array([word.follows_break for word in words])[is_apart]
        self.edge_costs = np.where(np.append(follows_break, True), _BREAK_EDGE_COST, _EDGE_COST)
        in_word = np.zeros(len(tokens) + 1, int)
        in_word[self.firsts] += 1
        in_word[self.ends] -= 1
        self.in_word = in_word.cumsum()[:-1] > 0
        self.spans, self.probabilities = np.zeros((len(tokens), 2), int), np.zeros(len(tokens))
        self.heard_frames = frames.heard_spans[:, 0].copy()
        self.is_skipped = np.zeros(len(frames.heard), bool)
        self.spaces = np.unique(tokens[~self.in_word])
        self.is_space = np.isin(frames.heard, self.spaces)

    def match(self) -> Matching:
        heard, order = self.frames.heard, math.ceil(_ANCHOR_LETTERS / self.letters)
        anchors = Anchors(self.tokens, self.firsts, heard, self.heard_frames, order)
        for start, end in anchors.stretches((0, 0), (self.frames.count, len(self.tokens))):
            self._search(start, end)
        if not self.verbatim:
            self._require_agreement(self._drop_chance_matches())
            self._skip_single_words()
        is_said = self.in_word & (self.spans[:, 1] > 0)
        skipped = self.is_skipped & ~self.is_space
        return Matching(self.spans, self.probabilities, is_said, self.frames.heard_spans[skipped], self.letters)

    def _search(self, start: Cut, end: Cut) -> None:
        """Find the spans of one stretch's tokens."""
        (first_frame, first_token), (end_frame, end_token) = start, end
        tokens = self.tokens[first_token:end_token].tolist()
        labels = state_labels(tokens, self.blank)
        heard = slice(*np.searchsorted(self.heard_frames, [first_frame, end_frame]))
        onsets = self.heard_frames[heard] - first_frame
        if self.verbatim or end_frame == first_frame:
            require_frames(tokens, end_frame - first_frame)
        gaps = None if self.verbatim else self._gaps(start, end, onsets)
        states = best_path(map(self._scores, self.frames.read(first_frame, end_frame)), labels, gaps)
        self.is_skipped[heard] = states[onsets] == IN_GAP

        log_probs: list[float] = []
        for block in self.frames.read(first_frame, end_frame):
            log_probs.extend(block[np.arange(len(block)), labels[states[len(log_probs) :][: len(block)]]].tolist())
        for state, first, last, probability in runs(states.clip(min=0), np.array(log_probs)):
            if state % 2:
                self.spans[first_token + state // 2] = first_frame + first, first_frame + last
                self.probabilities[first_token + state // 2] = probability

    def _scores(self, block: np.ndarray) -> np.ndarray:
        """How much worse each token is than its frame's best one, as a negative cost."""
        limit = _SOFT_LIMIT * self.letters
        scores = -limit * np.log1p((block[:, -1:] - block) / limit)
        scores[:, WILDCARD] = -_WILDCARD_COST
        return scores.astype(np.float64)

    def _gaps(self, start: Cut, end: Cut, onsets: np.ndarray) -> Gaps:
        first, last = np.searchsorted(self.firsts, [start[1], end[1]])
        frame_costs = np.zeros(end[0] - start[0])
        frame_costs[onsets] = _SKIPPED_COST * self.letters
        return Gaps(
            after=np.append(start[1], self.ends[first:last]) - start[1],
            before=np.append(self.firsts[first:last], end[1]) - start[1],
            edge_costs=self.edge_costs[first : last + 1],
            token_cost=_UNSAID_COST * self.letters,
            frame_costs=frame_costs,
        )

    def _drop_chance_matches(self) -> np.ndarray:
        """Unsay short passages amid text and speech that are unrelated. Return the tokens in each one that is left."""
        all_firsts = np.append(self.firsts, len(self.tokens))
        while len(said := np.flatnonzero(self.spans[self.firsts, 1])):
            firsts, ends = self.firsts[said], self.ends[said]
            heard_before = np.searchsorted(self.heard_frames, [self.spans[firsts, 0], self.spans[ends - 1, 1]])
            # The tokens that are left out of the text and of the speech, before each said word and after the last.
            unsaid = all_firsts[np.append(said, -1)] - all_firsts[np.append(0, said + 1)]
            skipped_so_far = np.append(0, self.is_skipped.cumsum())
            skipped = np.diff(skipped_so_far[heard_before[0]], prepend=0, append=skipped_so_far[-1])
            gaps = np.union1d(np.flatnonzero(unsaid + skipped), [0, len(said)])
            opening, closing = gaps[:-1], gaps[1:]
            lengths = ends[closing - 1] - firsts[opening]
            unrelated = np.minimum(unsaid[opening] + unsaid[closing], skipped[opening] + skipped[closing])
            by_chance = lengths * self.letters < _CHANCE_LETTERS * np.log1p(unrelated)
            if not by_chance.any():
                return lengths
            for first, last in zip(opening[by_chance], closing[by_chance] - 1, strict=True):
                self.spans[firsts[first] : ends[last]] = 0
                self.is_skipped[heard_before[0, first] : heard_before[1, last]] = True
        return np.zeros(1)

    def _skip_single_words(self) -> None:
        """Skip each heard word that no word of the text lies on. The search takes a short one for silence."""
        frames = self.frames
        if not self.is_space.any():
            return
        heard_words = true_runs(~self.is_space)
        starts, stops = frames.heard_spans[heard_words[:, 0], 0], frames.heard_spans[heard_words[:, 1] - 1, 1]
        is_said = self.spans[self.firsts, 1] > 0
        firsts, ends = self.firsts[is_said], self.ends[is_said]
        # The range of heard words that each said word lies on.
        lows = np.searchsorted(stops, self.spans[firsts, 0], side="right")
        highs = np.searchsorted(starts, self.spans[ends - 1, 1])
        users = np.zeros(len(heard_words), int)
        for low, high in zip(lows, highs, strict=True):
            users[low:high] += 1

        def distance(tokens: slice, low: int, high: int) -> int:
            heard = frames.heard[heard_words[low, 0] : heard_words[high - 1, 1]]
            return Levenshtein.distance(
                *(own[~np.isin(own, self.spaces)].tolist() for own in (heard, self.tokens[tokens]))
            )

        # A word may have borrowed letters that it has no need of, as "theory" can from a "the" before it.
        for word in np.flatnonzero(highs - lows > 1):
            own, low, high = slice(firsts[word], ends[word]), lows[word], highs[word]
            for lender, rest in ((low, (low + 1, high)), (high - 1, (low, high - 1))):
                length = heard_words[lender, 1] - heard_words[lender, 0]
                if users[lender] == 1 and distance(own, low, high) - distance(own, *rest) == length:
                    start, stop = starts[rest[0]], stops[rest[1] - 1]
                    self.spans[own] = self.spans[own].clip((start, start + 1), (stop - 1, stop))
                    users[lender] = 0
                    break
        for first, end in heard_words[users == 0]:
            self.is_skipped[first:end] |= frames.heard_probabilities[first:end].min() >= _SURE_PROBABILITY

    def _require_agreement(self, passages: np.ndarray) -> None:
        if passages.max() * self.letters >= _CONVINCING_LETTERS:
            return
        require_frames(self.tokens.tolist(), self.frames.count)
        if passages.sum() < max(_CONVINCING_SHARE * min(len(self.tokens), len(self.frames.heard)), 1):
            raise ClipError(
                "the text does not match the speech. If it is the right text, the model hears it too poorly: "
                "use one that knows the language, or force every word onto the audio with --verbatim."
            )
