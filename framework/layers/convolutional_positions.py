"""wav2vec 2.0's positions: a grouped convolution with a long kernel."""

import math

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.layers.padding import zero_padding


class ConvolutionalPositions(nn.Module):
    """A convolution over time whose weight is stored as a direction and, for each tap, a magnitude."""

    def __init__(self, size: int, kernel: int, groups: int) -> None:
        super().__init__()
        require_positive(position_kernel=kernel, position_groups=groups)
        if size % groups:
            raise ValueError(f"output_size must be a multiple of position_groups, {groups}")
        self.kernel, self.groups = kernel, groups
        self.direction = nn.Parameter(torch.empty(size, size // groups, kernel))
        nn.init.normal_(self.direction, std=2 / math.sqrt(kernel * size))
        self.magnitude = nn.Parameter(self.direction.detach().norm(dim=(0, 1), keepdim=True))
        self.bias = nn.Parameter(torch.zeros(size))

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """(B, T, D), with zeros in the padding, to (B, T, D). One convolution has no need of the lengths."""
        inverse_norm = self.direction.square().sum(dim=(0, 1), keepdim=True).rsqrt()
        weight = self.direction * (self.magnitude * inverse_norm)
        out = nn.functional.conv1d(x.mT, weight, padding=self.kernel // 2, groups=self.groups)
        out = out.mT[:, : x.shape[1]]  # an even kernel gives one frame too many
        return nn.functional.gelu(out + self.bias.to(out.dtype))


class StackedPositions(nn.Module):
    """data2vec's positions: several shorter convolutions, each with a layer norm that has no weights."""

    def __init__(self, size: int, kernel: int, groups: int, depth: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv1d(size, size, kernel, 1, kernel // 2, groups=groups) for _ in range(depth))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, D) to (B, T, D)."""
        for conv in self.convs:
            x = conv(zero_padding(x, lengths).mT).mT[:, : x.shape[1]]
            x = nn.functional.gelu(nn.functional.layer_norm(x, x.shape[2:]))
        return x
