"""The text normaliser shared by training and scoring."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from framework.text.languages import primary_language
from framework.text.numbers import Numeral, find_numerals, has_numerals, keep_apart
from framework.text.scripts import drop_idle_spaces
from framework.text.vocabulary import UNKNOWN
from framework.utils.errors import UserError, first_few

UNKNOWN_LETTER = "ʔ"  # in scoring, a model's <unk> is one wrong character, not the word "unk"
_JOINERS = "\u200c\u200d"  # part of the spelling in Persian and the Indic scripts
# Full-width and half-width forms, and Latin ligatures. NFKC on everything would split Thai น้ำ.
_COMPATIBILITY_FORMS = re.compile("[\uff00-\uffef\ufb00-\ufb06]+")
_NOT_ALPHANUMERIC = re.compile(r"[^\w ]")
_OUTER_MARK = re.compile(r"['·״](?:(?<![^ '].)|(?![^ '])|(?<=·)(?<![l\d]·))")  # the mark first, which is faster
_SPACE_BESIDE_SIGN = re.compile(r"(?<!\d) | (?!\d)")  # "25 %" is "25%"
_READING = re.compile(r"(?<=\S)\[[^\[\]]*\]")
_PLAIN_SIGNS = str.maketrans("−–—〜⁄∶’", "---~/:'")
_ENGLISH_TITLES = {"mr": "mister", "mrs": "missus", "dr": "doctor"}
# Vietnamese has two conventions for where the tone mark of oa, oe and uy goes: hòa and hoà.
_VIETNAMESE_EARLY_TONE = re.compile(
    "(o(?=.[ae])|u(?=.y))([\u0300\u0301\u0303\u0309\u0323])([aey])(?![\\w\u0300-\u036f])"
)
# For cleaning many texts at once.
_TEXTS_AT_ONCE = 5000
_MOST_KNOWN_WORDS = 500_000  # in a script without spaces, each sentence is a new "word"
_SEPARATOR = "\u01c2"  # a letter without case, which cleaning leaves alone
_NEEDS_CONTEXT = "\0"  # which cleaning never leaves in a word


def without_accents(text: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))


def without_readings(text: str) -> str:
    """Drop the pronunciations that a transcript may give after a word, as in read[R EH1 D]."""
    return _READING.sub("", text)


@functools.cache
def _spoken_form(character: str) -> str:
    """Letters, marks and digits stay; invisible characters go; the rest separates words."""
    category = unicodedata.category(character)
    if character in "'’‘":
        return "'"
    if character in "\u055b\u055c\u055e":  # Armenian stress and question marks stand inside the word
        return ""
    if character in "·׳״":  # so do these, in Catalan and Hebrew
        return character
    if "\ufe00" <= character <= "\ufe0f":  # variation selectors, as after an emoji
        return ""
    if category[0] in "LMN" or character in _JOINERS:
        return character
    return "" if category == "Cf" and character != "\u200b" else " "


class TextCleaner:
    """Lower-cases, drops punctuation and spells out numbers, keeping every script's marks.

    A number with no sure reading stays as it is written, with its signs, separators and symbols.

    Args:
        kind: ``default``, or None to change nothing but Unicode composition and runs of spaces.
        language: turns on the spelling of numbers, and that language's own rules.
        symbols: non-linguistic symbols such as ``[noise]``, which pass through untouched.
        spells_numbers: off for a word out of its sentence, whose numbers have been spelled out there.
    """

    def __init__(
        self,
        kind: str | None = "default",
        language: str | None = None,
        symbols: Sequence[str] = (),
        spells_numbers: bool = True,
    ) -> None:
        if kind not in ("default", "none", None):
            raise UserError(f"unknown cleaner '{kind}'. Choose from: default, none.")
        self.enabled = kind == "default"
        self.code, self.language = language, primary_language(language)
        self.spells_numbers = spells_numbers
        self.symbols = list(symbols)
        alternatives = "|".join(map(re.escape, sorted(symbols, key=len, reverse=True)))
        self._symbol_pattern = re.compile(f"({alternatives or '(?!)'})")

    def __call__(self, text: str, keeps_numbers_apart: bool = False) -> str:
        parts = self.split_at_symbols(unicodedata.normalize("NFC", text))
        if self.enabled:
            parts[::2] = [f" {self._clean(part, keeps_numbers_apart)} " for part in parts[::2]]
        return " ".join("".join(parts).split())

    def for_scoring(self, text: str, against: str = "") -> str:
        """Clean, and leave out the non-linguistic symbols.

        Where the text that it is scored ``against`` has digits too, "20, 5" must not be spelled as 25 would be.
        """
        return self(" ".join(self.split_at_symbols(text)[::2]).replace(UNKNOWN, UNKNOWN_LETTER), has_numerals(against))

    def split_at_symbols(self, text: str) -> list[str]:
        """Plain text at the even positions, non-linguistic symbols at the odd ones."""
        return self._symbol_pattern.split(text)

    def unread_numbers(self, text: str) -> list[str]:
        """The numbers that cleaning leaves as they are written, for want of a language or of a sure reading."""
        if not (self.enabled and has_numerals(text)):
            return []
        parts = map(_fold, self.split_at_symbols(unicodedata.normalize("NFC", text))[::2])
        return [part[start:end] for part in parts for start, end, reading in self._numerals(part) if reading is None]

    def describe_unread(self, numbers: Sequence[str]) -> str:
        """The end of a message about numbers that stay as written, with what the user can do."""
        advice = "Their reading is not sure; write them as words" if self.language else "--language spells them out"
        return f"{first_few(numbers)}. {advice}"

    def join_words(self, words: Iterable[str]) -> str:
        """Cleaned words as one text, with the spaces that the language has."""
        text = " ".join(words)
        if self.language == "ja":
            text = re.sub(r"(?<!\d) | (?![-+.]?\d)", "", text)  # two numbers must not become one
        elif self.language in ("zh", "cmn", "yue"):
            text = drop_idle_spaces(text)
        else:
            return text
        return unicodedata.normalize("NFC", text)  # a mark may have lost the space before it

    def _numerals(self, text: str) -> list[Numeral]:
        return find_numerals(text, self.code if self.spells_numbers else None)

    def _clean(self, text: str, keeps_numbers_apart: bool) -> str:
        text, parts, position = _fold(text), [], 0
        numerals = self._numerals(text)
        for start, end, reading in keep_apart(text, numerals, self.code) if keeps_numbers_apart else numerals:
            parts.append(self._clean_words(text[position:start]))
            if reading is None:
                parts.append(_SPACE_BESIDE_SIGN.sub("", text[start:end].lower().translate(_PLAIN_SIGNS)))
            else:
                parts.append(self._clean_words(reading if self.language == "th" else f" {reading} "))
            position = end
        text = _OUTER_MARK.sub(" ", "".join([*parts, self._clean_words(text[position:])]))
        return unicodedata.normalize("NFC", self.join_words(text.split()))

    def _clean_words(self, text: str) -> str:
        if self.language in ("tr", "az"):
            text = text.replace("I", "ı")
        text = text.replace("İ", "i").lower()
        if self.language == "en":
            text = re.sub(r"\b(mrs?|dr)\b", lambda match: _ENGLISH_TITLES[match[1]], text).replace("&", " and ")
        elif self.language == "vi":
            text = _VIETNAMESE_EARLY_TONE.sub(r"\1\3\2", unicodedata.normalize("NFD", text))
        return _NOT_ALPHANUMERIC.sub(lambda match: _spoken_form(match[0]), text.replace("_", " "))


def _fold(text: str) -> str:
    text = text.replace("，", ", ")  # never a thousands mark, as it could be once it is folded
    return " ".join(_COMPATIBILITY_FORMS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text).split())


def clean_plain_texts(texts: Iterable[str], cleaner: TextCleaner) -> Iterator[tuple[str, str | None]]:
    """Each text with its cleaned form, or with None where it needs the cleaner itself, for a number or a symbol.

    In any other text, a word is cleaned alike wherever it stands. So each is cleaned once, and many in one call,
    which is several times as fast.
    """
    remaining, known = iter(texts), dict[str, str]()
    while batch := list(itertools.islice(remaining, _TEXTS_AT_ONCE)):
        if len(known) > _MOST_KNOWN_WORDS:
            known.clear()
        if cleaner.enabled:
            known |= _cleaned_words(set(" ".join(batch).split()).difference(known), cleaner)
        for text in batch:
            if not cleaner.enabled or (cleaner.symbols and len(cleaner.split_at_symbols(text)) > 1):
                yield text, None
                continue
            cleaned = cleaner.join_words(filter(None, map(known.__getitem__, text.split())))
            yield text, None if _NEEDS_CONTEXT in cleaned else cleaned


def all_for_scoring(texts: Iterable[str], cleaner: TextCleaner) -> Iterator[str]:
    """What ``cleaner.for_scoring`` gives for each text."""
    return (cleaner.for_scoring(text) if plain is None else plain for text, plain in clean_plain_texts(texts, cleaner))


def _cleaned_words(words: set[str], cleaner: TextCleaner) -> dict[str, str]:
    plain = [word for word in words if not (has_numerals(word) or UNKNOWN in word or _SEPARATOR in word)]
    cleaned = TextCleaner(language=cleaner.code)(f" {_SEPARATOR} ".join(plain)).split(_SEPARATOR)
    return dict.fromkeys(words, _NEEDS_CONTEXT) | dict(zip(plain, map(str.strip, cleaned), strict=False))
