"""The one audio loader: any source becomes float32 samples at the rate asked for."""

import math
import numbers
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import soxr

from framework.data.decoding import BLOCK_SECONDS, open_decoder
from framework.data.utterance import AudioRef
from framework.utils.errors import ClipError, UserError

Audio = str | os.PathLike[str] | bytes | tuple[Any, int] | AudioRef

MIN_RATE, MAX_RATE = 1000, 768_000
MAX_CHANNELS = 64
_CANCELLED = 1e-3  # of a channel's energy, left in the mean
_SEGMENT_SLACK_SECONDS = 0.5  # segment times are often rounded past the end of their recording


def load_audio(audio: Audio, rate: int, mono: bool = True, max_seconds: float = math.inf) -> np.ndarray:
    """Return the whole clip: (samples,), or without ``mono`` (samples, channels)."""
    blocks, samples = [], 0
    for block in stream_audio(audio, rate, mono):
        blocks.append(block)
        if (samples := samples + len(block)) > max_seconds * rate:
            raise ClipError(f"the audio is longer than it should be: over {max_seconds:.1f} s")
    return np.concatenate(blocks)


def stream_audio(audio: Audio, rate: int, mono: bool = True) -> Iterator[np.ndarray]:
    """Yield the clip in blocks, so that memory does not grow with its length."""
    resampler = None
    is_empty, tail = True, np.zeros(0, np.float32)
    for block, source_rate in source_blocks(audio):
        if not MIN_RATE <= source_rate <= MAX_RATE:
            raise ClipError(f"the sample rate is {source_rate} Hz; it must be {MIN_RATE} to {MAX_RATE}")
        if not np.isfinite(block).all():
            raise ClipError("the audio holds NaN or infinite samples")
        if mono:
            block = block[:, 0] if block.shape[1] == 1 else _mixed(block)
        if source_rate != rate:
            resampler = resampler or soxr.ResampleStream(source_rate, rate, 1 if mono else block.shape[1])
            block = resampler.resample_chunk(np.ascontiguousarray(block))
        is_empty &= not len(block)
        tail = block[:0]
        yield block
    if resampler:
        tail = resampler.resample_chunk(tail, last=True)
    if is_empty and not len(tail):
        raise ClipError("the audio has no samples")
    yield tail


def _mixed(block: np.ndarray) -> np.ndarray:
    """The channels' mean, or the first alone where one is wired the wrong way round and cancels it."""
    mean = block.mean(axis=1)
    return block[:, 0] if np.square(mean).sum() < _CANCELLED * np.square(block[:, 0]).sum() else mean


def audio_duration(audio: AudioRef) -> float:
    """Seconds, from the header where the format has one."""
    with open_decoder(audio) as decoder:
        return segment_duration(audio, decoder.frame_count() / decoder.rate)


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


def source_blocks(audio: Audio) -> Iterator[tuple[np.ndarray, int]]:
    """Yield (frames, channels) blocks with their own rate."""
    if isinstance(audio, tuple) and len(audio) == 2 and isinstance(audio[1], numbers.Real):
        samples, rate = _frames_by_channels(audio[0]), int(audio[1])
        step = BLOCK_SECONDS * max(rate, 1)
        for start in range(0, len(samples), step):
            yield _as_float(samples[start : start + step]), rate
        return
    if isinstance(audio, str | os.PathLike):
        audio = AudioRef(os.fspath(audio))
    if not isinstance(audio, AudioRef | bytes):
        raise UserError("audio is a path, bytes or (array, sample_rate); an array needs its sample rate")
    with open_decoder(audio) as decoder:
        start, stop = 0, None
        if isinstance(audio, AudioRef):
            start = round(audio.start * decoder.rate)
            stop = None if audio.end is None else round(audio.end * decoder.rate)
        position = start
        for block in decoder.blocks(start, stop):
            position += len(block)
            yield block, decoder.rate
        if stop is not None and position < stop - _SEGMENT_SLACK_SECONDS * decoder.rate:
            raise ClipError("the segment runs past the end of its recording")


def _frames_by_channels(array: Any) -> np.ndarray:
    samples = np.asarray(array.detach().cpu() if hasattr(array, "detach") else array)
    if samples.ndim == 1:
        samples = samples[:, None]
    if samples.ndim != 2 or min(samples.shape) > MAX_CHANNELS:
        raise UserError(f"expected an array of samples, or of samples and channels; got shape {samples.shape}")
    if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32, np.uint8):
        raise UserError(f"expected float, int16, int32 or uint8 samples, got {samples.dtype}")
    # soundfile puts channels last and torchaudio first.
    return samples.T if 0 < samples.shape[0] < samples.shape[1] else samples


def _as_float(samples: np.ndarray) -> np.ndarray:
    if samples.dtype == np.uint8:
        return (samples.astype(np.float32) - 128) / 128
    scale = 1 if samples.dtype.kind == "f" else -np.iinfo(samples.dtype).min
    return samples.astype(np.float32) / scale
