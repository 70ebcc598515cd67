"""What the Conformer and the Transformer share: their input layer."""

import math

from torch import Tensor, nn

from framework.encoders.abs_encoder import LayeredEncoder
from framework.layers.dropout import Dropout
from framework.layers.padding import with_recurring_length
from framework.layers.subsampling import InputLayer, Subsampling


class SubsamplingEncoder(LayeredEncoder):
    """A ``classic`` input layer has unpadded convolutions, and is scaled by the root of its size, not normalised."""

    def __init__(
        self, kind: InputLayer, input_size: int, size: int, channels: int, dropout_rate: float, classic: bool
    ) -> None:
        super().__init__()
        self.size = size
        self.input_layer = Subsampling(kind, input_size, size, channels, padded=not classic)
        self.input_norm = None if classic else nn.LayerNorm(size)
        self.dropout = Dropout(dropout_rate)

    def output_size(self) -> int:
        return self.size

    def embed(self, xs_pad: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        x, lengths = self.input_layer(with_recurring_length(xs_pad), ilens)
        return x * math.sqrt(self.size) if self.input_norm is None else self.input_norm(x), lengths
