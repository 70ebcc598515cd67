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


class WordResult(TypedDict):
    word: str
    start: float
    end: float
    score: float | None  # None for a word whose pronunciation is not known
    units: list[UnitResult]
    ratings: dict[str, float]  # on the experts' scale, from a model that has learnt it


class Assessment(TypedDict):
    id: str
    status: str  # ok, no_speech or mismatch
    score: float
    text: str
    duration: float
    words: list[WordResult]
    unknown_words: list[str]
    ratings: dict[str, float]
