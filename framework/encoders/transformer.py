"""A pre-norm Transformer encoder."""

from typing import Any, Literal

from torch import nn

from framework.config.conf import require_positive
from framework.encoders.attention_encoder import AttentionEncoder
from framework.layers.norms import use_classic_epsilon
from framework.layers.stack import LayerStack
from framework.layers.subsampling import InputLayer
from framework.layers.transformer import FeedForward, TransformerLayer


class TransformerEncoder(AttentionEncoder):
    """Layers of attention and a feed-forward block.

    Args:
        classic: the published details: their input layer and their epsilon, and by default absolute positions.
        attention_window: how many frames to either side attention reaches. 0, the default if classic, is no limit.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int = 192,
        attention_heads: int = 4,
        linear_units: int = 768,
        num_blocks: int = 8,
        input_layer: InputLayer = "conv2d",
        subsampling_channels: int = 32,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.0,
        layer_drop_rate: float = 0.0,
        classic: bool = False,
        positions: Literal["rotary", "absolute"] = "rotary",
        attention_window: int = 4,
    ) -> None:
        super().__init__(input_layer, input_size, output_size, subsampling_channels, dropout_rate, classic)
        self.configure_attention(attention_heads, positions, attention_window, attention_dropout_rate)
        require_positive(linear_units=linear_units)
        layers = (
            TransformerLayer(
                self.build_attention(),
                FeedForward(output_size, linear_units, "relu", dropout_rate),
                dropout_rate,
            )
            for _ in range(num_blocks)
        )
        self.layers = LayerStack(layers, layer_drop_rate)
        self.norm = nn.LayerNorm(output_size)
        if classic:
            use_classic_epsilon(self)

    @staticmethod
    def implied_conf(conf: dict[str, Any]) -> dict[str, Any]:
        return {"attention_window": 0, "positions": "absolute"} if conf.get("classic") else {}
