"""The text normaliser shared by training and scoring."""

import functools
import re
import unicodedata
from collections.abc import Sequence

from framework.text.numbers import spell_numbers
from framework.text.scripts import drop_idle_spaces
from framework.text.vocabulary import UNKNOWN
from framework.utils.errors import UserError

_JOINERS = "\u200c\u200d"  # part of the spelling in Persian and the Indic scripts
# Full-width and half-width forms, and Latin ligatures. NFKC on everything would split Thai น้ำ.
_COMPATIBILITY_FORMS = re.compile("[\uff00-\uffef\ufb00-\ufb06]+")
_OUTER_MARK = re.compile(r"(?<![^ '])['·״]|['·״](?![^ '])|(?<!l)·")
_ENGLISH_TITLES = {"mr": "mister", "mrs": "missus", "dr": "doctor"}
# Vietnamese has two conventions for where the tone mark of oa, oe and uy goes: hòa and hoà.
_VIETNAMESE_EARLY_TONE = re.compile(
    "(o(?=.[ae])|u(?=.y))([\u0300\u0301\u0303\u0309\u0323])([aey])(?![\\w\u0300-\u036f])"
)


def primary_language(code: str | None) -> str | None:
    """``zh`` for ``zh-CN`` or ``ZH_cn``."""
    if code is None:
        return None
    if not re.fullmatch(r"[A-Za-z]{2,3}([-_]\w+)*", code):
        raise UserError(f"--language takes a code such as en, es or zh-CN, got '{code}'")
    return re.split("[-_]", code)[0].lower()


def without_accents(text: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFD", text) if not unicodedata.combining(letter))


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

    Args:
        kind: ``default``, or None to change nothing but Unicode composition and runs of spaces.
        language: turns on the spelling of numbers, and that language's own rules.
        symbols: non-linguistic symbols such as ``[noise]``, which pass through untouched.
    """

    def __init__(self, kind: str | None = "default", language: str | None = None, symbols: Sequence[str] = ()) -> None:
        if kind not in ("default", "none", None):
            raise UserError(f"unknown cleaner '{kind}'. Choose from: default, none.")
        self.enabled = kind == "default"
        self.language = primary_language(language)
        self.symbols = list(symbols)
        alternatives = "|".join(map(re.escape, sorted(symbols, key=len, reverse=True)))
        self._symbol_pattern = re.compile(f"({alternatives or '(?!)'})")

    def __call__(self, text: str) -> str:
        parts = self.split_at_symbols(unicodedata.normalize("NFC", text))
        if self.enabled:
            parts[::2] = [f" {self._clean(part)} " for part in parts[::2]]
        return " ".join("".join(parts).split())

    def for_scoring(self, text: str) -> str:
        """Clean, and leave out the non-linguistic symbols."""
        # A model's <unk> is one wrong character, not the word "unk".
        return self(" ".join(self.split_at_symbols(text)[::2]).replace(UNKNOWN, "ʔ"))

    def split_at_symbols(self, text: str) -> list[str]:
        """Plain text at the even positions, non-linguistic symbols at the odd ones."""
        return self._symbol_pattern.split(text)

    def _clean(self, text: str) -> str:
        text = text.replace("，", " ")  # never a thousands mark, as it could be once it is folded
        text = _COMPATIBILITY_FORMS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
        if self.language in ("tr", "az"):
            text = text.replace("I", "ı")
        text = text.replace("İ", "i").lower()
        if self.language:
            text = spell_numbers(text, self.language).lower()
        if self.language == "en":
            text = re.sub(r"\b(mrs?|dr)\b", lambda match: _ENGLISH_TITLES[match[1]], text).replace("&", " and ")
        elif self.language == "vi":
            text = _VIETNAMESE_EARLY_TONE.sub(r"\1\3\2", unicodedata.normalize("NFD", text))
        text = " ".join(_OUTER_MARK.sub(" ", "".join(map(_spoken_form, text))).split())
        if self.language == "ja":
            text = text.replace(" ", "")
        elif self.language in ("zh", "cmn", "yue"):
            text = drop_idle_spaces(text)
        return unicodedata.normalize("NFC", text)
