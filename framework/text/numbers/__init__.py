"""Written numbers as people say them. One whose reading is not sure has none, and stays as it is written."""

import functools
import re
from collections.abc import Sequence

from framework.text.languages import is_traditional_chinese, primary_language
from framework.text.numbers.grammar import Grammar, Numeral, digits_of, has_numerals, read_numerals
from framework.utils.lazy import import_object

__all__ = ["Numeral", "find_numerals", "has_numerals", "keep_apart", "spell_words"]

_OWN_GRAMMARS = {"en": "english", "zh": "mandarin", "cmn": "mandarin", "ja": "japanese"}
_LAST_NUMBER = re.compile(r"(?<![\d.,])\d{1,9}(?:[.,]\d{1,9})?\Z")
_FIRST_NUMBER = re.compile(r"\d{1,9}(?!\d)")


@functools.cache
def _grammar(code: str | None) -> Grammar | None:
    """Imported here, so that text without digits never loads num2words."""
    if (language := primary_language(code)) is None:
        return None
    if code and is_traditional_chinese(code):
        return import_object("framework.text.numbers.mandarin:TRADITIONAL")
    if language in _OWN_GRAMMARS:
        return import_object(f"framework.text.numbers.{_OWN_GRAMMARS[language]}:GRAMMAR")
    return import_object("framework.text.numbers.others:build_grammar")(language)


def find_numerals(text: str, language: str | None) -> list[Numeral]:
    """Every written number, in order. Without a language, none has a reading."""
    return list(read_numerals(text, _grammar(language))) if has_numerals(text) else []


def keep_apart(text: str, numerals: Sequence[Numeral], language: str | None) -> list[Numeral]:
    """Take the readings from neighbours that would spell another number once punctuation is gone: 20, 5 and 25."""
    result = list(numerals)
    for index, (first, second) in enumerate(zip(numerals, numerals[1:], strict=False)):
        if not (first.reading and second.reading) or any(map(str.isalnum, text[first.end : second.start])):
            continue
        left = _LAST_NUMBER.search(text, first.start, first.end)
        right = _FIRST_NUMBER.match(text, second.start)
        if left and right and _run_together(left[0], right[0], language):
            result[index : index + 2] = first._replace(reading=None), second._replace(reading=None)
    return result


def _run_together(left: str, right: str, language: str | None) -> bool:
    """Whether the words of two numbers begin with those of a number that is longer than the first."""
    candidates = [left + right, left + right[0], *map(str, range(100))]  # 19, 30 and 3.1, 40 and French 4, 25
    candidates.append(left[:-1] + right[0])  # French 3,20 and 5
    if left.isdigit():
        total = int(left) + int(right)
        candidates += [str(total), f"{total:,}", left + right[1:]]  # 2, 100 in Japanese is 二 and 百
    first, second = _letters(left, language), _letters(right, language)
    readings = (_letters(candidate, language) for candidate in candidates)
    return any(len(reading) > len(first) and (first + second).startswith(reading) for reading in readings)


@functools.lru_cache(4096)
def _letters(number: str, language: str | None) -> str:
    return "".join(filter(str.isalpha, find_numerals(number, language)[0].reading or "")) or number


def spell_words(text: str, spans: Sequence[tuple[int, int]], language: str | None) -> list[str]:
    """The text of each span, with its numbers spelled out as their place in the whole text requires."""
    characters = list(text)
    owners = {position: number for number, (start, end) in enumerate(spans) for position in range(start, end)}
    for start, end, reading in find_numerals(text, language):
        if reading is None or (grammar := _grammar(language)) is None:
            continue
        # A number such as "$5 million" lies in several spans, and each gets its share of the words.
        starts = [at for at in range(start, end) if at in owners and (at == start or owners[at] != owners.get(at - 1))]
        pieces = [text[first:last].strip() for first, last in zip(starts, [*starts[1:], end], strict=False)]
        characters[start:end] = [""] * (end - start)
        words = reading.split() if grammar.space else list(reading)
        for position, share in zip(starts, _share_out(words, pieces, language), strict=False):
            characters[position] = grammar.space.join(["", *share, ""])
    return ["".join(characters[start:end]) for start, end in spans]


def _share_out(words: list[str], pieces: list[str], language: str | None) -> list[list[str]]:
    """Each piece takes the words that it would begin with alone, and at least one. The last takes the rest."""
    by_digit = len(words) == len(digits_of("".join(pieces)))
    shares = []
    for number, piece in enumerate(pieces[:-1], start=1):
        alone = "".join(numeral.reading or "" for numeral in find_numerals(piece, language)).replace(" ", "")
        count = sum(alone.startswith("".join(words[: end + 1])) for end in range(len(words)))
        count = max(min(len(digits_of(piece)) if by_digit else count, len(words) - (len(pieces) - number)), 1)
        shares.append(words[:count])
        words = words[count:]
    return [*shares, words]
