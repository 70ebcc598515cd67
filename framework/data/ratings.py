"""Experts' scores for a clip: the value of a line in a data directory's ``ratings`` file."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framework.text.phonology import TargetWord
from framework.utils.errors import ClipError

RATINGS_FILE = "ratings"
WORD_RATINGS = ("accuracy", "stress", "total")
SENTENCE_RATINGS = ("accuracy", "fluency", "prosody", "completeness", "total")
PHONE_SCALE, SCALE = 2, 10


class Ratings(NamedTuple):
    """Each from 0 to 1."""

    phones: np.ndarray  # (phones,)
    words: np.ndarray  # (words, 3)
    sentence: np.ndarray  # (5,)


def parse_ratings(line: str, words: Sequence[TargetWord]) -> Ratings:
    """Read ``{"total": 8, ..., "words": [{"total": 10, ..., "phones": [2, 1.8]}, ...]}``."""
    try:
        record = json.loads(line)
        counts = [len(word["phones"]) for word in record["words"]]
        ratings = Ratings(
            np.array([score for word in record["words"] for score in word["phones"]], np.float32) / PHONE_SCALE,
            np.array([[word[name] for name in WORD_RATINGS] for word in record["words"]], np.float32) / SCALE,
            np.array([record[name] for name in SENTENCE_RATINGS], np.float32) / SCALE,
        )
    except (ValueError, TypeError, KeyError) as error:
        raise ClipError(f"its ratings cannot be read: {error!r}") from None
    if not words or counts != [len(word.units) for word in words]:
        raise ClipError("its ratings do not have one score for each phone of each word in its text")
    if not all(((part >= 0) & (part <= 1)).all() for part in ratings):
        raise ClipError(f"its ratings must be from 0 to {PHONE_SCALE} for phones, and 0 to {SCALE} otherwise")
    return ratings


def word_layout(words: Sequence[TargetWord]) -> np.ndarray:
    """(phones, 3): each phone's stress, its place in the word (1 first, 2 last, 3 both), and the word's number."""
    return np.array(
        [
            (unit.stress, (index == 0) + 2 * (index == len(word.units) - 1), number)
            for number, word in enumerate(words)
            for index, unit in enumerate(word.units)
        ]
    )
