"""What the Conformer, the Branchformers and the Transformer share: self-attention and its positions."""

from collections.abc import Iterable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.subsampling_encoder import SubsamplingEncoder
from framework.layers.attention import SelfAttention
from framework.layers.norms import use_classic_epsilon
from framework.layers.padding import valid_mask, valid_mask_if_padded
from framework.layers.positions import rotary_table, sinusoids_at
from framework.layers.relative_attention import Distances, RelativeSelfAttention, legacy_distances, relative_distances
from framework.layers.stack import LayerStack
from framework.layers.subsampling import InputLayer

Positions = Literal["rotary", "absolute", "relative", "relative_legacy"]


class AttentionEncoder(SubsamplingEncoder):
    """An input layer, then ``layers`` that are called as ``layer(x, valid, positions)``, then ``norm``.

    Args:
        classic: the published details: their input layer, their epsilon and one more norm after the last layer.
        attention_window: how many frames to either side attention reaches. 0, the default if classic, is no limit.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int = 144,
        attention_heads: int = 4,
        input_layer: InputLayer = "conv2d",
        subsampling_channels: int = 32,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.0,
        layer_drop_rate: float = 0.0,
        positions: Positions = "rotary",
        classic: bool = False,
        attention_window: int = 4,
    ) -> None:
        super().__init__(input_layer, input_size, output_size, subsampling_channels, dropout_rate, classic)
        require_positive(attention_heads=attention_heads)
        self.is_relative = positions.startswith("relative")
        if positions == "rotary" and output_size % (2 * attention_heads):
            raise ValueError(f"for rotary positions, output_size must be a multiple of {2 * attention_heads}")
        if self.is_relative and output_size % 2:
            raise ValueError("for relative positions, output_size must be even")
        self.attention_heads, self.attention_window = attention_heads, attention_window
        self.attention_dropout_rate, self.layer_drop_rate = attention_dropout_rate, layer_drop_rate
        self.positions, self.classic = positions, classic

    def set_layers(self, layers: Iterable[nn.Module], norm_each_layer: bool = False) -> None:
        """The last step of a subclass's constructor. ``norm_each_layer`` tells that each layer ends in a norm."""
        self.layers = LayerStack(layers, self.layer_drop_rate)
        self.norm = nn.LayerNorm(self.size) if self.classic or not norm_each_layer else nn.Identity()
        if self.classic:
            use_classic_epsilon(self)

    def build_attention(self) -> SelfAttention:
        cls = RelativeSelfAttention if self.is_relative else SelfAttention
        return cls(self.size, self.attention_heads, self.attention_dropout_rate, window=self.attention_window)

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        if self.positions == "absolute":
            x = x + sinusoids_at(torch.arange(x.shape[1], device=x.device), self.size)
        *earlier, last = self.run_stack(self.dropout(x), lengths, keep_all)
        return [*earlier, self.norm(last)]

    def run_stack(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        """(B, T, D) to the last layer's output, or with ``keep_all`` to each layer's."""
        return self.layers(x, *self.layer_context(x.shape[1], lengths), keep_all=keep_all)

    def layer_context(self, frames: int, lengths: Tensor) -> tuple[Tensor | None, Any]:
        """The (B, T) mask of valid frames, and the positions in the form that the attention takes."""
        # A window or a bias is a mask in any case, so the host need not wait to learn whether there is padding.
        always_masks = self.attention_window > 0 or self.is_relative
        valid = valid_mask(lengths, frames) if always_masks else valid_mask_if_padded(lengths, frames)
        return valid, self._positions_for_attention(frames, lengths)

    def _positions_for_attention(self, frames: int, lengths: Tensor) -> Tensor | Distances | None:
        if self.positions == "absolute":
            return None
        if self.positions == "rotary":
            return rotary_table(frames, self.size // self.attention_heads, lengths.device)
        if self.positions == "relative":
            distances = relative_distances(frames, self.size, lengths.device)
        else:
            distances = legacy_distances(frames, self.size, lengths)
        return distances._replace(table=self.dropout(distances.table))
