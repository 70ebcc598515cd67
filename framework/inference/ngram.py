"""Shallow fusion of a word n-gram model."""

import functools
import heapq
import math
from collections.abc import Iterable, Iterator
from typing import Any

from framework.inference.arpa import Arpa
from framework.inference.scorers import Alphabet, letter_count
from framework.utils.errors import UserError, first_few

_UNKNOWN_LETTER = -0.6  # log10; without it, running words together would make several unknown words cost as one
_BONUS_FOR_LETTERS, _BONUS_FOR_WORDS = -1.0, 3.0
_WORDS_CHECKED = 100

# Ways to cut the text so far into the model's words: (kenlm's state, the unfinished word, the score of the finished
# words less all that has been paid). A script with spaces has one way. In Chinese, 北 may be a word or begin 北京.
_Readings = tuple[tuple[Any, str, float], ...]


class NgramScorer:
    """Gives ``weight`` times the natural log-probability of a text, and ``word_bonus`` for each of its words.

    An unfinished word is scored as the likeliest word that it may become, and put right at its end.
    A word that the model lacks is as likely as its rarest, less a cost for each letter; hotwords are spared that cost.
    """

    def __init__(
        self, arpa: Arpa, alphabet: Alphabet, weight: float, word_bonus: float | None, hotwords: Iterable[str] = ()
    ) -> None:
        import kenlm

        self.arpa = arpa
        self.weight = weight * math.log(10)
        # A model of letters tends to split words. One of whole words or syllables would drop them to save their cost.
        spelled = alphabet.share_within_words
        usual_bonus = spelled * _BONUS_FOR_LETTERS + (1 - spelled) * _BONUS_FOR_WORDS
        self.word_bonus = usual_bonus if word_bonus is None else word_bonus
        self._letter_cost = spelled * _UNKNOWN_LETTER
        self._new_context = kenlm.State
        self._beginnings, self._rarest = _index(arpa, alphabet)
        self._hotwords = {word: self._rarest for phrase in hotwords for word in (phrase, *phrase.split())}
        self._hotword_beginnings = _best_by_beginning(self._hotwords)
        arpa.model.BeginSentenceWrite(context := kenlm.State())
        self.start: _Readings = ((context, "", 0.0),)

    def step(self, state: _Readings, piece: str) -> tuple[_Readings, float]:
        if len(state) == 1:  # the usual cases, made short
            context, word, score = state[0]
            longer = word + piece
            if " " not in longer:
                outlook = self._outlook(longer)
                return ((context, longer, -outlook),), score + outlook
            if piece == " " and word and not self._is_beginning(longer) and (closed := self._close(context, word)):
                return ((closed[0], "", 0.0),), score + closed[1]
        readings = {(context, word): score for context, word, score in state}
        for letter in piece:
            before, readings = readings, {}
            for (context, word), score in before.items():
                for after, longer, gain in self._continuations(context, word, letter):
                    readings[after, longer] = max(score + gain, readings.get((after, longer), -math.inf))
        best = max(score + self._outlook(word) for (_, word), score in readings.items())
        return tuple((context, word, round(score - best, 9)) for (context, word), score in readings.items()), best

    def finish(self, state: _Readings) -> float:
        state, gain = self.step(state, " ")
        model, after = self.arpa.model, self._new_context()
        return gain + max(
            score + self.weight * model.BaseScore(context, "</s>", after) for context, word, score in state if not word
        )

    def _continuations(self, context: Any, word: str, letter: str) -> Iterator[tuple[Any, str, float]]:
        if letter == " " and word[-1:] in ("", " "):
            yield context, word, 0.0
            return
        if " " not in word + letter or self._is_beginning(word + letter):
            yield context, word + letter, 0.0
        if letter == " " and (closed := self._close(context, word)):
            yield closed[0], "", closed[1]

    def _close(self, context: Any, word: str) -> tuple[Any, float] | None:
        """The context after a word, and its score. Several words that are not known as one give None."""
        spelling, after = self.arpa.spellings.get(word), self._new_context()
        if spelling is None and " " in word and word not in self._hotwords:
            return None
        score = self.arpa.model.BaseScore(context, spelling or "<unk>", after)
        if spelling is None:  # a file's own figure for <unk> may be for all unknown words together, or missing
            score = self._hotwords.get(word) or self._unknown(word)
        return after, self.weight * score + self.word_bonus

    def _is_beginning(self, text: str) -> bool:
        return text in self._beginnings or text in self._hotword_beginnings

    def _outlook(self, word: str) -> float:
        """An unfinished word's score for now."""
        if not word:
            return 0.0
        best = self._beginnings.get(word) or self._hotword_beginnings.get(word) or self._unknown(word)
        return self.weight * best + self.word_bonus

    def _unknown(self, word: str) -> float:
        return self._rarest + self._letter_cost * letter_count(word)


def _best_by_beginning(scores: dict[str, float]) -> dict[str, float]:
    """For each beginning of a word, the score of the best word that begins so."""
    best: dict[str, float] = {}
    for word in sorted(scores, key=scores.__getitem__, reverse=True):
        beginning = word
        while beginning and beginning not in best:
            best[beginning], beginning = scores[word], beginning[:-1]
    return best


@functools.lru_cache(maxsize=1)
def _index(arpa: Arpa, alphabet: Alphabet) -> tuple[dict[str, float], float]:
    """The words' beginnings and the rarest one's score, once it is clear that they suit the model."""
    common = heapq.nlargest(_WORDS_CHECKED, arpa.unigrams, key=arpa.unigrams.__getitem__)
    examples = first_few([arpa.spellings[word] for word in common[:5]])
    has_marks = any(arpa.spellings[word].startswith(("▁", "<space>", "|")) for word in common)
    if has_marks and 2 * sum(word.lstrip("▁").isascii() for word in common) > len(common):
        raise UserError(f"{arpa.path} is a model of letters or word pieces ({examples}). Build it from whole words.")
    # A model of a few commands may spell none of the commonest words, and yet all of its own are known.
    own_known = sum(piece.startswith(" ") and piece.strip() in arpa.unigrams for piece in alphabet.pieces)
    if 10 * sum(map(alphabet.can_spell, common)) <= len(common) and 4 * own_known < len(alphabet.pieces):
        raise UserError(f"the model's tokens cannot spell the words of {arpa.path} ({examples}). Is it another script?")
    return _best_by_beginning(arpa.unigrams), min(arpa.unigrams.values())
