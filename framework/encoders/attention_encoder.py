"""What the Conformer, the Branchformers and the Transformer share: self-attention and its positions."""

from typing import Any, Literal

from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.subsampling_encoder import SubsamplingEncoder
from framework.layers.attention import SelfAttention
from framework.layers.padding import valid_mask, valid_mask_if_padded
from framework.layers.positions import rotary_table, sinusoids
from framework.layers.relative_attention import Distances, RelativeSelfAttention, legacy_distances, relative_distances
from framework.layers.stack import LayerStack

Positions = Literal["rotary", "absolute", "relative", "relative_legacy"]


class AttentionEncoder(SubsamplingEncoder):
    """An input layer, then ``layers`` that are called as ``layer(x, valid, positions)``, then ``norm``."""

    layers: LayerStack
    norm: nn.Module

    def configure_attention(self, heads: int, positions: Positions, window: int, dropout_rate: float) -> None:
        """Call this before ``build_attention``."""
        require_positive(attention_heads=heads)
        self.is_relative = positions.startswith("relative")
        if positions == "rotary" and self.size % (2 * heads):
            raise ValueError(f"output_size must be a multiple of {2 * heads}: rotary positions need even heads")
        if self.is_relative and self.size % 2:
            raise ValueError("for relative positions, output_size must be even")
        self.attention_heads = heads
        self.positions = positions
        self.attention_window = window
        self.attention_dropout_rate = dropout_rate

    def build_attention(self) -> SelfAttention:
        cls = RelativeSelfAttention if self.is_relative else SelfAttention
        return cls(self.size, self.attention_heads, self.attention_dropout_rate, window=self.attention_window)

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        if self.positions == "absolute":
            x = x + sinusoids(x.shape[1], self.size, x.device)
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
