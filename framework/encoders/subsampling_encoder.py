"""The input layer of the Conformer and its kin."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from framework.encoders.abs_encoder import LayeredEncoder, MaskFn
from framework.layers.dropout import Dropout
from framework.layers.subsampling import InputLayer, Subsampling


class SubsamplingEncoder(LayeredEncoder):
    """An encoder whose input layer is strided square convolutions.

    A ``classic`` input layer has unpadded convolutions, and is scaled by the root of its size, not normalised.
    """

    runs_in_half_precision = True

    def __init__(
        self, kind: InputLayer, input_size: int, size: int, channels: int, dropout_rate: float, classic: bool
    ) -> None:
        super().__init__()
        self.size = size
        self.input_layer = Subsampling(kind, input_size, size, channels, padded=not classic)
        self.input_norm = None if classic else nn.LayerNorm(size)
        self.dropout = Dropout(dropout_rate)

    def embed(self, xs_pad: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        x, lengths = self.input_layer(xs_pad, ilens)
        if self.input_norm is None:
            return x * math.sqrt(self.size), lengths
        return self.input_norm(x), lengths

    def forward(self, xs_pad: Tensor, ilens: Tensor, prev_states: Any = None) -> tuple[Tensor, Tensor, None]:
        padded = _with_recurring_length(xs_pad)
        x, lengths, _ = super().forward(padded, ilens)
        if padded is not xs_pad:
            x = x[:, : self.input_layer.output_frames(xs_pad.shape[1])]
        return x, lengths, None

    def layer_outputs(
        self, xs_pad: Tensor, ilens: Tensor, mask_fn: MaskFn | None = None
    ) -> tuple[list[Tensor], Tensor]:
        if mask_fn:  # its masks are to fit the outputs
            return super().layer_outputs(xs_pad, ilens, mask_fn)
        padded = _with_recurring_length(xs_pad)
        layers, lengths = super().layer_outputs(padded, ilens)
        frames = None if padded is xs_pad else self.input_layer.output_frames(xs_pad.shape[1])
        return [x[:, :frames] for x in layers], lengths


def _with_recurring_length(x: Tensor) -> Tensor:
    """For training on a CPU, pad (B, T, ...) by at most an eighth, to one of a few lengths.

    Its library compiles kernels for each new shape, which takes a third of a step where none recurs.
    """
    if x.device.type != "cpu" or not torch.is_grad_enabled() or torch.compiler.is_compiling():
        return x
    eighth = 1 << max(x.shape[1].bit_length() - 4, 0)  # rounded down to a power of two
    multiple = min(eighth, 64)
    return nn.functional.pad(x, (0, 0) * (x.ndim - 2) + (0, -x.shape[1] % multiple))
