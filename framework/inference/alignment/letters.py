"""For a model with no CTC layer, such as Whisper: its timed transcript, as the frames of a model of letters."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from framework.inference.alignment.spelling import WILDCARD, SpelledWord, read_words
from framework.inference.results import Word
from framework.text.cleaner import without_accents
from framework.text.scripts import HAN_KANA

FRAME_SECONDS = 0.01
BLANK, _SPACE = 0, 1
_MISHEARD = 10.0  # the negative log-probability of every other token than the one that was heard
_DISTANCE_COST, _FARTHEST = 0.1, 50  # a frame; so that a letter that was not heard stays with those that were
_LAST_LETTER_SECONDS = 0.04
_BLOCK_FRAMES = 3000


class Letters:
    """Spells a text and a transcript alike, so that what sounds the same mostly looks the same."""

    def __init__(self, language: str | None) -> None:
        self.language = language
        self.ids = {"": BLANK, " ": _SPACE}

    def spell(self, text: str) -> tuple[list[int], list[SpelledWord]]:
        tokens: list[int] = []
        words = read_words(text, self.language)
        for word in words:
            own = [self.ids.setdefault(letter, len(self.ids)) for letter in _letters(word.spoken)]
            tokens += [_SPACE] if tokens else []
            word.first, word.is_known = len(tokens), bool(own)
            tokens += own or [WILDCARD]
            word.end = len(tokens)
        return tokens, words

    def emissions(self, heard: Sequence[Word], duration: float) -> Iterator[np.ndarray]:
        """Blocks of (frames, tokens) log-probabilities, in which each word's letters are spread over its span."""
        tokens, words = self.spell(" ".join(word["word"] for word in heard))
        ends = np.cumsum([len(word["word"]) + 1 for word in heard])
        owners = np.searchsorted(ends, [word.start for word in words], side="right")
        times = np.full(len(tokens), np.nan)
        for owner in np.split(np.arange(len(words)), np.flatnonzero(np.diff(owners)) + 1) if words else ():
            first, end, timed = words[owner[0]].first, words[owner[-1]].end, heard[owners[owner[0]]]
            last = max(timed["end"] - _LAST_LETTER_SECONDS, timed["start"])
            times[first:end] = np.linspace(timed["start"], last, end - first)
        spaces = np.flatnonzero(np.isnan(times))
        times[spaces] = (times[spaces - 1] + times[spaces + 1]) / 2
        # Each token needs a frame of its own, and a blank after it.
        least = 2 * np.arange(len(tokens))
        frames = np.maximum.accumulate(np.rint(times / FRAME_SECONDS).astype(int) - least) + least
        labels = np.full(max(round(duration / FRAME_SECONDS), frames.max(initial=0)) + 1, BLANK, np.int32)
        labels[frames] = np.where(np.equal(tokens, WILDCARD), BLANK, tokens)
        letters = np.concatenate([[-_FARTHEST], np.flatnonzero(labels > _SPACE), [len(labels) + _FARTHEST]])
        for start in range(0, len(labels), _BLOCK_FRAMES):
            places = np.arange(start, min(start + _BLOCK_FRAMES, len(labels)))
            following = np.searchsorted(letters, places)
            distances = np.minimum(letters[following] - places, places - letters[following - 1]).clip(max=_FARTHEST)
            block = np.repeat(-_MISHEARD - _DISTANCE_COST * distances[:, None], len(self.ids), axis=1)
            block[places - start, labels[places]] = 0
            yield block


def _letters(spoken: str) -> str:
    """Han characters become pinyin, so that a homophone matches, and so does the other Chinese script."""
    if re.search(f"[{HAN_KANA}]", spoken):
        from pypinyin import lazy_pinyin  # which takes long to import

        spoken = " ".join(lazy_pinyin(list(spoken)))
    return without_accents(spoken).replace("'", "")
