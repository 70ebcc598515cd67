"""Favouring the words and phrases of a list."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from framework.inference.scorers import Alphabet, fold, letter_count
from framework.text.cleaner import TextCleaner, without_accents
from framework.text.codec import TextCodec
from framework.text.phonology import Phonology
from framework.text.scripts import HAN_KANA
from framework.utils.errors import ClipError, UserError, first_few
from framework.utils.files import read_lines

logger = logging.getLogger(__name__)

MAX_LENGTH = 200
_LIST_EXPONENT = 0.2
# Not the comma of 1,000, and not the spaces of a Chinese word that is written character by character.
_SEPARATOR = re.compile(rf"[;\t，；、|]|(?<!\d),|,(?!\d{{3}})|(?<=[{HAN_KANA}]{{2}})\s+(?=[{HAN_KANA}]{{2}})")
_BULLET = re.compile(r"^\s*([-*•]|\d+[.)])\s+")
_TONE = re.compile(r"(?<=[a-z])\d\b")  # of pinyin, or a phone's stress
_NUMBER = r"[-+]?\d+(\.\d+)?\"?\s*$"
_MARKED_WEIGHT = re.compile(rf"(\D[,;\t:：，|]|\s:)\s*\"?{_NUMBER}")
_LAST_NUMBER = re.compile(rf"\S\s+{_NUMBER}")


def read_hotwords(source: str | os.PathLike[str] | Iterable[str]) -> list[str]:
    """The phrases as written, from a file or from a list of them."""
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, Mapping):
            raise UserError("hotwords take no weights of their own. Give a list, and hotword_weight for all of it.")
        phrases = list(source) if isinstance(source, Iterable) else [source]
        if not all(isinstance(phrase, str) for phrase in phrases):
            raise UserError("hotwords must be a file, or a list of strings")
        return [phrase for phrase in phrases if phrase.strip()]
    path = Path(source)
    if not os.path.exists(path):  # Path.exists raises where a long text was given for the name
        raise UserError(f"there is no file {path}. Hotwords are a file with a phrase on each line, or a Python list.")
    lines = [(number, _BULLET.sub("", line)) for number, line in read_lines(path) if not line.lstrip().startswith("#")]
    # Other programs' lists give each phrase a weight, which would be taken for a number that is said.
    all_end_in_numbers = all(_LAST_NUMBER.search(line) for _, line in lines)
    for number, line in lines:
        if all_end_in_numbers or _MARKED_WEIGHT.search(line):
            raise UserError(
                f"{path}:{number}: '{line.strip()}' seems to end in a weight. Remove it, since --hotword_weight "
                "serves the whole list; or, if the number is said, write it in words."
            )
    if not (phrases := [part.strip() for _, line in lines for part in _SEPARATOR.split(line) if part.strip()]):
        raise UserError(f"{path} holds no hotwords")
    return phrases


def spell_hotwords(written: Sequence[str], codec: TextCodec, alphabet: Alphabet) -> list[str]:
    """The folded phrases that the model can write. The others are named."""
    cleaner = TextCleaner("default", codec.cleaner.code)
    phrases, lost = [], []
    for phrase in written:
        if len(phrase) > MAX_LENGTH:
            raise UserError(f"the hotword '{phrase[:30]}...' is over {MAX_LENGTH} characters; give one phrase a line")
        forms = (fold(form).strip() for form in _forms(phrase, codec, cleaner))
        if spelling := next((form for form in forms if form and alphabet.can_spell(form)), None):
            phrases.append(spelling)
        else:
            lost.append(phrase)
    advice = "Write numbers and symbols as they are said, in the model's script"
    if lost and not phrases:
        raise UserError(f"the model's tokens spell none of the hotwords: {first_few(lost)}. {advice}.")
    if lost:
        logger.warning("left out, since the model's tokens cannot spell them: %s. %s.", first_few(lost), advice)
    return phrases


def _forms(phrase: str, codec: TextCodec, cleaner: TextCleaner) -> list[str]:
    """Ways to write a phrase, the likeliest first."""
    spoken = cleaner(phrase)
    symbols = {letter for letter in phrase if unicodedata.category(letter) in ("Sm", "Sc") or letter in "#@%&"}
    if any(cleaner(phrase.replace(symbol, " ")) == spoken for symbol in symbols):  # "C++" is not the word "c"
        return [phrase] if symbols <= set(codec.surfaces) else []
    forms = [spoken] if codec.cleaner.enabled and "-" not in codec.surfaces else [phrase, spoken]
    if (plain := without_accents(spoken)).isascii():
        forms.append(plain)
    if isinstance(codec.tokenizer, Phonology):
        try:
            forms.insert(0, " ".join(codec.tokenizer.tokenize(phrase)))
        except ClipError:
            return forms
    return forms


def letter_reward(weight: float, phrases: Iterable[str]) -> float:
    """The longer a list, the less likely each of its phrases, and the more of them lie close to whatever is said."""
    return weight / len(set(phrases)) ** _LIST_EXPONENT


def _size(text: str) -> int:
    return letter_count(_TONE.sub("", text))


class Hotwords:
    """Gives ``weight`` for each letter of each whole phrase in a text.

    A phrase that has only begun is paid in advance, so that the search keeps it, and pays back if it goes no further.
    The state is the longest end of the text that begins a phrase.
    """

    start = " "

    def __init__(self, phrases: Iterable[str], weight: float) -> None:
        self.rewards = {f" {phrase} ": weight * _size(phrase) for phrase in phrases}
        self.advances = {"": 0.0, " ": 0.0}
        for phrase in self.rewards:
            paid = 0
            for end in range(2, len(phrase) + 1):
                paid = end if phrase[:end] in self.rewards else paid
                self.advances[phrase[:end]] = weight * _size(phrase[paid:end])

    def step(self, state: str, piece: str) -> tuple[str, float]:
        gain = -self.advances[state]
        for letter in piece:
            if letter == " " and state.endswith(" "):
                continue
            state += letter
            while state not in self.advances:
                start = state.find(" ", 1)
                state = state[start:] if start > 0 else ""
            if letter == " ":
                gain += sum(self.rewards.get(state[at:], 0.0) for at in range(len(state)) if state[at] == " ")
        return state, gain + self.advances[state]

    def finish(self, state: str) -> float:
        state, gain = self.step(state, " ")
        return gain - self.advances[state]
