"""What ``transcribe`` and ``align`` return: plain dicts, exactly as their JSON output has them."""

from typing import TypedDict


class _TimedWord(TypedDict):
    word: str
    start: float
    end: float
    confidence: float


class Word(_TimedWord, total=False):
    aligned: bool  # from align: False if the model cannot spell the word, whose times are then approximate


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
    nbest: list[Alternative]  # if asked for; the first is the text above
