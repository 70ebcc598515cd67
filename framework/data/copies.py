"""Finding clips that are the same sound, under any name and in any format, rate or volume.

Copies have nearly the same length. Among such clips, the fine shape of the mean spectrum picks the few likeliest, and
those are then compared with each other sample by sample.
"""

from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from framework.data.audio import is_silent, load_audio
from framework.data.utterance import AudioRef, Member
from framework.utils.console import progress
from framework.utils.errors import ClipError
from framework.utils.outputs import file_identity

LENGTH_SLACK = 0.2  # seconds that an encoder may add
_RATE, _WINDOW, _HOP = 8000, 512, 128
_LOW_HZ, _HIGH_HZ = 100, 3400  # what every codec keeps
_BAND = slice(_LOW_HZ * _WINDOW // _RATE, _HIGH_HZ * _WINDOW // _RATE)
_SIGNATURE_SECONDS, _COMPARED_SECONDS = 5, 60
_CANDIDATES = 3
_MIN_SIGNATURE_MATCH = 0.7
# Copies at 16 kbit/s and up reach 0.5. Two takes of one short word, by chance, about 0.3.
_MIN_PHASE_MATCH, _CHANCE_FRAMES = 0.4, 2
_MIN_FRAME_MATCH = 0.7
_AUDIBLE, _LOUD = 0.001, 0.05  # of the loudest frame's energy
_TAPER = np.hanning(_WINDOW).astype(np.float32)
_THREADS, _CHUNK = 4, 256


class Groups:
    """Disjoint sets of the numbers below ``size``."""

    def __init__(self, size: int) -> None:
        self._parents = list(range(size))

    def find(self, number: int) -> int:
        while (parent := self._parents[number]) != number:
            self._parents[number] = self._parents[parent]
            number = parent
        return number

    def join(self, first: int, second: int) -> None:
        self._parents[self.find(first)] = self.find(second)


def recording_of(location: str, member: Member | None) -> Hashable:
    """What is the same for all spans of a recording, by whichever path or link it is reached."""
    return file_identity(location) or location, member and member.offset


def is_overlapping(start: float, seconds: float, other_start: float, other_seconds: float) -> bool:
    """Whether two spans of a recording share more than the margins by which neighbours often do."""
    shared = min(start + seconds, other_start + other_seconds) - max(start, other_start)
    return shared > min(seconds, other_seconds) / 3


def find_copies(clips: Sequence[AudioRef], seconds: Sequence[float]) -> Groups:
    """Group the clips that are the same sound. One that is silent or cannot be read stays alone."""
    order = np.argsort(seconds, kind="stable")
    is_close = np.diff(np.asarray(seconds)[order]) <= LENGTH_SLACK
    order = order[np.r_[is_close, False] | np.r_[False, is_close]] if len(order) else order
    lengths = np.asarray(seconds)[order]
    signatures = np.zeros((len(order), _BAND.stop - _BAND.start - 1), np.float32)
    groups = Groups(len(clips))
    with ThreadPoolExecutor(_THREADS) as pool, progress(None, "Looking for copies", total=len(order)) as bar:
        for start in range(0, len(order), _CHUNK):
            chunk = order[start : start + _CHUNK]
            stop = start + len(chunk)
            signatures[start:stop] = list(pool.map(lambda number: _signature(clips[number], seconds[number]), chunk))
            for later, earlier in _candidates(signatures[:stop], lengths, start):
                first, second = order[earlier], order[later]
                if groups.find(first) != groups.find(second) and _is_copy(
                    clips[first], clips[second], lengths[earlier]
                ):
                    groups.join(first, second)
            bar.update(len(chunk))
    return groups


def _candidates(signatures: np.ndarray, lengths: np.ndarray, start: int) -> Iterator[tuple[int, int]]:
    """For each clip from ``start`` on, the likeliest among those before it. The clips are sorted by length."""
    firsts = np.searchsorted(lengths, lengths[start : len(signatures)] - LENGTH_SLACK)
    matches = signatures[start:] @ signatures[firsts[0] :].T
    for later, (first, row) in enumerate(zip(firsts, matches, strict=True), start):
        row = row[first - firsts[0] : later - firsts[0]]
        likely = np.flatnonzero(row > _MIN_SIGNATURE_MATCH)
        for position in likely[np.argsort(-row[likely], kind="stable")[:_CANDIDATES]]:
            yield later, first + position


def _opening(audio: AudioRef, seconds: float) -> np.ndarray | None:
    try:
        samples = load_audio(replace(audio, end=audio.start + seconds), _RATE)
    except ClipError:
        return None
    return None if len(samples) < _WINDOW or is_silent(samples) else samples


def _spectrogram(samples: np.ndarray) -> np.ndarray:
    """Complex, (frames, bins)."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, _WINDOW // 2), _WINDOW)[::_HOP]
    return np.fft.rfft(frames * _TAPER)[:, _BAND]


def _signature(audio: AudioRef, seconds: float) -> np.ndarray:
    """A unit vector that neither a delay nor a change of volume or timbre moves much."""
    samples = _opening(audio, min(seconds, _SIGNATURE_SECONDS))
    if samples is None and seconds > _SIGNATURE_SECONDS:  # it may open with silence
        samples = _opening(audio, min(seconds, _COMPARED_SECONDS))
    if samples is None:
        return np.zeros(_BAND.stop - _BAND.start - 1)
    power = _power(_spectrogram(samples)).mean(axis=0)
    slopes = np.diff(np.log(power + 1e-6 * power.max() + 1e-20))
    return slopes / (np.linalg.norm(slopes) + 1e-20)


def _is_copy(first_audio: AudioRef, second_audio: AudioRef, seconds: float) -> bool:
    first, second = (_opening(audio, min(seconds, _COMPARED_SECONDS)) for audio in (first_audio, second_audio))
    if first is None or second is None:
        return False
    delay = _delay(first, second)
    first, second = first[max(delay, 0) :], second[max(-delay, 0) :]
    ours, theirs = (_spectrogram(samples[: min(len(first), len(second))]) for samples in (first, second))
    our_energy, their_energy = (_power(frames).sum(axis=1) + 1e-20 for frames in (ours, theirs))
    level = np.maximum(our_energy / our_energy.max(), their_energy / their_energy.max())
    cross = ours * theirs.conj()
    # Two takes of the same words differ in phase. Every frequency counts alike, so the faint background does too.
    phase_match = np.abs(_phases(cross[level > _AUDIBLE]).mean()) - _CHANCE_FRAMES / np.sum(level > _AUDIBLE)
    # Clips that were put together from the same pieces, or mixed with the same noise, differ somewhere loud.
    frame_match = (np.abs(cross).sum(axis=1) / np.sqrt(our_energy) / np.sqrt(their_energy))[level > _LOUD].min()
    return bool(phase_match > _MIN_PHASE_MATCH and frame_match > _MIN_FRAME_MATCH)


def _delay(first: np.ndarray, second: np.ndarray) -> int:
    """By how many samples the first clip lags, by cross-correlation with the phase transform (GCC-PHAT)."""
    most = int(LENGTH_SLACK * _RATE)
    size = 1 << (max(len(first), len(second)) + most).bit_length()
    cross = np.fft.rfft(first, size) * np.fft.rfft(second, size).conj()
    delays = np.arange(-min(most, len(second) // 2), min(most, len(first) // 2) + 1)
    return int(delays[np.abs(np.fft.irfft(_phases(cross))[delays]).argmax()])


def _power(spectrum: np.ndarray) -> np.ndarray:
    return np.square(spectrum.real) + np.square(spectrum.imag)


def _phases(spectrum: np.ndarray) -> np.ndarray:
    return spectrum / (np.abs(spectrum) + 1e-20)
