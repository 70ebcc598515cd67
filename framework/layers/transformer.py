"""The feed-forward block and the Transformer encoder layer."""

from typing import Literal

from torch import Tensor, nn

from framework.layers.attention import SelfAttention
from framework.layers.dropout import Dropout

Activation = Literal["relu", "gelu", "swish"]
_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "swish": nn.SiLU}


class FeedForward(nn.Module):
    """Two dense layers with an activation between them, on each frame alone."""

    def __init__(self, size: int, hidden_size: int, activation: Activation, dropout_rate: float) -> None:
        super().__init__()
        self.expand = nn.Linear(size, hidden_size)
        self.activation = _ACTIVATIONS[activation]()
        self.dropout = Dropout(dropout_rate)
        self.contract = nn.Linear(hidden_size, size)

    def forward(self, x: Tensor) -> Tensor:
        return self.contract(self.dropout(self.activation(self.expand(x))))


class TransformerLayer(nn.Module):
    """Self-attention and a feed-forward block, each with a norm before or after it."""

    def __init__(
        self, attention: SelfAttention, feed_forward: FeedForward, dropout_rate: float, normalize_before: bool = True
    ) -> None:
        super().__init__()
        size = attention.output.out_features
        self.attention = attention
        self.attention_norm = nn.LayerNorm(size)
        self.feed_forward = feed_forward
        self.feed_forward_norm = nn.LayerNorm(size)
        self.dropout = Dropout(dropout_rate)
        self.normalize_before = normalize_before

    def forward(self, x: Tensor, valid: Tensor | None, rotary: Tensor | None = None) -> Tensor:
        """x: (B, T, D). valid: (B, T), or None where there is no padding."""
        if self.normalize_before:
            x = self.dropout.add_to(x, self.attention(self.attention_norm(x), valid, rotary))
            return self.dropout.add_to(x, self.feed_forward(self.feed_forward_norm(x)))
        x = self.attention_norm(self.dropout.add_to(x, self.attention(x, valid, rotary)))
        return self.feed_forward_norm(self.dropout.add_to(x, self.feed_forward(x)))
