"""Streaming recognition, and long files by the same route."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import soxr

from framework.data.audio import Audio, is_silent, load_audio, stream_audio
from framework.data.decoding.arrays import MAX_CHANNELS
from framework.data.decoding.decoder import MAX_RATE, MIN_RATE
from framework.data.decoding.scale import full_scale
from framework.inference.ctc.emissions import MIN_SECONDS, ClipEmissions, Emitter
from framework.inference.ctc.frame_stream import FrameStream, why_not_streamable
from framework.inference.ctc.token_scores import NEVER
from framework.utils.console import progress
from framework.utils.errors import UserError

_NOTHING = np.zeros(0, np.float32)


class Stream:
    """One recording, given piece by piece. The final text is what greedy ``transcribe`` gives for the whole.

    Args:
        recognizer: what ``framework.load`` returns, for a model with the encoder ``sanm_chunk_opt``.
        sample_rate: of the pieces.

    Attributes:
        text: what has been recognised so far. It only ever grows.
        latency: the most seconds of audio from a frame's start until its text comes, less any resampling.
    """

    def __init__(self, recognizer: Any, sample_rate: int) -> None:
        if reason := why_not_streamable(recognizer.model):
            raise UserError(f"this model cannot stream: {reason}")
        if not MIN_RATE <= sample_rate <= MAX_RATE:
            raise UserError(f"the sample rate is {sample_rate} Hz; it must be {MIN_RATE} to {MAX_RATE}")
        self.sample_rate = sample_rate
        self.text = ""
        self._emitter: Emitter = recognizer.emitter
        self._codec = recognizer.codec
        self._frames = FrameStream(recognizer.model)
        self.latency = self._frames.latency() / self._emitter.rate
        is_own_rate = sample_rate == self._emitter.rate
        self._resampler = None if is_own_rate else soxr.ResampleStream(sample_rate, self._emitter.rate, num_channels=1)
        self._sound = _SoundMeter()
        self._is_heard = self._is_finished = False
        self._scale = 1.0
        self._last_label = -1
        self._spelled = ""
        self._push(self._emitter.padding)

    def feed(self, piece: Any) -> str:
        """Take the next (samples,) or (samples, channels) array, of any length, and return the text so far."""
        self._refuse_if_finished()
        if isinstance(piece, np.ndarray) and piece.dtype.kind == "f" and piece.size:
            # A quiet piece does not show that its floats are at the scale of integers, where earlier ones did.
            self._scale = max(self._scale, full_scale([piece]))
            piece = piece / self._scale
        if getattr(piece, "ndim", 1) == 2 and 0 < len(piece) < piece.shape[1] <= MAX_CHANNELS:
            # With fewer samples than channels, the loader would take it for (channels, samples).
            values = load_audio((piece.reshape(-1), self.sample_rate), self.sample_rate)
            piece = values.reshape(len(piece), -1).mean(axis=1)
        if len(piece):
            for block in stream_audio((piece, self.sample_rate), self.sample_rate):
                self._hear(block, is_last=False)
        return self.text

    def finish(self) -> str:
        """End the recording, and return its whole text."""
        self._refuse_if_finished()
        self._is_finished = True
        self._hear(_NOTHING, is_last=True)
        self._push(self._emitter.padding, is_last=True)
        return self.text

    def _refuse_if_finished(self) -> None:
        if self._is_finished:
            raise UserError("this stream is finished. Make a new one for the next recording.")

    def _hear(self, samples: np.ndarray, is_last: bool) -> None:
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(np.ascontiguousarray(samples), last=is_last)
        self._is_heard = self._sound.hears(samples) and self._sound.samples >= MIN_SECONDS * self._emitter.rate
        self._push(samples)

    def _push(self, samples: np.ndarray, is_last: bool = False) -> None:
        labels = self._frames.push(samples, is_last).argmax(axis=1)
        if len(labels):
            tokens = labels[np.diff(labels, prepend=self._last_label) != 0]
            self._last_label = labels[-1]
            self._spelled += "".join(self._codec.surfaces[token] for token in tokens)
        if (len(labels) or is_last) and self._is_heard:
            self.text = " ".join(self._spelled.split())


class StreamEmitter(Emitter):
    """For a model that streams. Audio longer than a window is not cut up, but run with its history carried along."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._long_audio: WeakKeyDictionary[ClipEmissions, Audio] = WeakKeyDictionary()

    def __call__(self, audios: Iterable[Audio], with_encoding: bool = False) -> Iterator[ClipEmissions]:
        for clip in super().__call__(audios, with_encoding):
            if clip in self._long_audio:
                clip.blocks = self._streamed(self._long_audio.pop(clip), clip, with_encoding)
            yield clip

    def _read(self, audio: Audio) -> Iterator[Any]:
        """Short clips are still batched. A long one only keeps its place among them."""
        first, *more = itertools.islice(super()._read(audio), 2)
        if more and isinstance(first.content, np.ndarray):
            self._long_audio[first.clip] = audio
            first.content = first.content[: self.stride]
        yield first

    def _streamed(self, audio: Audio, clip: ClipEmissions, with_encoding: bool) -> Iterator[np.ndarray]:
        frames, sound, vocabulary = FrameStream(self.model, with_encoding), _SoundMeter(), self.model.codec.vocabulary
        clip.has_sound = any(map(sound.hears, stream_audio(audio, self.rate)))  # seldom more than the first block

        def pushed() -> Iterator[np.ndarray]:
            yield frames.push(self.padding)
            samples = 0
            with progress(None, "Audio done", unit="s", position=1) as bar:
                for block in stream_audio(audio, self.rate):
                    samples += len(block)
                    yield frames.push(block)
                    bar.update(samples // self.rate - bar.n)
            clip.duration = samples / self.rate
            yield frames.push(self.padding, is_last=True)

        for scores in filter(len, pushed()):
            if not clip.has_sound:
                scores[:, : len(vocabulary)] = NEVER
                scores[:, vocabulary.blank_id] = 0
            yield scores


class _SoundMeter:
    def __init__(self) -> None:
        self.samples = 0
        self.extremes = _NOTHING

    def hears(self, samples: np.ndarray) -> bool:
        """Take the next samples, and say whether the recording has been more than digital silence so far."""
        self.samples += len(samples)
        if len(seen := np.concatenate([self.extremes, samples])):
            self.extremes = np.array([seen.min(), seen.max()])
        return self.samples > 0 and not is_silent(self.extremes)
