"""Positions for an attention decoder's memory that count tokens, not frames."""

import torch
from torch import Tensor, nn

from framework.layers.padding import zero_padding
from framework.layers.positions import sinusoids_at

_FIRST_BIAS = -2.0  # a token in eight frames


class CountedPositions(nn.Module):
    """Adds to each frame the position that its token has in the text, as a running sum of learnt weights.

    An encoder with relative positions gives a decoder no way to tell the frames' order, and frame numbers leave it
    to work out the speaking rate. The weights are those of continuous integrate-and-fire (arXiv:1905.11235).
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.counter = nn.Linear(size, 1)
        nn.init.constant_(self.counter.bias, _FIRST_BIAS)

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, D) frames to the same with their positions, and each clip's (B,) count of tokens."""
        weights = zero_padding(torch.sigmoid(self.counter(frames)[..., 0].float()), lengths)
        places = weights.cumsum(dim=1) - weights / 2
        return frames + sinusoids_at(places, frames.shape[2]).to(frames.dtype), weights.sum(dim=1)
