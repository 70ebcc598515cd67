"""Finding written numbers, and reading each one whole by a language's rules, or not at all.

The tutor page runs the patterns here and Mandarin's, so they keep to what Python and JavaScript read alike.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from framework.text.scripts import LETTER

SMALL_DIGITS = "²³¹⁰⁴-⁹₀-₉¼-¾⅐-⅞"
CURRENCY = "$¢-¥֏৳฿៛₠-\u20c0"
MINUS = "[-−–]"
# Up to 15 digits, with or without commas between the thousands.
INTEGER = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,4}|[1-9]\d{0,14}|0)"
NUMBER = rf"{INTEGER}(?:\.\d+)?"
# Written without separators, and far from round: an amount, or a phone or account number.
LONG_RUN = r"(?!\d*000)[1-9]\d{6,14}(?![\d.])"
CODE = r"0\d+|\d{16,}"

_SIGN = rf"(?<![0-9{LETTER}-])(?:[-–+#]|− ?)|(?<=[0-9][a-z])[-–]|(?<=[0-9][a-z]{{2}})[-–]|(?<=[年月日])—+"
_PREFIX = rf"{_SIGN}|[<>~〜√]|(?<![^ ])[<>] |[≤≥≈±№§{CURRENCY}] ?|(?<![0-9{LETTER}.])\.|(?<![^ ]),"
_SUFFIX = rf" ?[%‰‱°℃℉]|[′″{CURRENCY}]| [{CURRENCY}](?![0-9])|\+(?! ?[0-9])"
_CONNECTOR = r"[-–—−.,:∶/⁄'’·・_+*×÷=^xeE٫٬]|——|--| [-–−:/+*×÷=<>^x~] | (?=000(?![0-9]))"
_AMOUNT = rf"(?:{_PREFIX}){{0,3}}[0-9{SMALL_DIGITS}]+(?:{_SUFFIX}){{0,2}}"
# Digits with all the signs, separators and symbols that bear on their value, or such a symbol alone.
FORM = rf"{_AMOUNT}(?:(?:{_CONNECTOR})?{_AMOUNT})*|[%‰{CURRENCY}]"
_CONTEXT_LENGTH = 32  # no rule looks further back

_FORM = re.compile(f"(?=[^A-Za-z ])(?:{FORM})")  # the look-ahead only saves time
_ANY_FORM = re.compile(rf"[\d{SMALL_DIGITS}%‰٪％＄￠￡￥￦{CURRENCY}]")
_LETTER = re.compile(f"[{LETTER}]")
_ENDING = re.compile(f"['’]?[{LETTER}]")
_PLACEHOLDER = re.compile(r"\{(\d):(\w+)\}")
# One character for another, so that places in the text stay. The full-width comma never separates thousands.
_PLAIN_CHARACTERS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) != "，"} | {
    ord(variant): ord(plain) for variant, plain in zip("\t\u00a0\u2009\u202f\u3000٪￠￡￥￦", "     %¢£¥₩", strict=True)
}


class Numeral(NamedTuple):
    """A written number's place in a text, and its words. It has none where the reading is not sure."""

    start: int
    end: int
    reading: str | None


@dataclass(frozen=True)
class Rule:
    """How one part of a written number is said.

    Args:
        pattern: what it reads, which may reach beyond the digits, to a unit for example.
        reading: a function of the match, or a template in which ``{1:number}`` is group 1 as the grammar's
            speller ``number`` gives it. None, from either, means that the reading is not sure.
        before: a pattern that the preceding text must end with.
        ascending: whether group 1 must be a smaller number than group 2.
    """

    pattern: str
    reading: str | Callable[[re.Match[str]], str | None] | None
    before: str = ""
    ascending: bool = False

    @property
    def whole_pattern(self) -> str:
        """The pattern, made unable to stop between two digits."""
        return rf"(?:{self.pattern})(?!(?<=\d)\d)"


class Grammar:
    """A language's rules, of which the first that fits is taken.

    Args:
        spellers: the functions that templates name. ``number`` spells a plain number.
        space: what stands between the language's words.
        inflects: whether most numbers change with case or gender, so that none is sure within a sentence.
    """

    def __init__(
        self,
        rules: Sequence[Rule],
        spellers: Mapping[str, Callable[[str], str]],
        space: str = " ",
        inflects: bool = False,
    ) -> None:
        self.rules, self.spellers, self.space, self.inflects = rules, spellers, space, inflects
        flags = re.ASCII | (re.IGNORECASE if space else 0)  # among Hanzi, 5G is not 5g
        self._patterns = [re.compile(rule.whole_pattern, flags) for rule in rules]
        self._contexts = [re.compile(rf"(?:{rule.before})\Z", flags) for rule in rules]

    def read_part(self, text: str, position: int, within_word: bool) -> tuple[str | None, int]:
        """The words of the part that starts at ``position``, and where it ends."""
        for rule, pattern, context in zip(self.rules, self._patterns, self._contexts, strict=True):
            if (within_word and not rule.before) or not (match := pattern.match(text, position)):
                continue
            if rule.before and not context.search(text, max(position - _CONTEXT_LENGTH, 0), position):
                continue
            if rule.ascending and float(match[1].replace(",", "")) >= float(match[2].replace(",", "")):
                continue
            return self._words(rule, match), match.end()
        return None, position + 1

    def _words(self, rule: Rule, match: re.Match[str]) -> str | None:
        if isinstance(rule.reading, str):
            return _PLACEHOLDER.sub(lambda field: self.spellers[field[2]](match[int(field[1])]), rule.reading)
        return rule.reading(match) if rule.reading else None


def has_numerals(text: str) -> bool:
    return _ANY_FORM.search(text) is not None


def read_numerals(text: str, grammar: Grammar | None) -> Iterator[Numeral]:
    text = re.sub(r"\d", lambda digit: str(unicodedata.digit(digit[0])), text.translate(_PLAIN_CHARACTERS))
    if grammar and grammar.inflects and _LETTER.search(text):
        grammar = None
    forms = [match.span() for match in _FORM.finditer(text)]
    inside = {position for start, end in forms for position in range(start + 1, end)}
    position = 0
    for start, end in forms:
        if start < position:  # a rule has read on into this form
            continue
        if grammar is None:
            yield Numeral(start, end, None)
            continue
        words, position = grammar.read_part(text, start, within_word=start > 0 and bool(_LETTER.match(text, start - 1)))
        parts = [words]
        while words is not None and position in inside:
            words, position = grammar.read_part(text, position, within_word=False)
            parts.append(words)
        while position in inside:
            position += 1
        is_sure = words is not None and not _ENDING.match(text, position)
        yield Numeral(start, position, grammar.space.join(filter(None, parts)) if is_sure else None)


def any_of(words: Iterable[str]) -> str:
    """A pattern for any of the words, the longest first. They hold no character that is special in a pattern."""
    return "(?:" + "|".join(sorted(words, key=len, reverse=True)) + ")"


def digits_of(text: str) -> str:
    return re.sub(r"\D", "", text)
