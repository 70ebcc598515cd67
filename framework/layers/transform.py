"""The interface of specaug, normalize, preencoder and postencoder parts."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.layers.dropout import Dropout


class AbsTransform(nn.Module, ABC):
    """A step from frames to frames, built as ``cls(input_size=..., **conf)``."""

    is_frame_wise = False  # whether each frame's output depends on that frame alone, as streaming needs

    def __init__(self, input_size: int) -> None:
        super().__init__()
        self.input_size = input_size

    def output_size(self) -> int:
        return self.input_size

    @abstractmethod
    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, input_size) to (B, T', output_size), with the new lengths."""

    def fit(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """For a normalize part: see a sample of the training features and their lengths before the first step."""


class LinearProjection(AbsTransform):
    """A dense layer on each frame."""

    is_frame_wise = True

    def __init__(self, input_size: int, output_size: int = 256, dropout_rate: float = 0.0) -> None:
        super().__init__(input_size)
        require_positive(output_size=output_size)
        self.linear = nn.Linear(input_size, output_size)
        self.dropout = Dropout(dropout_rate)

    def output_size(self) -> int:
        return self.linear.out_features

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.dropout(self.linear(x)), lengths
