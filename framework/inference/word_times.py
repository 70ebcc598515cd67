"""Word times for a decoder that gives each token a moment, and no length. The audio's pauses supply the edges."""

import itertools
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from framework.data.audio import mix_channels
from framework.inference.results import Word
from framework.text.scripts import word_spans

FRAME_SECONDS = 0.02
_SHORTEST_PAUSE = 0.14  # seconds; the silence in a stop consonant is shorter
_HALF_A_TOKEN, _LONGEST_TOKEN = 0.07, 0.6  # seconds
# How long after a word's start the heads look, in seconds: about 0.02 in whisper-base, and 0.15 in tiny and small.
_USUAL_LAG, _LAG_RANGE, _USUAL_LAG_VOTES = 0.1, (-0.1, 0.3), 3
_ONSET_REACH = 0.2  # seconds; a word that seems to start this soon after a pause starts with the sound


def attended_frames(weights: np.ndarray) -> np.ndarray:
    """The (L,) frames, in order and not whole, on which L tokens' (L, T) attention weights centre."""
    frames = []
    for row, (first, last) in zip(weights, _monotonic_path(weights), strict=True):
        sharpened = np.square(row[first : last + 1], dtype=np.float64) + 1e-30
        frames.append(np.average(np.arange(first, last + 1), weights=sharpened))
    return np.array(frames)


def _monotonic_path(weights: np.ndarray) -> list[tuple[int, int]]:
    """Dynamic time warping: each of the (L, T) rows' first and last frame on the path that gathers the most weight.

    Rows have no frame in common, unless there are too few frames.
    """
    step = int(len(weights) <= weights.shape[1])
    totals = np.cumsum(weights, axis=1, dtype=np.float64)
    # The best score before a row that begins at each frame, less the row's own weight up to there.
    openings = weights - totals
    openings[0, 1:] = -np.inf
    for row in range(1, len(weights)):
        best = totals[row - 1] + np.maximum.accumulate(openings[row - 1])
        openings[row] += np.concatenate([[-np.inf], best[:-1]]) if step else best
    path, last = [], weights.shape[1] - 1
    for opening in openings[::-1]:
        first = int(np.argmax(opening[: last + 1]))
        path.append((first, last))
        last = first - step
    return path[::-1]


def find_sounds(samples: np.ndarray, rate: int) -> np.ndarray:
    """(N, 2): the start and end, in seconds, of each stretch between pauses. There is at least one."""
    size = round(FRAME_SECONDS * rate)
    if samples.ndim == 2:
        samples = mix_channels(samples)
    frames = np.pad(samples, (0, -len(samples) % size), "edge").reshape(-1, size)
    levels = 10 * np.log10(frames.var(axis=1) + 1e-12)
    floor, peak = np.percentile(levels, [5, 95])
    loud = np.flatnonzero(levels >= np.clip(floor + 6, peak - 30, peak - 15))
    runs = np.split(loud, np.flatnonzero(np.diff(loud) * FRAME_SECONDS > _SHORTEST_PAUSE + FRAME_SECONDS) + 1)
    return np.array([(run[0], run[-1] + 1) for run in runs]) * FRAME_SECONDS


@dataclass
class WrittenWord:
    text: str
    tokens: range  # those that are said, without its punctuation


def timed_words(texts: Sequence[str], probs: Sequence[float], times: np.ndarray, sounds: np.ndarray) -> list[Word]:
    """The words of tokens, given the text that each completes, its probability and its time. Pauses are left out."""
    if not (written := split_words(texts)):
        return []
    firsts, lasts = (times[[word.tokens[place] for word in written]] for place in (0, -1))
    lag = _lag(firsts, sounds[:, 0])
    firsts, lasts = firsts - lag, lasts - lag
    starts, ends = [], []
    for first, last, previous in zip(firsts, lasts, [-math.inf, *lasts[:-1]], strict=True):
        onset = _nearest(sounds, first + _HALF_A_TOKEN)[0]
        opens_sound = previous < onset - _HALF_A_TOKEN and abs(first - onset) < _ONSET_REACH
        starts.append(max(onset if opens_sound else first, 0.0))
        ends.append(min(_nearest(sounds, last + _HALF_A_TOKEN)[1], last + _LONGEST_TOKEN))
    for place in range(1, len(starts)):
        starts[place] = max(starts[place], starts[place - 1] + FRAME_SECONDS)
    words = []
    for word, start, end, limit in zip(written, starts, ends, [*starts[1:], math.inf], strict=True):
        end = min(max(end, start + 2 * _HALF_A_TOKEN), limit)
        confidence = round(sum(probs[token] for token in word.tokens) / len(word.tokens), 3)
        words.append(Word(word=word.text, start=float(start), end=float(end), confidence=confidence))
    return words


def _lag(word_times: np.ndarray, onsets: np.ndarray) -> float:
    """How late this model's heads are, as the first word after each pause shows."""
    earliest, latest = _LAG_RANGE
    following = np.searchsorted(word_times, onsets + earliest).clip(max=len(word_times) - 1)
    lags = [lag for lag in word_times[following] - onsets if earliest <= lag <= latest]
    return float(np.mean([*lags, *[_USUAL_LAG] * _USUAL_LAG_VOTES]))


def _nearest(sounds: np.ndarray, time: float) -> np.ndarray:
    following = int(np.searchsorted(sounds[:, 0], time))
    sounds = sounds[max(following - 1, 0) : following + 1]
    return sounds[np.argmin(np.maximum(sounds[:, 0] - time, time - sounds[:, 1]))]


def split_words(texts: Sequence[str]) -> list[WrittenWord]:
    """Words, and single Han or kana characters, each with the punctuation that belongs to it."""
    text = "".join(texts)
    # For each character, the token that completes it, and the first that may hold one of its bytes.
    last_tokens = [token for token, part in enumerate(texts) for _ in part]
    first_tokens = [min(before + 1, own) for before, own in itertools.pairwise([-1, *last_tokens])]
    said = []  # each word's first character that is not punctuation, and the end of its last
    for start, end in word_spans(text):
        if letters := [place for place in range(start, end) if text[place].isalnum()]:
            said.append((letters[0], letters[-1] + 1))
    cuts = [word_boundary(text, end, start) for (_, end), (start, _) in itertools.pairwise(said)]
    return [
        WrittenWord(" ".join(text[left:right].split()), range(first_tokens[start], last_tokens[end - 1] + 1))
        for (start, end), left, right in zip(said, [0, *cuts], [*cuts, len(text)], strict=False)
    ]


def word_boundary(text: str, start: int, end: int) -> int:
    """Where the spaces and punctuation between two words are to be parted."""
    if (line_end := text.find("\n", start, end)) >= 0:  # a dash may open the next line
        return line_end
    openers = (place for place in range(start, end) if unicodedata.category(text[place]) in ("Ps", "Pi"))
    if (space := text.rfind(" ", start, end)) < 0:
        return next(openers, end)
    return next((place for place in openers if text[place - 1] == " "), space)
