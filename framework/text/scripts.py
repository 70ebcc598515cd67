"""Writing systems that put spaces between words, and those that do not."""

import itertools
import re
import unicodedata
from collections.abc import Iterable

# Han and kana, where one character is a useful unit to time or to score.
HAN_KANA = "\u3005-\u3007\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
# Those, and Thai, Lao, Tibetan, Myanmar and Khmer.
UNSPACED = HAN_KANA + "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff"
# The letters of scripts that put spaces between words.
LETTER = (
    "A-Za-zªµºÀ-ÖØ-öø-\u0588\u05d0-\u05ea\u0620-\u065f\u0671-\u06d3\u0900-\u0963\u0970-\u0dff"
    "\u10a0-\u10ff\u1200-\u135a\u1e00-\u1fff\uac00-\ud7af"
)

_IDLE_SPACE = re.compile(f"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])")
_WORD = re.compile(f"[{HAN_KANA}]|[^\\s{HAN_KANA}]+")
# Punctuation that parts two words though no space follows it: "surpassed—than", "operations,with", "end.Then".
_UNSPACED_BREAK = re.compile(
    f'(?<=[{LETTER}])["”’\')]?(?:[—–―…,;!?，、。；！？]+|--+|\\.\\.+)(?=["“‘(]?[{LETTER}])'
    "|(?<=[a-zß-öø-ÿа-я]{2})[.:](?=[A-ZÀ-ÖØ-ÞА-Я])"
)
_SPACE_BETWEEN_CHARACTERS = re.compile(f"(?<=[{HAN_KANA}\u3001\u3002\uff01-\uff1f]) (?=[{HAN_KANA}])")


def is_spaced_letter(text: str) -> bool:
    return text.isalpha() and not re.match(f"[{UNSPACED}]", text)


def display_width(text: str) -> int:
    """The columns that text takes: two for a Han or kana character, and none for a combining or invisible one."""
    if text.isascii():
        return len(text)
    visible = (letter for letter in text if unicodedata.category(letter) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in visible)


def drop_idle_spaces(text: str) -> str:
    """Remove the spaces that only reflect how someone segmented an unspaced script."""
    return _IDLE_SPACE.sub("", text)


def word_spans(text: str) -> list[tuple[int, int]]:
    """The character ranges that get a time: words, and single Han or kana characters."""
    spans: list[tuple[int, int]] = []
    for word in _WORD.finditer(text):
        cuts = [mark.end() for mark in _UNSPACED_BREAK.finditer(text, *word.span())]
        spans += itertools.pairwise([word.start(), *cuts, word.end()])
    return spans


def join_words(words: list[str]) -> str:
    return _SPACE_BETWEEN_CHARACTERS.sub("", " ".join(words))


def join_texts(texts: Iterable[str]) -> str:
    """Like ``join_words``, but the spaces inside each text stay."""
    parts: list[str] = []
    for text in filter(None, texts):
        is_spaced = parts and " " in join_words([parts[-1][-1], text[0]])
        parts.append(f" {text}" if is_spaced else text)
    return "".join(parts)
