"""The encoder of FunASR's data2vec: wav2vec 2.0's Transformer above two strided convolutions of log mel frames."""

from collections.abc import Sequence
from typing import Any, Literal

from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.wav2vec2 import Sizes, Wav2Vec2Encoder
from framework.encoders.waveform_cnn import ConvNorm
from framework.layers.convolution import convolve_frames
from framework.layers.convolutional_positions import StackedPositions
from framework.layers.padding import zero_padding


class FrameCNN(nn.Module):
    """Unpadded convolutions over time, each with a layer norm."""

    def __init__(
        self, input_size: int, channels: Sequence[int], kernels: Sequence[int], strides: Sequence[int], bias: bool
    ) -> None:
        super().__init__()
        shapes = zip([input_size, *channels], channels, kernels, strides, strict=False)
        self.convs = nn.ModuleList(nn.Conv1d(*shape, bias=bias) for shape in shapes)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in channels)

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, input_size) to (B, T', channels). A clip too short for one frame is extended with zeros."""
        for conv, norm in zip(self.convs, self.norms, strict=True):
            assert isinstance(conv, nn.Conv1d)
            (kernel,), (stride,) = conv.kernel_size, conv.stride
            x = nn.functional.pad(zero_padding(x, lengths), (0, 0, 0, max(kernel - x.shape[1], 0)))
            x = nn.functional.gelu(norm(convolve_frames(x, conv)))
            lengths = (lengths - kernel).clamp(min=0) // stride + 1
        return x, lengths


class Data2VecEncoder(Wav2Vec2Encoder):
    """wav2vec 2.0's encoder on log mel frames.

    It takes wav2vec2's other keys. SpecAugment, not its own masks, is what regularises it in fine-tuning.

    Args:
        position_layers: above 1, the positions come from so many convolutions of ``position_kernel`` taps each.
    """

    input_defaults = {}

    @classmethod
    def continuing_conf(cls, fine_tunes: bool) -> dict[str, Any]:
        return {}

    def __init__(
        self,
        input_size: int,
        conv_channels: tuple[int, ...] = (512, 512),
        conv_kernels: tuple[int, ...] = (2, 2),
        conv_strides: tuple[int, ...] = (2, 2),
        conv_norm: Literal["layer"] = "layer",
        mask_time_prob: float = 0.0,
        position_layers: int = 1,
        **others: Any,
    ) -> None:
        shape: dict[str, Any] = dict(conv_channels=conv_channels, conv_kernels=conv_kernels, conv_strides=conv_strides)
        super().__init__(input_size, conv_norm=conv_norm, mask_time_prob=mask_time_prob, **shape, **others)
        require_positive(position_layers=position_layers)
        if position_layers > 1:
            single = self.positions
            stacked = StackedPositions(self.size, single.kernel, single.groups, position_layers)
            self.positions = stacked.requires_grad_(single.bias.requires_grad)  # type: ignore[assignment]

    def build_cnn(
        self, input_size: int, channels: Sizes, kernels: Sizes, strides: Sizes, bias: bool, norm: ConvNorm
    ) -> nn.Module:
        return FrameCNN(input_size, channels, kernels, strides, bias)
