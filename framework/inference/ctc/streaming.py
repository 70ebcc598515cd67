"""Running a chunked CTC model on audio that comes piece by piece, with the same result as on the whole."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from framework.data.audio import SoundMeter, stream_audio
from framework.inference.batching import NOT_FINITE, Batcher, Clip, Piece
from framework.inference.ctc.emissions import Emissions, Emitter, emit
from framework.inference.frame_stream import FrameStream, length_of, only_window, streamed_blocks
from framework.inference.vad import Span, SpeechDetector
from framework.utils.errors import ClipError


class EmissionStream(FrameStream):
    def __init__(self, model: Any, batcher: Batcher, with_frames: bool = False) -> None:
        super().__init__(model.acoustic, batcher)
        self.model, self.with_frames = model, with_frames

    def push(self, samples: np.ndarray, is_last: bool = False) -> Emissions:
        """(samples,) at the model's rate, to the frames that they complete."""
        frames = self.encode(samples, is_last)
        if not frames.shape[1]:
            return Emissions(np.zeros((0, len(self.model.codec.vocabulary)), np.float32))
        with self.batcher.running():
            (emissions,) = emit(self.model, frames, length_of(frames), self.with_frames)
        if not np.isfinite(emissions.log_probs).all():
            raise ClipError(NOT_FINITE)
        return emissions


class GreedyStream:
    """Each frame's best token, without repeats and blanks."""

    def __init__(self, model: Any, batcher: Batcher) -> None:
        self.frames = EmissionStream(model, batcher)
        self.blank = model.blank_id
        self.last_label = -1

    def push(self, samples: np.ndarray, is_last: bool) -> list[int]:
        if labels := self.frames.push(samples, is_last).new_labels(self.last_label):
            self.last_label = labels[-1]
        return [label for label in labels if label != self.blank]


class StreamEmitter(Emitter):
    """For a model that streams. Audio longer than a window is not cut up, but run with its history carried along."""

    def cut(self, vad: bool, blocks: Iterator[np.ndarray]) -> Iterator[tuple[int, np.ndarray, list[Span] | None]]:
        """Short clips are still batched. A long one has no piece, and only keeps its place among them."""
        if (samples := only_window(blocks, self.windows.size)) is not None:
            yield from super().cut(vad, iter([samples]))

    def _emissions(self, clip: Clip, pieces: Iterator[Piece], with_frames: bool, vad: bool) -> Iterator[Emissions]:
        if (piece := next(pieces, None)) is not None:
            yield piece.result
            return
        rate, frames = self.batcher.rate, EmissionStream(self.model, self.batcher, with_frames)
        clip.has_sound = any(map(SoundMeter().hears, stream_audio(clip.audio, rate)))  # seldom more than one block
        detector = SpeechDetector(rate) if vad else None

        def pushed() -> Iterator[Emissions]:
            yield from map(frames.push, streamed_blocks(self.batcher, clip, detector))
            yield frames.push(np.zeros(0, np.float32), is_last=True)

        start = 0
        for emissions in filter(len, pushed()):
            end = start + len(emissions) * self.windows.stride
            if not clip.has_sound:
                emissions.silence(self.model.blank_id)
            elif detector:
                self.keep_to_speech(emissions, detector.between(start, end, self.speech_margin))
            start = end
            yield emissions
