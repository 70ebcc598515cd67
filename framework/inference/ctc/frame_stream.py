"""Running a chunked model on audio that comes piece by piece, with the same result as on the whole."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from framework.encoders.sanm_chunk import ChunkState, SANMChunkEncoder
from framework.inference.ctc.token_scores import token_scores
from framework.layers.normalize import GlobalMVN
from framework.layers.transform import LinearProjection
from framework.utils.errors import ClipError


def why_not_streamable(model: Any) -> str | None:
    """Every step must need no more than a fixed stretch of the audio."""
    acoustic = model.acoustic
    if not isinstance(getattr(acoustic, "encoder", None), SANMChunkEncoder):
        return "only the encoder sanm_chunk_opt can"
    if not hasattr(acoustic.frontend, "reach"):
        return "only the front ends kaldi_fbank and log_mel can"
    for part, key in ((acoustic.frontend, "dynamic_range"), (acoustic.normalize, "adaptation_frames")):
        if getattr(part, key, None):
            return f"its {key} needs the whole clip"
    for name in ("normalize", "preencoder", "postencoder"):
        if not isinstance(part := getattr(acoustic, name), GlobalMVN | LinearProjection | None):
            return f"its {name}, {type(part).__name__}, needs the whole clip"
    return None


class FrameStream:
    """Holds only the samples of unfinished frames, the frames of an unfinished chunk, and each layer's history."""

    def __init__(self, model: Any, with_encoding: bool = False) -> None:
        self.model = model
        self.with_encoding = with_encoding
        self.encoder: SANMChunkEncoder = model.acoustic.encoder
        self.hop: int = model.acoustic.frontend.hop_length
        before, self.after = model.acoustic.frontend.reach  # the samples that a frame reads, around its own start
        self.margin = before // self.hop + 1  # frames that are computed again, only for the sake of later ones
        self.samples = np.zeros(0, np.float32)
        self.frames_taken = 0  # of those that ``samples`` gives
        self.features: list[Tensor] = []
        self.state = ChunkState()

    def latency(self) -> int:
        """The most samples from a frame's start until it is scored."""
        return (self.encoder.chunk_size + self.encoder.look_ahead - 1) * self.hop + self.after

    @torch.inference_mode()
    def push(self, samples: np.ndarray, is_last: bool = False) -> np.ndarray:
        """(samples,) at the model's rate, to the (frames, tokens) log-probabilities that they complete."""
        self.samples = np.concatenate([self.samples, samples])
        complete = (len(self.samples) - self.after) // self.hop + 1
        waiting = sum(part.shape[1] for part in self.features) + complete - self.frames_taken
        if not is_last and waiting < self.encoder.chunk_size + self.encoder.look_ahead:
            return np.zeros((0, len(self.model.codec.vocabulary)), np.float32)

        speech = torch.from_numpy(self.samples).to(next(self.model.parameters()).device)
        new, _ = self.model.acoustic.features(speech[None], torch.tensor([len(speech)], device=speech.device))
        features = torch.cat([*self.features, new[:, self.frames_taken : None if is_last else complete]], dim=1)
        self.frames_taken = min(complete, self.margin)
        self.samples = self.samples[(complete - self.frames_taken) * self.hop :].copy()
        frames = self.encoder.advance(features, self.state, is_last)
        self.features = [features[:, frames.shape[1] :].clone()]
        return self._scored(frames)

    def _scored(self, frames: Tensor) -> np.ndarray:
        if (postencoder := self.model.acoustic.postencoder) is not None:
            frames, _ = postencoder(frames, torch.tensor([frames.shape[1]], device=frames.device))
        scores = token_scores(self.model.ctc(frames), self.model.codec.vocabulary)
        if not scores.isfinite().all():
            raise ClipError("the model's output for it is not finite")
        return torch.cat([scores, frames.float()] if self.with_encoding else [scores], dim=2)[0].cpu().numpy()
