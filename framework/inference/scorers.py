"""What a search adds to the model's score for a text: hotwords and a language model.

Scorers read letters, not tokens, so they serve every kind of vocabulary and any way of cutting a word into pieces.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from framework.text.codec import TextCodec
from framework.text.scripts import HAN_KANA, UNSPACED

_UNSPACED_LETTER = re.compile(f"[{UNSPACED}]")
_SYLLABLE = re.compile(f"[{HAN_KANA}\uac00-\ud7a3]")
_NOT_A_LETTER = re.compile(r"[^\w'-]")
_LETTERS_PER_SYLLABLE = 3


def fold(text: str) -> str:
    """Text as scorers see it: lower case, spaces for punctuation, and a space around each unspaced letter."""
    text = unicodedata.normalize("NFC", text).replace("İ", "i").lower().replace("ς", "σ").replace("’", "'")
    text = _NOT_A_LETTER.sub(lambda mark: " " if unicodedata.category(mark[0])[0] in "PZ" else mark[0], text)
    return re.sub(r"\s+", " ", _UNSPACED_LETTER.sub(r" \g<0> ", text))


def letter_count(text: str) -> int:
    """How much speech a text stands for, in letters of an alphabet."""
    syllables = 0 if text.isascii() else len(_SYLLABLE.findall(text))
    return len(text) - text.count(" ") + (_LETTERS_PER_SYLLABLE - 1) * syllables


class Alphabet:
    """The folded text of each of a model's tokens."""

    def __init__(self, codec: TextCodec) -> None:
        symbols = codec.cleaner.symbols
        self.pieces = [" " if surface.strip() in symbols else fold(surface) for surface in codec.surfaces]
        lettered = [piece for piece in self.pieces if piece.strip()]
        # Of the tokens, those that can go on with a word: all letters, some BPE pieces, and no whole words.
        self.share_within_words = sum(piece[0] != " " for piece in lettered) / max(len(lettered), 1)
        self._known = set(self.pieces)
        self._longest = max(map(len, self.pieces))

    def can_spell(self, phrase: str) -> bool:
        """Whether some run of tokens gives this folded phrase."""
        text, reached = f" {phrase} ", {0, 1}
        for start in range(len(text)):
            if start in reached or (text[start] == " " and start + 1 in reached):  # two pieces may share a space
                ends = range(start + 1, min(start + self._longest, len(text)) + 1)
                reached.update(end for end in ends if text[start:end] in self._known)
        return max(reached) >= len(text) - 1


alphabet_of = functools.lru_cache(maxsize=1)(Alphabet)  # a program may transcribe one clip at a time


class Scorer(Protocol):
    """Reads folded text piece by piece. States are hashable, and equal where all that follows scores the same."""

    start: Any

    def step(self, state: Any, piece: str) -> tuple[Any, float]: ...

    def finish(self, state: Any) -> float: ...


class TokenScorer:
    """The sum of any number of scorers, for tokens whose folded texts are ``pieces``."""

    def __init__(self, pieces: Sequence[str], scorers: Sequence[Scorer] = ()) -> None:
        self.pieces, self.scorers = pieces, scorers
        self.start = tuple(scorer.start for scorer in scorers)
        self.is_active = bool(scorers)

    def step(self, state: tuple[Any, ...], token: int) -> tuple[tuple[Any, ...], float]:
        """The state after one more token, and what that token gains."""
        following, total = [], 0.0
        for scorer, part in zip(self.scorers, state, strict=True):
            part, gain = scorer.step(part, self.pieces[token])
            following.append(part)
            total += gain
        return tuple(following), total

    def finish(self, state: tuple[Any, ...]) -> float:
        return sum(scorer.finish(part) for scorer, part in zip(self.scorers, state, strict=True))

    def total(self, tokens: Iterable[int]) -> float:
        state, total = self.start, 0.0
        for token in tokens:
            state, gain = self.step(state, token)
            total += gain
        return total + self.finish(state)
