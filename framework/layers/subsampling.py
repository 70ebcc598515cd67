"""The input layer of the Conformer and Transformer encoders."""

from typing import Literal

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.layers.padding import zero_padding

InputLayer = Literal["linear", "conv2d2", "conv2d", "conv2d8"]
_TIME_STRIDES = {"linear": (), "conv2d2": (2, 1), "conv2d": (2, 2), "conv2d8": (2, 2, 2)}


class Subsampling(nn.Module):
    """Strided 3 x 3 convolutions, then a projection. T frames become ceil(T / stride), so none is too short."""

    def __init__(self, kind: InputLayer, input_size: int, output_size: int, channels: int) -> None:
        super().__init__()
        require_positive(output_size=output_size, subsampling_channels=channels)
        self.convs = nn.ModuleList()
        planes, bands = 1, input_size
        for stride in _TIME_STRIDES[kind]:
            self.convs.append(nn.Conv2d(planes, channels, 3, (stride, 2), padding=1))
            planes, bands = channels, (bands + 1) // 2
        self.strides = _TIME_STRIDES[kind]
        self.projection = nn.Linear(planes * bands, output_size)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, F) to (B, T', D), with the new lengths."""
        x = x.unsqueeze(-1)  # (B, T, F, C): channels last in memory throughout
        for conv, stride in zip(self.convs, self.strides, strict=True):
            x = torch.relu(conv(zero_padding(x, lengths).permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
            lengths = (lengths + stride - 1) // stride
        return zero_padding(self.projection(x.flatten(2)), lengths), lengths
