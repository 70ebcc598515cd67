"""A pre-norm Transformer encoder."""

from typing import Any, Literal

from framework.config.conf import require_positive
from framework.encoders.attention_encoder import AttentionEncoder
from framework.layers.transformer import FeedForward, TransformerLayer


class TransformerEncoder(AttentionEncoder):
    """Layers of attention and a feed-forward block. If ``classic``, its positions are absolute by default."""

    def __init__(
        self,
        input_size: int,
        output_size: int = 192,
        linear_units: int = 768,
        num_blocks: int = 8,
        positions: Literal["rotary", "absolute"] = "rotary",
        **shared_conf: Any,
    ) -> None:
        super().__init__(input_size, output_size, positions=positions, **shared_conf)
        require_positive(linear_units=linear_units)

        def build_layer() -> TransformerLayer:
            attention = self.build_attention()
            feed_forward = FeedForward(output_size, linear_units, "relu", self.dropout.rate)
            return TransformerLayer(attention, feed_forward, self.dropout.rate)

        self.set_layers(build_layer() for _ in range(num_blocks))

    @staticmethod
    def implied_conf(conf: dict[str, Any]) -> dict[str, Any]:
        return {"attention_window": 0, "positions": "absolute"} if conf.get("classic") else {}
