"""Running a chunked CTC model on audio that comes piece by piece, with the same result as on the whole."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from framework.data.audio import Audio, SoundMeter, stream_audio
from framework.inference.batching import NOT_FINITE, Batcher, Clip, Piece
from framework.inference.ctc.emissions import Emissions, Emitter, emit
from framework.inference.vad import SpeechDetector
from framework.utils.console import progress
from framework.utils.errors import ClipError


class FrameStream:
    """Holds only the samples of unfinished frames, the frames of an unfinished chunk, and each layer's history."""

    def __init__(self, model: Any, batcher: Batcher, with_frames: bool = False) -> None:
        self.model, self.batcher, self.with_frames = model, batcher, with_frames
        self.encoder = model.acoustic.encoder
        self.hop: int = model.acoustic.frontend.hop_length
        before, self.after = model.acoustic.frontend.reach
        self.margin = before // self.hop + 1  # frames that are computed again, only for the sake of later ones
        self.samples = np.zeros(0, np.float32)
        self.frames_taken = 0  # of those that ``samples`` gives
        self.features: list[Tensor] = []
        self.state = self.encoder.new_state()

    def latency(self) -> int:
        """The most samples from a frame's start until it is scored."""
        return self.model.acoustic.latency()

    def push(self, samples: np.ndarray, is_last: bool = False) -> Emissions:
        """(samples,) at the model's rate, to the frames that they complete."""
        self.samples = np.concatenate([self.samples, samples])
        complete = (len(self.samples) - self.after) // self.hop + 1
        waiting = sum(part.shape[1] for part in self.features) + complete - self.frames_taken
        if not is_last and waiting < (self.encoder.chunk_size + self.encoder.look_ahead) * self.encoder.stride:
            return Emissions(np.zeros((0, len(self.model.codec.vocabulary)), np.float32))

        with self.batcher.running():
            speech = torch.from_numpy(self.samples).to(self.batcher.device)[None]
            new, _ = self.model.acoustic.features(speech, _length_of(speech))
            features = torch.cat([*self.features, new[:, self.frames_taken : None if is_last else complete]], dim=1)
            self.frames_taken = min(complete, self.margin)
            self.samples = self.samples[(complete - self.frames_taken) * self.hop :].copy()
            frames = self.encoder.advance(features, self.state, is_last)
            self.features = [features[:, frames.shape[1] * self.encoder.stride :].clone()]
            if (postencoder := self.model.acoustic.postencoder) is not None:
                frames, _ = postencoder(frames, _length_of(frames))
            (emissions,) = emit(self.model, frames, _length_of(frames), self.with_frames)
        if not np.isfinite(emissions.log_probs).all():
            raise ClipError(NOT_FINITE)
        return emissions


def _length_of(row: Tensor) -> Tensor:
    """(1, T, ...) to its (1,) length."""
    return torch.tensor([row.shape[1]], device=row.device)


class GreedyStream:
    """The text of each frame's best token."""

    def __init__(self, model: Any, batcher: Batcher) -> None:
        self.frames = FrameStream(model, batcher)
        self.latency = self.frames.latency()
        self.surfaces = model.codec.surfaces
        self.last_label = -1

    def push(self, samples: np.ndarray, is_last: bool) -> str:
        labels = self.frames.push(samples, is_last).log_probs.argmax(axis=1)
        tokens = labels[np.diff(labels, prepend=self.last_label) != 0]
        if len(labels):
            self.last_label = labels[-1]
        return "".join(self.surfaces[token] for token in tokens)


class StreamEmitter(Emitter):
    """For a model that streams. Audio longer than a window is not cut up, but run with its history carried along."""

    def __call__(
        self, audios: Iterable[Audio], with_frames: bool = False, vad: bool = False
    ) -> Iterator[tuple[Clip, Iterator[Emissions]]]:
        cut = functools.partial(self._if_short, vad)
        for clip, pieces in self.batcher(audios, cut, functools.partial(self.compute, with_frames)):
            yield clip, self._emissions(clip, pieces, with_frames, vad)

    def _if_short(self, vad: bool, blocks: Iterator[np.ndarray]) -> Iterator[Any]:
        """Short clips are still batched. A long one has no piece, and only keeps its place among them."""
        windows = self.windows.cut(blocks)
        first = next(windows)
        if next(windows, None) is None:
            yield from self.cut_with_speech(iter([first[1]])) if vad else [first]

    def _emissions(self, clip: Clip, pieces: Iterator[Piece], with_frames: bool, vad: bool) -> Iterator[Emissions]:
        if (piece := next(pieces, None)) is not None:
            yield piece.result
            return
        rate, frames = self.batcher.rate, FrameStream(self.model, self.batcher, with_frames)
        clip.has_sound = any(map(SoundMeter().hears, stream_audio(clip.audio, rate)))  # seldom more than one block
        detector = SpeechDetector(rate)
        blocks = detector.listen(self.batcher.blocks(clip)) if vad else self.batcher.blocks(clip)

        def pushed() -> Iterator[Emissions]:
            with progress(None, "Audio done", unit="s", position=1) as bar:
                for block in blocks:
                    yield frames.push(block)
                    bar.update(round(len(block) / rate))
            yield frames.push(np.zeros(0, np.float32), is_last=True)

        start, clip.has_speech = 0, not vad
        for emissions in filter(len, pushed()):
            end = start + len(emissions) * self.windows.stride
            if not clip.has_sound:
                emissions.silence(self.model.blank_id)
            elif vad:
                speech = detector.between(start, end, self.speech_margin)
                clip.has_speech |= any(span.is_certain for span in speech)
                self.keep_to_speech(emissions, speech)
            start = end
            yield emissions
