"""A pre-norm Transformer encoder."""

from typing import Any, Literal

from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.subsampling_encoder import SubsamplingEncoder
from framework.layers.attention import SelfAttention
from framework.layers.norms import use_classic_epsilon
from framework.layers.padding import valid_mask, valid_mask_if_padded
from framework.layers.positions import rotary_table, sinusoids
from framework.layers.stack import LayerStack
from framework.layers.subsampling import InputLayer
from framework.layers.transformer import FeedForward, TransformerLayer


class TransformerEncoder(SubsamplingEncoder):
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
        require_positive(attention_heads=attention_heads, linear_units=linear_units)
        if positions == "rotary" and output_size % (2 * attention_heads):
            raise ValueError("for rotary positions, output_size must be a multiple of twice attention_heads")
        self.positions = positions
        self.attention_window = attention_window
        self.head_size = output_size // attention_heads
        layers = (
            TransformerLayer(
                SelfAttention(output_size, attention_heads, attention_dropout_rate, window=attention_window),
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

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        rotary = None
        if self.positions == "rotary":
            rotary = rotary_table(x.shape[1], self.head_size, x.device)
        else:
            x = x + sinusoids(x.shape[1], self.size, x.device)
        # A window is a mask in any case, so the host need not wait to learn whether there is padding.
        frames = x.shape[1]
        valid = valid_mask(lengths, frames) if self.attention_window else valid_mask_if_padded(lengths, frames)
        *earlier, last = self.layers(self.dropout(x), valid, rotary, keep_all=keep_all)
        return [*earlier, self.norm(last)]
