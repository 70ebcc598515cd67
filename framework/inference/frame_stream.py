"""Running an encoder that streams on audio that comes piece by piece, with the same frames as on the whole."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from framework.inference.batching import NOT_FINITE, Batcher, Clip
from framework.inference.vad import SpeechDetector
from framework.inference.windows import cut_windows
from framework.utils.console import audio_progress
from framework.utils.errors import ClipError, UserError


class FrameStream:
    """Holds only the samples of unfinished frames, the frames of an unfinished chunk, and each layer's history."""

    def __init__(self, acoustic: Any, batcher: Batcher) -> None:
        if reason := acoustic.why_not_streamable():
            raise UserError(f"this model cannot stream: {reason}")
        self.acoustic, self.batcher = acoustic, batcher
        self.encoder = acoustic.encoder
        self.hop: int = acoustic.frontend.hop_length
        before, self.after = acoustic.frontend.reach
        self.margin = before // self.hop + 1  # frames that are computed again, only for the sake of later ones
        self.samples = np.zeros(0, np.float32)
        self.frames_taken = 0  # of those that ``samples`` gives
        self.features: list[Tensor] = []
        self.state = self.encoder.new_state()

    def encode(self, samples: np.ndarray, is_last: bool = False) -> Tensor:
        """(samples,) at the model's rate, to the (1, T, D) frames that they complete."""
        self.samples = np.concatenate([self.samples, samples])
        complete = (len(self.samples) - self.after) // self.hop + 1
        waiting = sum(part.shape[1] for part in self.features) + complete - self.frames_taken
        if not is_last and waiting < (self.encoder.chunk_size + self.encoder.look_ahead) * self.encoder.stride:
            return torch.zeros(1, 0, self.acoustic.output_size(), device=self.batcher.device)

        with self.batcher.running():
            speech = torch.from_numpy(self.samples).to(self.batcher.device)[None]
            new, _ = self.acoustic.features(speech, length_of(speech))
            features = torch.cat([*self.features, new[:, self.frames_taken : None if is_last else complete]], dim=1)
            self.frames_taken = min(complete, self.margin)
            self.samples = self.samples[(complete - self.frames_taken) * self.hop :].copy()
            frames = self.encoder.advance(features, self.state, is_last)
            self.features = [features[:, frames.shape[1] * self.encoder.stride :].clone()]
            if (postencoder := self.acoustic.postencoder) is not None:
                frames, _ = postencoder(frames, length_of(frames))
        if not frames.isfinite().all():
            raise ClipError(NOT_FINITE)
        return frames


def length_of(row: Tensor) -> Tensor:
    """(1, T, ...) to its (1,) length."""
    return torch.tensor([row.shape[1]], device=row.device)


def only_window(blocks: Iterable[np.ndarray], size: int) -> np.ndarray | None:
    """A recording of at most ``size`` samples, which can go in a batch. A longer one is not read to its end."""
    windows = cut_windows(blocks, size, overlap=0)
    first = next(windows)
    return first if next(windows, None) is None else None


def streamed_blocks(batcher: Batcher, clip: Clip, detector: SpeechDetector | None) -> Iterator[np.ndarray]:
    """A clip's samples, with a progress bar. A detector has heard each block, and some way beyond it."""
    blocks = batcher.blocks(clip)
    with audio_progress() as bar:
        count = 0
        for block in detector.listen(blocks) if detector else blocks:
            yield block
            count += len(block)
            bar.update(len(block) / batcher.rate)
    clip.has_speech = detector is None or any(span.is_certain for span in detector.between(0, count))
