"""Continuous integrate-and-fire (CIF, arXiv:1905.11235): each whole unit of the frames' weights is a token."""

import torch
from torch import Tensor, nn

from framework.encoders.rnn import run_directions
from framework.layers.convolution import convolve_frames
from framework.layers.dropout import Dropout
from framework.layers.padding import zero_padding

_LEAST_TOTAL = 1e-8


class CIFPredictor(nn.Module):
    """Each frame's share of a token, from a convolution over its neighbours.

    Args:
        context: the frames that the convolution reads before and after its own.
        is_depthwise: a depthwise convolution with a residual connection, and not a dense one.
    """

    def __init__(self, size: int, context: tuple[int, int], is_depthwise: bool, dropout_rate: float) -> None:
        super().__init__()
        if min(context) < 0:
            raise ValueError("predictor_context cannot be negative")
        self.context, self.is_depthwise = context, is_depthwise
        self.conv = nn.Conv1d(size, size, sum(context) + 1, groups=size if is_depthwise else 1)
        self.dropout = Dropout(dropout_rate)
        self.output = nn.Linear(size, 1)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, D) to (B, T) weights below 1. Both have zeros in the padding."""
        x = convolve_frames(nn.functional.pad(frames, (0, 0, *self.context)), self.conv)
        if self.is_depthwise:
            x = self.dropout(x + frames)
        return zero_padding(self.output(x.relu())[:, :, 0].sigmoid(), lengths)


class TimestampPredictor(nn.Module):
    """A second set of weights at a higher frame rate, which only times the tokens (arXiv:2301.12343).

    Args:
        scale, floor: a weight is a sigmoid times ``scale``, less ``floor``, and never negative.
    """

    def __init__(self, size: int, upsampling: int, scale: float, floor: float) -> None:
        super().__init__()
        if not (upsampling > 0 and 0 <= floor < scale):
            raise ValueError("timestamp_upsampling cannot be negative, and timestamp_floor lies below timestamp_scale")
        self.upsampling, self.scale, self.floor = upsampling, scale, floor
        self.upsample = nn.ConvTranspose1d(size, size, upsampling, upsampling)
        self.directions = nn.ModuleList(nn.LSTM(size, size, batch_first=True) for _ in range(2))
        self.output = nn.Linear(2 * size, 1)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, D) to (B, T * upsampling) weights, with zeros in the padding."""
        lengths = lengths * self.upsampling
        x = run_directions(self.directions, self.upsample(frames.mT).mT, lengths)
        return zero_padding((self.output(x)[:, :, 0].sigmoid() * self.scale - self.floor).relu(), lengths)


def scaled_to(weights: Tensor, counts: Tensor) -> Tensor:
    """(B, T) weights, each row scaled to add up to its count of tokens."""
    return weights * (counts / weights.sum(dim=1).clamp(min=_LEAST_TOTAL))[:, None]


def integrate(frames: Tensor, weights: Tensor, tokens: int) -> Tensor:
    """(B, T, D) frames and their (B, T) weights to (B, tokens, D).

    Token n is the weighted sum of the frames over which the running total rises from n to n + 1. Written as one
    product, that needs no loop over the frames, and rounding cannot keep a last token from firing.
    """
    totals = nn.functional.pad(weights.cumsum(dim=1), (1, 0))
    filled = (totals[:, None, :] - torch.arange(tokens, device=weights.device)[:, None]).clamp(0, 1)
    return filled.diff(dim=2) @ frames
