"""Which reading each Hanzi has in its sentence, and which others a speaker could be right to choose.

The text is cut into words by their frequencies. A word settles the readings of its characters; for a character that
stands alone, its neighbours may. ``tools/mandarin_dictionary.py`` builds the table.
"""

import functools
import gzip
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from framework.text.mandarin_context import FREE_VARIANTS, RULES
from framework.text.pinyin import character_readings

TABLE = Path(__file__).parent / "tables" / "mandarin.json.gz"
MAX_WORD_LENGTH = 7
# A word's cost is the negative logarithm of its frequency, rounded.
RARE_COST = 17
# Another way to cut the text may be what was meant, if it costs no more than this beyond the best.
DOUBT_COST = 2
USUAL = "-"  # in a word's entry, the reading that the character has alone
ERHUA = "r5"


@dataclass
class Reading:
    token: str  # empty if the character has no reading
    others: set[str]
    word: int  # where its word starts
    is_alone: bool


class Dictionary:
    """Words and characters. A list of readings is written ``hang2/xing2``, with the likeliest first.

    Args:
        table: ``simplified`` has traditional characters and, in the same order, what they are looked up as.
            ``alone`` has the readings of characters outside words, where those are not just pypinyin's first.
            ``words`` has, by cost, entries such as ``银行 - hang2``, or ``学生`` if every reading is the usual one.
            ``taiwan`` has further readings of words and characters, for text in traditional characters.
    """

    def __init__(self, table: dict[str, Any]) -> None:
        self.table = table
        self.simplified = str.maketrans(*table["simplified"])
        self.words: dict[str, tuple[int, str]] = {}
        for cost, entries in table["words"].items():
            for entry in entries:
                word, _, readings = entry.partition(" ")
                self.words[word] = int(cost), readings

    def alone(self, character: str) -> list[str]:
        listed = self.table["alone"].get(character)
        return listed.split("/") if listed else character_readings(character)[:1] or [""]

    def read(self, text: str) -> list[Reading]:
        """One for each character of the text. Punctuation and letters have no token, and serve as context."""
        plain = text.translate(self.simplified)
        best, close = self._segment(plain)
        readings = []
        for start, end in best:
            for token, *others in self._word_readings(text, plain, start, end):
                readings.append(Reading(token, set(others), start, is_alone=end - start == 1))
        for start, end in close:
            for reading, tokens in zip(readings[start:end], self._word_readings(text, plain, start, end), strict=True):
                reading.others.add(tokens[0])
        _apply_rules(plain, readings)

        for character, reading in zip(plain, readings, strict=True):
            reading.others.update(FREE_VARIANTS.get(character, ()))
        if plain != text:
            self._accept_taiwanese(plain, best, readings)
        return readings

    def _segment(self, text: str) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
        """The spans of the likeliest words, and those of the other words that are nearly as likely."""
        edges = list(self._edges(text))
        before, after = [0.0] + [math.inf] * len(text), [math.inf] * len(text) + [0.0]
        for start, end, cost in edges:
            before[end] = min(before[end], before[start] + cost)
        for start, end, cost in reversed(edges):
            after[start] = min(after[start], cost + after[end])
        best: list[tuple[int, int]] = []
        close = []
        for start, end, cost in edges:
            extra = before[start] + cost + after[end] - after[0]
            if extra == 0 and start == (best[-1][1] if best else 0):
                best.append((start, end))
            elif extra <= DOUBT_COST:
                close.append((start, end))
        return best, close

    def _edges(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Every word of the text with its cost, from the left, and the longest first."""
        for start in range(len(text)):
            for end in range(min(start + MAX_WORD_LENGTH, len(text)), start, -1):
                if entry := self.words.get(text[start:end]):
                    yield start, end, entry[0]
                elif end == start + 1:
                    yield start, end, RARE_COST

    def _word_readings(self, text: str, plain: str, start: int, end: int) -> list[list[str]]:
        if end == start + 1:  # a traditional character may have fewer readings: 隻 is only zhi1, unlike 只
            return [self.alone(text[start] if text[start] in self.table["alone"] else plain[start])]
        word = plain[start:end]
        listed = self.words[word][1].split() or [USUAL] * len(word)
        return [
            self.alone(character)[:1] if tokens == USUAL else tokens.split("/")
            for character, tokens in zip(word, listed, strict=True)
        ]

    def _accept_taiwanese(self, plain: str, spans: list[tuple[int, int]], readings: list[Reading]) -> None:
        for start, end in [*spans, *((place, place + 1) for place in range(len(plain)))]:
            listed = self.table["taiwan"].get(plain[start:end], "").split()
            for reading, pair in zip(readings[start:end], listed, strict=False):
                mainland, taiwan = pair.split("/")
                if reading.token == mainland:
                    reading.others.add(taiwan)


def _apply_rules(text: str, readings: list[Reading]) -> None:
    for rule in RULES:
        for match in re.finditer(rule.pattern, text):
            reading = readings[match.end() - 1]
            if reading.is_alone or rule.within_words:
                reading.others = set() if rule.is_sure else reading.others | {reading.token}
                reading.token = rule.reading


@functools.cache
def load_dictionary() -> Dictionary:
    return Dictionary(json.loads(gzip.decompress(TABLE.read_bytes())))
