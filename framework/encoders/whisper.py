"""Whisper's encoder, for clips of any length. The defaults are whisper-tiny."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.abs_encoder import LayeredEncoder
from framework.layers.attention import SelfAttention
from framework.layers.convolution import convolve_frames
from framework.layers.padding import valid_mask, valid_mask_if_padded, zero_padding
from framework.layers.stack import LayerStack
from framework.layers.transformer import FeedForward, TransformerLayer


def whisper_positions(length: int, size: int, device: torch.device) -> Tensor:
    """(length, size): all the sines, and then all the cosines."""
    frequencies = torch.exp(-math.log(10000) / (size // 2 - 1) * torch.arange(size // 2, device=device))
    angles = torch.arange(length, device=device)[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class WhisperEncoder(LayeredEncoder):
    """Two convolutions and a pre-norm Transformer.

    Args:
        pool_after: average pairs of frames after this many layers, so that the rest run at 25 frames a second.
        stored_positions: how many frames take their position from a table among the weights, and not from computed
            sinusoids. The published table is those, rounded; some fine-tunes have trained it.
    """

    runs_in_half_precision = True
    shapes_recur = False
    optional_weights = ("positions",)
    positions: Tensor | None

    @classmethod
    def continuing_conf(cls, fine_tunes: bool) -> dict[str, Any]:
        return {"stored_positions": 0}

    def __init__(
        self,
        input_size: int,
        output_size: int = 384,
        attention_heads: int = 6,
        linear_units: int = 1536,
        num_blocks: int = 4,
        dropout_rate: float = 0.0,
        layer_drop_rate: float = 0.0,
        pool_after: int | None = None,
        stored_positions: int = 0,
    ) -> None:
        super().__init__()
        require_positive(output_size=output_size, linear_units=linear_units)
        if output_size % 2 or output_size < 4 or not (pool_after is None or 0 < pool_after < num_blocks):
            raise ValueError("output_size must be even, and pool_after lie between 0 and num_blocks")
        self.size = output_size
        self.pool_after = pool_after
        self.register_buffer("positions", None)
        if stored_positions:
            require_positive(stored_positions=stored_positions)
            # Assigned before it is filled, so that a stored config with a huge number is refused in time.
            self.positions = torch.empty(stored_positions, output_size)
            self.positions.copy_(whisper_positions(stored_positions, output_size, self.positions.device))
        self.first_conv = nn.Conv1d(input_size, output_size, 3, padding=1)
        self.second_conv = nn.Conv1d(output_size, output_size, 3, stride=2, padding=1)
        layers = (
            TransformerLayer(
                SelfAttention(output_size, attention_heads),
                FeedForward(output_size, linear_units, "gelu", 0.0),
                dropout_rate,
            )
            for _ in range(num_blocks)
        )
        self.layers = LayerStack(layers, layer_drop_rate)
        self.norm = nn.LayerNorm(output_size)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return lengths if self.pool_after is None else (lengths + 1) // 2

    def embed(self, xs_pad: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        x = xs_pad
        for conv in (self.first_conv, self.second_conv):
            x = nn.functional.gelu(convolve_frames(zero_padding(x, ilens), conv))
        return x, (ilens + 1) // 2

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        x = x + self._positions(x.shape[1], x.device)
        valid = valid_mask_if_padded(lengths, x.shape[1])
        outputs = self.layers(x, valid, keep_all=keep_all, part=slice(self.pool_after))
        if self.pool_after is not None:
            *outputs, x = (_average_pairs(output, lengths) for output in outputs)
            valid = valid_mask_if_padded(self.output_lengths(lengths), x.shape[1])
            upper = self.layers(x, valid, keep_all=keep_all, part=slice(self.pool_after, None))
            outputs = [*outputs, x, *upper] if keep_all else upper
        return [*outputs[:-1], self.norm(outputs[-1])]

    def forward_at(self, features: Tensor, places: Tensor, log_weights: Tensor, length: int) -> Tensor:
        """(B, 2 T, input_size) to (B, T, D), for frames that are a sample of a longer input, of ``length`` frames.

        places: (T,), where each lies in that input. log_weights: (B, T), for how many of its frames each stands.
        """
        x, _ = self.embed(features, torch.full((len(features),), features.shape[1], device=features.device))
        positions = self._positions(length, x.device)[places]
        (x,) = self.layers(x + positions, log_weights)
        return self.norm(x)

    def _positions(self, length: int, device: torch.device) -> Tensor:
        """(length, D). Beyond the end of any table, the sinusoids go on."""
        computed = whisper_positions(length, self.size, device)
        if self.positions is None:
            return computed
        places, rows = torch.arange(length, device=device), len(self.positions)
        return torch.where(places[:, None] < rows, self.positions[places.clamp(max=rows - 1)], computed)


def _average_pairs(x: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, D) to (B, ceil(T / 2), D). A clip's odd last frame stays as it is."""
    x = nn.functional.pad(x, (0, 0, 0, x.shape[1] % 2))
    first, second = x.unflatten(1, (-1, 2)).unbind(2)
    return torch.where(valid_mask(lengths // 2, first.shape[1])[:, :, None], (first + second) / 2, first)
