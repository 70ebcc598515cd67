"""Shallow fusion of a word n-gram model."""

import functools
import heapq
import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

import numpy as np

from framework.inference.arpa import Arpa
from framework.inference.guide import Alphabet, letter_count
from framework.utils.errors import UserError, first_few

UNKNOWN_LETTER = -0.5  # log10; without it, running words together would make several unknown words cost as one
_WORDS_CHECKED = 100

# Ways to cut the text so far into the model's words: (kenlm's state, the unfinished word, score below the best way).
# A script with spaces has one way. In Chinese, 北 may be a word or the start of 北京.
_Readings = tuple[tuple[Any, str, float], ...]


class _Lexicon:
    def __init__(self, scores: dict[str, float]) -> None:
        self.words = sorted(scores)
        self.scores = np.array([scores[word] for word in self.words])

    def best(self, beginning: str) -> float | None:
        """The score of the likeliest word that begins so."""
        first, end = bisect_left(self.words, beginning), bisect_left(self.words, beginning + "\U0010ffff")
        return float(self.scores[first:end].max()) if first < end else None


class NgramScorer:
    """Gives ``weight`` times the natural log-probability of a text, and ``word_bonus`` for each of its words.

    An unfinished word is scored as the likeliest word that it may become, and put right at its end.
    A word that the model lacks is as likely as its rarest, less a cost for each letter; hotwords are spared that cost.
    """

    def __init__(
        self, arpa: Arpa, alphabet: Alphabet, weight: float, word_bonus: float, hotwords: Iterable[str] = ()
    ) -> None:
        import kenlm

        self._new_context = kenlm.State
        self.arpa = arpa
        self.weight = weight * math.log(10)
        self.word_bonus = word_bonus
        self._lexicon, self._rarest = _index(arpa, alphabet)
        self._hotwords = {word: self._rarest for phrase in hotwords for word in (phrase, *phrase.split())}
        self._hotword_lexicon = _Lexicon(self._hotwords)
        self._outlook = functools.lru_cache(maxsize=1 << 16)(self._look_ahead)
        arpa.model.BeginSentenceWrite(context := kenlm.State())
        self.start: _Readings = ((context, "", 0.0),)

    def step(self, state: _Readings, piece: str) -> tuple[_Readings, float]:
        if len(state) == 1 and " " not in piece:  # the usual case, made short
            context, word, _ = state[0]
            return ((context, word + piece, 0.0),), self._outlook(word + piece)[0] - self._outlook(word)[0]
        readings = {(context, word): score - self._outlook(word)[0] for context, word, score in state}
        for letter in piece:
            before, readings = readings, {}
            for (context, word), score in before.items():
                if letter == " " and word[-1:] in ("", " "):
                    options = [(context, word, score)]
                else:
                    is_open = " " not in word + letter or self._outlook(word + letter)[1]
                    options = [(context, word + letter, score)] if is_open else []
                    if letter == " " and (closed := self._close(context, word)):
                        options.append((closed[0], "", score + closed[1]))
                for context, word, score in options:
                    readings[context, word] = max(score, readings.get((context, word), -math.inf))
        scored = [(context, word, score + self._outlook(word)[0]) for (context, word), score in readings.items()]
        best = max(score for _, _, score in scored)
        return tuple((context, word, round(score - best, 9)) for context, word, score in scored), best

    def finish(self, state: _Readings) -> float:
        state, gain = self.step(state, " ")
        model, after = self.arpa.model, self._new_context()
        return gain + max(
            score + self.weight * model.BaseScore(context, "</s>", after) for context, word, score in state if not word
        )

    def _close(self, context: Any, word: str) -> tuple[Any, float] | None:
        """The context after a word, and its score. Several words that are not known as one give None."""
        spelling, after = self.arpa.spellings.get(word), self._new_context()
        if spelling is None and " " in word and word not in self._hotwords:
            return None
        score = self.arpa.model.BaseScore(context, spelling or "<unk>", after)
        if spelling is None:  # a file's own figure for <unk> may be for all unknown words together, or missing
            score = self._hotwords.get(word) or self._unknown(word)
        return after, self.weight * score + self.word_bonus

    def _look_ahead(self, beginning: str) -> tuple[float, bool]:
        """An unfinished word's score for now, and whether any known word begins so."""
        if not beginning:
            return 0.0, True
        best = self._lexicon.best(beginning) or self._hotword_lexicon.best(beginning)
        return self.weight * (best or self._unknown(beginning)) + self.word_bonus, best is not None

    def _unknown(self, word: str) -> float:
        return self._rarest + UNKNOWN_LETTER * letter_count(word)


@functools.lru_cache(maxsize=1)
def _index(arpa: Arpa, alphabet: Alphabet) -> tuple[_Lexicon, float]:
    """The words in order and the rarest one's score, once it is clear that they suit the model."""
    common = heapq.nlargest(_WORDS_CHECKED, arpa.unigrams, key=arpa.unigrams.__getitem__)
    examples = first_few([arpa.spellings[word] for word in common[:5]])
    has_marks = any(arpa.spellings[word].startswith(("▁", "<space>", "|")) for word in common)
    if has_marks and 2 * sum(word.lstrip("▁").isascii() for word in common) > len(common):
        raise UserError(f"{arpa.path} is a model of letters or word pieces ({examples}). Build it from whole words.")
    if 10 * sum(map(alphabet.can_spell, common)) <= min(len(common), len(alphabet.pieces)):
        raise UserError(f"the model's tokens cannot spell the words of {arpa.path} ({examples}). Is it another script?")
    return _Lexicon(arpa.unigrams), min(arpa.unigrams.values())
