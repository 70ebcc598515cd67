"""The one audio loader: any source becomes float32 samples at the rate asked for."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from framework.data.audio_inputs import Audio, as_recording
from framework.data.decoding import open_decoder, recording_duration
from framework.data.decoding.decoder import Block
from framework.data.utterance import AudioRef
from framework.utils.errors import ClipError

CANCELLED = 1e-3  # of a channel's energy, left in the mean
_SEGMENT_SLACK_SECONDS = 0.5  # segment times are often rounded past the end of their recording
_FILTER_SECONDS = 0.02  # how far the resampler looks to each side


def load_audio(audio: Audio, rate: int, mono: bool = True, max_seconds: float = math.inf) -> np.ndarray:
    """Return the whole clip: (samples,), or without ``mono`` (samples, channels)."""
    refusal = f"the audio is longer than it should be: over {max_seconds:.1f} s"
    return join_blocks(stream_audio(audio, rate, mono), max_seconds * rate, refusal)


def join_blocks(blocks: Iterable[np.ndarray], max_samples: float, refusal: str) -> np.ndarray:
    """Concatenate a clip's blocks. Past ``max_samples``, read no further and raise ``refusal`` as a ClipError."""
    kept, samples = [], 0
    for block in blocks:
        kept.append(block)
        if (samples := samples + len(block)) > max_samples:
            raise ClipError(refusal)
    return np.ascontiguousarray(kept[0]) if len(kept) == 1 else np.concatenate(kept)


def stream_audio(audio: Audio, rate: int, mono: bool = True) -> Iterator[np.ndarray]:
    """Yield the clip in blocks, none empty, so that memory does not grow with its length."""
    recording = as_recording(audio)
    start, end = (recording.start, recording.end) if isinstance(recording, AudioRef) else (0.0, None)
    with open_decoder(recording) as decoder:
        first, last = start, math.inf if end is None else end
        if decoder.rate != rate:
            # A segment is a slice of the whole if it is resampled from a time at which both rates have a sample.
            common = math.gcd(decoder.rate, rate)
            first, last = max(math.floor((start - _FILTER_SECONDS) * common) / common, 0), last + _FILTER_SECONDS
        position, begin, stop = round(first * rate), round(start * rate), None if end is None else round(end * rate)
        for samples in at_one_rate(decoder.blocks(first, last), rate, mono):
            wanted = samples[max(begin - position, 0) : None if stop is None else max(stop - position, 0)]
            position += len(samples)
            if len(wanted):
                yield wanted
    if stop is not None and position < stop - _SEGMENT_SLACK_SECONDS * rate:
        raise ClipError("the segment runs past the end of its recording")
    if position <= begin or stop == begin:
        raise ClipError("the audio has no samples")


def at_one_rate(blocks: Iterable[Block], rate: int, mono: bool = True) -> Iterator[np.ndarray]:
    """A decoder's blocks as (samples,), or without ``mono`` (samples, channels). Some may be empty."""
    return _resampled(_with_channels(blocks, mono), rate)


def _with_channels(blocks: Iterable[Block], mono: bool) -> Iterator[Block]:
    """Give every block one dimension, or as many channels as the first has."""
    channels = None
    for samples, rate in blocks:
        if not np.isfinite(samples).all():
            raise ClipError("the audio holds NaN or infinite samples")
        channels = channels or samples.shape[1]
        if mono:
            samples = mix_channels(samples)
        elif samples.shape[1] != channels:
            samples = np.repeat(mix_channels(samples)[:, None], channels, axis=1)
        yield Block(samples, rate)


def mix_channels(samples: np.ndarray) -> np.ndarray:
    """The channels' mean, or the first alone where one is wired the wrong way round and cancels it."""
    first, *others = samples.T
    if not others:
        return first
    mean = first + others[0]  # many times as fast as a mean along the short axis
    for channel in others[1:]:
        mean += channel
    mean /= samples.shape[1]
    return first if _energy(mean) < CANCELLED * _energy(first) else mean


def _energy(samples: np.ndarray) -> float:
    return np.einsum("i,i", samples, samples)


def _resampled(blocks: Iterable[Block], rate: int) -> Iterator[np.ndarray]:
    for source_rate, run in itertools.groupby(blocks, key=lambda block: block.rate):
        if source_rate == rate:
            yield from (block.samples for block in run)
            continue
        resampler = None
        for samples, _ in run:
            resampler = resampler or soxr.ResampleStream(source_rate, rate, math.prod(samples.shape[1:]))
            yield resampler.resample_chunk(np.ascontiguousarray(samples))
        assert resampler
        yield resampler.resample_chunk(np.ascontiguousarray(samples[:0]), last=True)


def audio_rate(audio: AudioRef) -> int:
    """The recording's own sample rate, or if that changes, its first."""
    with open_decoder(audio) as decoder:
        return decoder.rate


def audio_duration(audio: AudioRef, most: float = math.inf) -> float:
    """The seconds that loading gives, found without decoding more than the file's format requires.

    A recording of over ``most`` seconds may get any figure over that.
    """
    return segment_duration(audio, recording_duration(audio, most))


def segment_duration(audio: AudioRef, recording_seconds: float) -> float:
    if recording_seconds == 0:
        raise ClipError("the audio has no samples")
    end = recording_seconds if audio.end is None else audio.end
    if audio.start >= recording_seconds or end > recording_seconds + _SEGMENT_SLACK_SECONDS:
        raise ClipError(f"the segment runs past the end of its recording, at {recording_seconds:.2f} s")
    return min(end, recording_seconds) - audio.start


def is_silent(samples: np.ndarray) -> bool:
    """True for digital silence: less movement than a third of one 16-bit step."""
    return bool(np.ptp(samples, axis=0).max() < 1e-5)


class SoundMeter:
    """``is_silent`` for a recording that comes in blocks."""

    def __init__(self) -> None:
        self.samples = 0
        self.extremes = np.zeros(0, np.float32)

    def hears(self, samples: np.ndarray) -> bool:
        """Take the next samples, and say whether the recording has been more than digital silence so far."""
        self.samples += len(samples)
        if len(seen := np.concatenate([self.extremes, samples])):
            self.extremes = np.array([seen.min(), seen.max()])
        return self.samples > 0 and not is_silent(self.extremes)
