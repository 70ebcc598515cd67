"""Where Mandarin syllables begin and end, and where a recording can be cut between them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import soxr

from framework.data.silence import Squeezed, frame_levels
from framework.decoders.greedy import TokenSpan
from framework.decoders.viterbi import forced_align
from framework.pronunciation.assessor import Recording
from framework.text.pinyin import split_syllable

_LOW_BAND_RATE = 2000  # vowels and nasals are loud below 1 kHz, and the other consonants are not
_LEVELS_A_SECOND = 100
_SONORANTS = ("", "m", "n", "l", "r")
_OBSTRUENT_DIP_DB, _PAUSE_DB = 10, 25
# In level frames: how long before its CTC spike a syllable may start, and how long after it a syllable may go on.
_SONORANT_LEAD, _OBSTRUENT_LEAD, _LONGEST_RHYME = 5, 22, 70


class Syllable(NamedTuple):
    token: str
    start: float  # seconds
    end: float
    joins_previous: bool = False  # then no cut between them would sound clean
    probability: float = 1.0  # of its token, by the model that placed it


def segment(tokens: Sequence[str], recording: Recording, stride: int) -> list[Syllable]:
    """Place the tokens in the original audio. ``stride`` is the samples of the model's frame."""
    evidence, inventory = recording.evidence, recording.evidence.inventory
    spikes = forced_align([evidence.log_probs], [inventory.id_of(token) for token in tokens], inventory.blank)
    return around_spikes(spikes, tokens, recording.audio, stride)


def around_spikes(spikes: Sequence[TokenSpan], tokens: Sequence[str], audio: Squeezed, stride: int) -> list[Syllable]:
    """A CTC spike lies near the start of its vowel, and a syllable ends where its voice fades."""
    levels = frame_levels(soxr.resample(audio.samples, audio.rate, _LOW_BAND_RATE), _LOW_BAND_RATE)
    scale = stride / audio.rate * _LEVELS_A_SECOND
    onsets = [min(round(spike.start * scale), len(levels) - 1) for spike in spikes]
    leads = [_SONORANT_LEAD if split_syllable(token)[0] in _SONORANTS else _OBSTRUENT_LEAD for token in tokens]
    syllables, earliest, is_joined = [], 0, False
    for index, (token, spike, onset) in enumerate(zip(tokens, spikes, onsets, strict=True)):
        start = earliest if is_joined else max(earliest, onset - leads[index] - _SONORANT_LEAD)
        is_last = index + 1 == len(tokens)
        following = len(levels) if is_last else onsets[index + 1]
        rhyme = levels[onset : min(following + 1, onset + _LONGEST_RHYME)]
        fall = np.maximum.accumulate(rhyme) - rhyme
        needed = _OBSTRUENT_DIP_DB if not is_last and leads[index + 1] == _OBSTRUENT_LEAD else _PAUSE_DB
        if is_apart := fall.max() >= needed:
            end = onset + int(np.argmax(fall >= min(0.7 * fall.max(), _PAUSE_DB)))
        else:
            end = onset + len(rhyme) if is_last else max(following - _SONORANT_LEAD, (onset + following + 1) // 2)
        span = audio.original_span(start / _LEVELS_A_SECOND, end / _LEVELS_A_SECOND)
        syllables.append(Syllable(token, *span, is_joined, round(float(spike.probability), 2)))
        earliest, is_joined = end, not is_apart
    return syllables


def pieces(syllables: Sequence[Syllable]) -> list[list[Syllable]]:
    """The shortest runs of syllables that can be cut out."""
    runs: list[list[Syllable]] = []
    for syllable in syllables:
        if not (runs and syllable.joins_previous):
            runs.append([])
        runs[-1].append(syllable)
    return runs


def moved(syllables: Sequence[Syllable], seconds: float) -> list[Syllable]:
    return [each._replace(start=round(each.start + seconds, 3), end=round(each.end + seconds, 3)) for each in syllables]
