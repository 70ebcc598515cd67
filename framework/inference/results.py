"""What ``transcribe`` and ``align`` return: plain dicts, exactly as their JSON output has them."""

from typing import Literal, TypedDict


class Span(TypedDict):
    start: float
    end: float


class _TimedWord(Span):
    word: str
    confidence: float


class Unit(Span):
    unit: str


class Word(_TimedWord, total=False):
    # From align: False if the word is not said, and then it has no length, or if the model cannot spell it.
    aligned: bool
    phones: list[Unit]  # from align, with a model that has such tokens
    syllables: list[Unit]


def is_unsaid(word: Word) -> bool:
    return not word.get("aligned", True) and word["start"] == word["end"]


class Alternative(TypedDict):
    text: str
    score: float  # what the search maximises, a natural logarithm


class _Transcript(TypedDict):
    id: str
    text: str
    duration: float
    words: list[Word]


class Transcript(_Transcript, total=False):
    language: str | None  # from transcribe: the one that was detected, or else the model's own
    emotion: str | None  # from SenseVoice, as is the event: the main kind of sound
    event: str | None
    skipped: list[Span]  # from align: the speech that the text lacks
    nbest: list[Alternative]  # if asked for; the first is the text above


class _LiveResult(TypedDict):
    type: Literal["partial", "final"]  # each replaces the partial before it
    text: str  # of one utterance
    start: float  # seconds from the beginning of the stream
    end: float


class LiveResult(_LiveResult, total=False):
    words: list[Word]  # in a final result, as is the language
    language: str | None
