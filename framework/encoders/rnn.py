"""A stack of recurrent layers, each followed by subsampling and a projection."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.abs_encoder import LayeredEncoder
from framework.layers.dropout import Dropout
from framework.layers.padding import zero_padding
from framework.layers.stack import LayerStack


class RecurrentLayer(nn.Module):
    """One or two directions of a recurrent network, whose outputs are subsampled and projected."""

    def __init__(self, directions: Sequence[nn.RNNBase], output_size: int, stride: int, dropout_rate: float) -> None:
        super().__init__()
        self.directions = nn.ModuleList(directions)
        self.stride = stride
        self.dropout = Dropout(dropout_rate)
        self.projection = nn.Linear(sum(rnn.hidden_size for rnn in directions), output_size)
        self.norm = nn.LayerNorm(output_size)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, D) to (B, ceil(T / stride), output_size)."""
        return self.norm(self.projection(self.dropout(run_directions(self.directions, x, lengths, self.stride))))


def run_directions(directions: nn.ModuleList, x: Tensor, lengths: Tensor, stride: int = 1) -> Tensor:
    """(B, T, D) through a forward network and any backward one, to every ``stride``-th frame of both, side by side."""
    forwards, _ = directions[0](x)
    outputs = [forwards[:, ::stride]]
    if len(directions) == 2:
        # Reversing each clip within its own length keeps padding out, and unlike packing keeps the fused kernels.
        order = (lengths[:, None] - 1 - torch.arange(x.shape[1], device=x.device)).clamp(min=0)
        backwards, _ = directions[1](_take(x, order))
        outputs.append(_take(backwards, order[:, ::stride]))
    return torch.cat(outputs, dim=2)


def _take(x: Tensor, places: Tensor) -> Tensor:
    return x.gather(1, places[:, :, None].expand(-1, -1, x.shape[2]))


class RNNEncoder(LayeredEncoder):
    """LSTM or GRU layers, each followed by subsampling, a projection and a layer norm.

    Args:
        hidden_size: the units in each direction.
        subsample: after each of the first layers, keep every so many frames.
    """

    runs_in_half_precision = True

    def __init__(
        self,
        input_size: int,
        output_size: int = 320,
        hidden_size: int = 320,
        num_blocks: int = 4,
        rnn_type: Literal["lstm", "gru"] = "lstm",
        bidirectional: bool = True,
        subsample: tuple[int, ...] = (2, 2),
        dropout_rate: float = 0.1,
    ) -> None:
        super().__init__()
        require_positive(output_size=output_size, hidden_size=hidden_size, num_blocks=num_blocks)
        if len(subsample) > num_blocks or min(subsample, default=1) < 1:
            raise ValueError(f"subsample takes at most one positive number for each of the {num_blocks} layers")
        self.size = output_size
        rnn_class = nn.LSTM if rnn_type == "lstm" else nn.GRU

        def stride_after(index: int) -> int:
            return subsample[index] if index < len(subsample) else 1

        def build_layer(index: int) -> RecurrentLayer:
            size = input_size if index == 0 else output_size
            directions = [rnn_class(size, hidden_size, batch_first=True) for _ in range(2 if bidirectional else 1)]
            return RecurrentLayer(directions, output_size, stride_after(index), dropout_rate)

        self.layers = LayerStack(map(build_layer, range(num_blocks)))
        self.strides = [stride_after(index) for index in range(num_blocks)]

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths - 1) // math.prod(self.strides) + 1

    def embed(self, xs_pad: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        return zero_padding(xs_pad, ilens), ilens

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        outputs: list[Tensor] = []
        for index, stride in enumerate(self.strides):
            (x,) = self.layers(x, lengths, part=slice(index, index + 1))
            lengths = (lengths - 1) // stride + 1
            earlier = [output[:, ::stride] for output in outputs] if keep_all else []
            outputs = [*earlier, x]
        return outputs
