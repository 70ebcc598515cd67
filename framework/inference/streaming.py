"""Streaming recognition."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import soxr

from framework.data.audio import SoundMeter, load_audio, stream_audio
from framework.data.decoding.arrays import MAX_CHANNELS
from framework.data.decoding.decoder import MAX_RATE, MIN_RATE
from framework.data.decoding.scale import full_scale
from framework.inference.batching import MIN_SECONDS
from framework.inference.recognizer import Recognizer
from framework.utils.errors import UserError

_NOTHING = np.zeros(0, np.float32)
_LONGEST_CHARACTER = 4  # bytes


class PieceReader:
    """Turns the pieces of one recording, as a program has them, into float32 mono samples at the same rate."""

    def __init__(self, sample_rate: int) -> None:
        if not MIN_RATE <= sample_rate <= MAX_RATE:
            raise UserError(f"the sample rate is {sample_rate} Hz; it must be {MIN_RATE} to {MAX_RATE}")
        self.sample_rate = sample_rate
        self._scale = 1.0

    def read(self, piece: Any) -> Iterator[np.ndarray]:
        """A (samples,) or (samples, channels) array of any length, to blocks of (samples,)."""
        if isinstance(piece, np.ndarray) and piece.dtype.kind == "f" and piece.size:
            # A quiet piece does not show that its floats are at the scale of integers, where earlier ones did.
            self._scale = max(self._scale, full_scale([piece]))
            piece = piece / self._scale
        if getattr(piece, "ndim", 1) == 2 and 0 < len(piece) < piece.shape[1] <= MAX_CHANNELS:
            # With fewer samples than channels, the loader would take it for (channels, samples).
            values = load_audio((piece.reshape(-1), self.sample_rate), self.sample_rate)
            piece = values.reshape(len(piece), -1).mean(axis=1)
        if len(piece):
            yield from stream_audio((piece, self.sample_rate), self.sample_rate)


class Stream:
    """One recording, given piece by piece. It ends with greedy ``transcribe``'s text at its latency, without ``vad``.

    Args:
        recognizer: what ``framework.load`` returns, for a model whose encoder streams. ``load`` chooses the latency.
        sample_rate: of the pieces.

    Attributes:
        text: what has been recognised so far. It only ever grows.
        latency: the most seconds of audio from a frame's start until its text comes, less any resampling.
    """

    def __init__(self, recognizer: Recognizer, sample_rate: int) -> None:
        recognizer.require("transcribe")
        self._decoder = recognizer.decoding.open_stream()
        self._reader = PieceReader(sample_rate)
        self._codec = recognizer.codec
        self.sample_rate = sample_rate
        self.text = ""
        self._batcher = recognizer.batcher
        self.latency = recognizer.model.acoustic.latency() / self._batcher.rate
        is_own_rate = sample_rate == self._batcher.rate
        self._resampler = None if is_own_rate else soxr.ResampleStream(sample_rate, self._batcher.rate, num_channels=1)
        self._sound = SoundMeter()
        self._is_heard = self._is_finished = False
        self._spelled = ""
        self._unspelled: list[int] = []  # tokens, such as the first bytes of a character
        self._push(self._batcher.padding)

    def feed(self, piece: Any) -> str:
        """Take the next (samples,) or (samples, channels) array, of any length, and return the text so far."""
        self._refuse_if_finished()
        for block in self._reader.read(piece):
            self._hear(block, is_last=False)
        return self.text

    def finish(self) -> str:
        """End the recording, and return its whole text."""
        self._refuse_if_finished()
        self._is_finished = True
        self._hear(_NOTHING, is_last=True)
        self._push(self._batcher.padding, is_last=True)
        return self.text

    def _refuse_if_finished(self) -> None:
        if self._is_finished:
            raise UserError("this stream is finished. Make a new one for the next recording.")

    def _hear(self, samples: np.ndarray, is_last: bool) -> None:
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(np.ascontiguousarray(samples), last=is_last)
        self._is_heard = self._sound.hears(samples) and self._sound.samples >= MIN_SECONDS * self._batcher.rate
        self._push(samples)

    def _push(self, samples: np.ndarray, is_last: bool = False) -> None:
        tokens = self._unspelled + self._decoder.push(samples, is_last)
        texts = self._codec.texts(tokens)
        spelled = max((place + 1 for place, text in enumerate(texts) if text), default=0)
        self._unspelled = tokens[spelled:][-_LONGEST_CHARACTER:]
        self._spelled += (added := "".join(texts))
        if (added or is_last) and self._is_heard:
            self.text = " ".join(self._spelled.split())
