"""What ``assess`` returns: plain dicts, exactly as its JSON output has them."""

from typing import TypedDict


class UnitResult(TypedDict):
    expected: str
    heard: str | None  # None for an omitted unit
    score: float
    start: float
    end: float
    errors: list[str]
    verdict: str  # good, unsure or wrong
    erhua: bool  # the syllable ends in the suffix r, which `expected` leaves out
    other_word: bool  # so unlike the expected syllable that its errors say nothing about the speaker's sounds


class WordResult(TypedDict):
    word: str
    start: float
    end: float
    score: float | None  # None for a word whose pronunciation is not known
    units: list[UnitResult]
    ratings: dict[str, float]  # on the experts' scale, from a model that has learnt it
    guessed: bool  # no dictionary has its pronunciation


class AddedUnit(TypedDict):
    heard: str
    before_word: int  # an index into the words, or their number at the end of the text
    start: float
    end: float


class Assessment(TypedDict):
    id: str
    status: str  # ok, no_speech or mismatch
    score: float
    text: str
    duration: float
    words: list[WordResult]
    added: list[AddedUnit]
    unknown_words: list[str]
    ratings: dict[str, float]
