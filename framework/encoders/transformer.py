"""A pre-norm Transformer encoder with sinusoidal positions."""

from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.subsampling_encoder import SubsamplingEncoder
from framework.layers.attention import SelfAttention
from framework.layers.norms import use_classic_epsilon
from framework.layers.padding import valid_mask
from framework.layers.positions import sinusoids
from framework.layers.stack import LayerStack
from framework.layers.subsampling import InputLayer
from framework.layers.transformer import FeedForward, TransformerLayer


class TransformerEncoder(SubsamplingEncoder):
    """Args:
    classic: the published models' details: their input layer and their epsilon.
    """

    def __init__(
        self,
        input_size: int,
        output_size: int = 256,
        attention_heads: int = 4,
        linear_units: int = 1024,
        num_blocks: int = 12,
        input_layer: InputLayer = "conv2d",
        subsampling_channels: int = 32,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.0,
        layer_drop_rate: float = 0.0,
        classic: bool = False,
    ) -> None:
        super().__init__(input_layer, input_size, output_size, subsampling_channels, dropout_rate, classic)
        require_positive(linear_units=linear_units)
        layers = (
            TransformerLayer(
                SelfAttention(output_size, attention_heads, attention_dropout_rate),
                FeedForward(output_size, linear_units, "relu", dropout_rate),
                dropout_rate,
            )
            for _ in range(num_blocks)
        )
        self.layers = LayerStack(layers, layer_drop_rate)
        self.norm = nn.LayerNorm(output_size)
        if classic:
            use_classic_epsilon(self)

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        x = self.dropout(x + sinusoids(x.shape[1], self.size, x.device))
        *earlier, last = self.layers(x, valid_mask(lengths, x.shape[1]), keep_all=keep_all)
        return [*earlier, self.norm(last)]
