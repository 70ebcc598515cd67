"""Mean and variance normalisation of features or waveforms."""

from collections.abc import Iterable

import torch
from torch import Tensor

from framework.config.conf import require_positive
from framework.layers.padding import masked_mean, valid_mask, zero_padding
from framework.layers.transform import AbsTransform


class GlobalMVN(AbsTransform):
    """Uses the training set's statistics, which are stored with the weights.

    Args:
        adaptation_frames: also take out the clip's own spectral shape, which is mostly its microphone and its room.
            So many frames of speech take out half of it, so a single word keeps its sounds.
    """

    mean: Tensor
    std: Tensor
    frames_seen: Tensor

    def __init__(self, input_size: int, norm_vars: bool = True, adaptation_frames: int | None = None) -> None:
        super().__init__(input_size)
        if adaptation_frames is not None:
            require_positive(adaptation_frames=adaptation_frames)
        self.adaptation_frames = adaptation_frames
        self.is_frame_wise = not adaptation_frames
        self.norm_vars = norm_vars
        self.register_buffer("mean", torch.zeros(input_size))
        self.register_buffer("std", torch.ones(input_size))
        self.register_buffer("frames_seen", torch.tensor(0))

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        if self.frames_seen:  # loaded with weights that were trained on them
            return
        total, squares = torch.zeros(2, self.input_size, dtype=torch.float64, device=self.mean.device)
        for x, lengths in batches:
            frames = x[valid_mask(lengths, x.shape[1])].double()
            total += frames.sum(dim=0)
            squares += frames.square().sum(dim=0)
            self.frames_seen += len(frames)
        count = self.frames_seen.clamp(min=1)
        self.mean.copy_(total / count)
        std = (squares / count - (total / count).square()).clamp(min=0).sqrt()
        # A band that is empty in training, as above 4 kHz in telephone speech, must not be magnified later.
        self.std.copy_(std.clamp(min=max(float(std.mean()) / 2, 1e-5)))

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = x - self.mean
        if self.adaptation_frames:
            x = zero_padding(x, lengths)
            # Frames that are louder than the average one count as speech, so pauses of any length change nothing.
            weights = zero_padding(torch.sigmoid(4 * (x / self.std).mean(dim=2, keepdim=True)), lengths)
            shape = (weights * x).sum(dim=1, keepdim=True) / (weights.sum(dim=1, keepdim=True) + self.adaptation_frames)
            x = x - (shape - shape.mean(dim=2, keepdim=True))
        return zero_padding(x / self.std if self.norm_vars else x, lengths), lengths


class UtteranceMVN(AbsTransform):
    """Uses each clip's own frames."""

    def __init__(self, input_size: int, norm_vars: bool = True, eps: float = 1e-5) -> None:
        super().__init__(input_size)
        self.norm_vars = norm_vars
        self.eps = eps

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # Summed in float64, a clip comes out the same to the last bit in any batch, and an OutputCache finds it.
        x = zero_padding(x - masked_mean(x.double(), lengths).to(x.dtype), lengths)
        if self.norm_vars:
            x = x * torch.rsqrt(masked_mean((x * x).double(), lengths) + self.eps).to(x.dtype)
        return x, lengths
