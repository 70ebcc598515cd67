"""The input layer of the Conformer and Transformer encoders."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.layers.padding import zero_padding

InputLayer = Literal["linear", "conv2d2", "conv2d", "conv2d6", "conv2d8"]
# Each convolution's kernel size and stride over time.
_SHAPES = {
    "linear": (),
    "conv2d2": ((3, 2), (3, 1)),
    "conv2d": ((3, 2), (3, 2)),
    "conv2d6": ((3, 2), (5, 3)),
    "conv2d8": ((3, 2), (3, 2), (3, 2)),
}


class Subsampling(nn.Module):
    """Strided square convolutions, then a projection. However short a clip is, it keeps a frame.

    If ``padded``, T frames become ceil(T / stride). Otherwise each convolution loses its edges.
    """

    def __init__(self, kind: InputLayer, input_size: int, output_size: int, channels: int, padded: bool = True) -> None:
        super().__init__()
        require_positive(output_size=output_size, subsampling_channels=channels)
        self.padded = padded
        self.shapes = [(kernel, stride, kernel // 2 if padded else 0) for kernel, stride in _SHAPES[kind]]
        self.convs: Any = nn.ModuleList()
        planes, bands = 1, input_size
        for kernel, stride, padding in self.shapes:
            band_stride = max(stride, 2) if padded else stride
            self.convs.append(nn.Conv2d(planes, channels, kernel, (stride, band_stride), padding))
            planes, bands = channels, (bands + 2 * padding - kernel) // band_stride + 1
        if bands < 1:
            raise ValueError(f"{input_size} features a frame are too few for the input_layer {kind}")
        self.projection = nn.Linear(planes * bands, output_size)
        self.fewest_frames = 1
        for kernel, stride, _ in reversed(self.shapes):
            self.fewest_frames = (self.fewest_frames - 1) * stride + kernel
        self.stride = math.prod(stride for _, stride, _ in self.shapes)
        self.reach = self.fewest_frames // 2  # if padded, the input frames that a frame reads on each side of its first

    def output_frames(self, frames: int) -> int:
        frames = frames if self.padded else max(frames, self.fewest_frames)
        for kernel, stride, padding in self.shapes:
            frames = (frames + 2 * padding - kernel) // stride + 1
        return frames

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, F) to (B, T', D), with the new lengths."""
        if not self.padded:
            missing: Any = torch.sym_max(self.fewest_frames - x.shape[1], 0)
            x = nn.functional.pad(zero_padding(x, lengths), (0, 0, 0, missing))
            lengths = lengths.clamp(min=self.fewest_frames)
        x = x.unsqueeze(-1)  # (B, T, F, C): channels last in memory throughout
        for conv, (kernel, stride, padding) in zip(self.convs, self.shapes, strict=True):
            if padding:
                x = zero_padding(x, lengths)
            x = conv(x.permute(0, 3, 1, 2)).relu_().permute(0, 2, 3, 1)
            lengths = (lengths + 2 * padding - kernel) // stride + 1
        return zero_padding(self.projection(x.flatten(2)), lengths), lengths
