"""SAN-M (arXiv:2006.01713): self-attention, with a depthwise convolution over the values as a memory."""

import math
from collections.abc import Callable

from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.abs_encoder import LayeredEncoder
from framework.encoders.whisper import whisper_positions
from framework.layers.attention import SelfAttention
from framework.layers.dropout import Dropout
from framework.layers.memory import Memory
from framework.layers.norms import use_classic_epsilon
from framework.layers.padding import valid_mask_if_padded, zero_padding
from framework.layers.stack import LayerStack
from framework.layers.transformer import FeedForward

# Given a layer and its (B, T, 2 * D) keys and values, puts those of earlier frames in front.
Recall = Callable[[nn.Module, Tensor], Tensor]


class MemoryAttention(SelfAttention):
    """Self-attention, to whose output a depthwise convolution of the values is added."""

    def __init__(self, input_size: int, size: int, heads: int, kernel: int, shift: int, dropout_rate: float) -> None:
        super().__init__(size, heads, dropout_rate, input_size)
        self.memory = Memory(size, kernel, shift)
        self.dropout = Dropout(dropout_rate)

    def forward(self, x: Tensor, valid: Tensor | None, recall: Recall | None) -> Tensor:  # type: ignore[override]
        """x: (B, T, input_size). valid: (B, recalled + T), or None where there is no padding."""
        size = self.output.out_features
        query, key_value = self.query_key_value(x).split([size, 2 * size], dim=2)
        if recall is not None:
            key_value = recall(self, key_value)
        key, value = key_value.chunk(2, dim=2)
        if valid is not None:
            value = value * valid[:, :, None]
        memory = self.memory(value, recalled=value.shape[1] - x.shape[1])
        (query,), (key,), (value,) = (self.split_heads(part, 1) for part in (query, key, value))
        return self.attend(query, key, value, valid) + self.dropout(memory)


class SANMLayer(nn.Module):
    """A pre-norm layer of attention with memory, and a feed-forward block."""

    def __init__(self, attention: MemoryAttention, linear_units: int, dropout_rate: float) -> None:
        super().__init__()
        size = attention.output.out_features
        self.attention = attention
        self.attention_norm = nn.LayerNorm(attention.query_key_value.in_features)
        self.feed_forward = FeedForward(size, linear_units, "relu", dropout_rate)
        self.feed_forward_norm = nn.LayerNorm(size)
        self.dropout = Dropout(dropout_rate)

    def forward(self, x: Tensor, valid: Tensor | None, recall: Recall | None = None) -> Tensor:
        attended = self.dropout(self.attention(self.attention_norm(x), valid, recall))
        x = x + attended if x.shape[2] == attended.shape[2] else attended
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


class SANMEncoder(LayeredEncoder):
    """Layers of self-attention with memory, the first of which takes the features themselves.

    It keeps the frame rate, so the front end should stack frames.

    Args:
        memory_shift: move the memory's window this many frames into the past.
    """

    runs_in_half_precision = True

    def __init__(
        self,
        input_size: int,
        output_size: int = 256,
        attention_heads: int = 4,
        linear_units: int = 1024,
        num_blocks: int = 12,
        memory_kernel: int = 11,
        memory_shift: int = 0,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(output_size=output_size, linear_units=linear_units, num_blocks=num_blocks)
        if input_size % 2 or input_size < 4:
            raise ValueError(f"SAN-M needs an even number of features a frame, 4 or more, and got {input_size}")
        self.size = output_size

        def build_layer(index: int) -> SANMLayer:
            size = input_size if index == 0 else output_size
            attention = MemoryAttention(
                size, output_size, attention_heads, memory_kernel, memory_shift, attention_dropout_rate
            )
            return SANMLayer(attention, linear_units, dropout_rate)

        self.layers = LayerStack(map(build_layer, range(num_blocks)))
        self.norm = nn.LayerNorm(output_size)
        use_classic_epsilon(self)

    def embed(self, xs_pad: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        return zero_padding(xs_pad, ilens) * math.sqrt(self.size), ilens

    @staticmethod
    def with_positions(x: Tensor) -> Tensor:
        return x + whisper_positions(x.shape[1] + 1, x.shape[2], x.device)[1:]  # counted from 1

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        x = self.with_positions(x)
        *earlier, last = self.layers(x, valid_mask_if_padded(lengths, x.shape[1]), keep_all=keep_all)
        return [*earlier, self.norm(last)]
