"""What pronunciation scoring needs to know about a language."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from framework.text.tokenizers import Tokenizer
from framework.utils.errors import ClipError, first_few


@dataclass(frozen=True)
class Unit:
    """A syllable or phone that the speaker should say."""

    token: str
    also_right: frozenset[str] = frozenset()  # where native speakers differ
    stress: int = 0
    is_erhua: bool = False  # a Mandarin syllable that ends in the suffix r
    in_other_sense: frozenset[str] = frozenset()  # what a homograph has here in a sense that its sentence rules out
    is_guessed: bool = False  # from the spelling, since no dictionary has its word


@dataclass
class TargetWord:
    written: str
    units: list[Unit]  # empty if the word is unknown
    variants: list[list[Unit]] = field(default_factory=list)  # its other pronunciations


def all_units(words: Iterable[TargetWord]) -> list[Unit]:
    return [unit for word in words for unit in word.units]


class Phonology(Tokenizer):
    """Reads text as pronunciation units. Training labels and scoring targets both come from ``read``."""

    # The ways in which a unit can be wrong, besides being omitted, and how much each says about which unit it is.
    aspects: dict[str, float]
    language: str
    units: Literal["phones", "syllables"] = "phones"
    shortest_addition = 1  # fewer added units in a row are not worth a mention

    @abstractmethod
    def read(self, text: str) -> list[TargetWord]: ...

    @abstractmethod
    def inventory(self) -> list[str]:
        """Every unit of the language, whether or not a corpus has it."""

    @abstractmethod
    def parts(self, token: str) -> tuple[str, ...]:
        """A unit's value in each aspect."""

    def family(self, token: str) -> tuple[str, ...]:
        """Like ``parts``, but the same for sounds that learners confuse."""
        return self.parts(token)

    def rhyme(self, token: str) -> str:
        """What units that end alike share."""
        return token

    def guess(self, word: TargetWord) -> TargetWord:
        """An unknown word with a pronunciation that is good enough to score by, though not to train on."""
        return word

    def tokenize(self, text: str) -> list[str]:
        words = self.read(text)
        if unknown := [word.written for word in words if not word.units]:
            raise ClipError(f"no pronunciation is known for {first_few(unknown)}")
        return [unit.token for unit in all_units(words)]

    def surface(self, token: str) -> str:
        return " " + token
