"""The Conformer, with rotary positions, and layer norm where the paper has batch norm."""

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.abs_encoder import LayeredEncoder
from framework.layers.attention import SelfAttention
from framework.layers.convolution import convolve_frames
from framework.layers.dropout import Dropout
from framework.layers.padding import valid_mask
from framework.layers.positions import rotary_table
from framework.layers.stack import LayerStack
from framework.layers.subsampling import InputLayer, Subsampling
from framework.layers.transformer import FeedForward


class ConvolutionModule(nn.Module):
    def __init__(self, size: int, kernel_size: int) -> None:
        super().__init__()
        if kernel_size < 1 or kernel_size % 2 == 0:
            raise ValueError(f"cnn_module_kernel must be odd, got {kernel_size}")
        self.expand = nn.Linear(size, 2 * size)
        self.depthwise = nn.Conv1d(size, size, kernel_size, padding=kernel_size // 2, groups=size)
        self.norm = nn.LayerNorm(size)
        self.output = nn.Linear(size, size)

    def forward(self, x: Tensor, valid: Tensor) -> Tensor:
        """x: (B, T, D). valid: (B, T)."""
        x = nn.functional.glu(self.expand(x)) * valid[:, :, None]
        return self.output(nn.functional.silu(self.norm(convolve_frames(x, self.depthwise))))


class ConformerLayer(nn.Module):
    def __init__(self, attention: SelfAttention, linear_units: int, kernel_size: int, dropout_rate: float) -> None:
        super().__init__()
        size = attention.output.out_features
        self.first_feed_forward = FeedForward(size, linear_units, "swish", dropout_rate)
        self.attention = attention
        self.convolution = ConvolutionModule(size, kernel_size)
        self.last_feed_forward = FeedForward(size, linear_units, "swish", dropout_rate)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(5))
        self.dropout = Dropout(dropout_rate)

    def forward(self, x: Tensor, valid: Tensor, rotary: Tensor) -> Tensor:
        x = torch.add(x, self.dropout(self.first_feed_forward(self.norms[0](x))), alpha=0.5)
        x = x + self.dropout(self.attention(self.norms[1](x), valid, rotary))
        x = x + self.dropout(self.convolution(self.norms[2](x), valid))
        x = torch.add(x, self.dropout(self.last_feed_forward(self.norms[3](x))), alpha=0.5)
        return self.norms[4](x)


class ConformerEncoder(LayeredEncoder):
    def __init__(
        self,
        input_size: int,
        output_size: int = 144,
        attention_heads: int = 4,
        linear_units: int = 576,
        num_blocks: int = 16,
        cnn_module_kernel: int = 15,
        input_layer: InputLayer = "conv2d",
        subsampling_channels: int = 32,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.0,
        layer_drop_rate: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(attention_heads=attention_heads, linear_units=linear_units)
        if output_size % (2 * attention_heads):
            raise ValueError(f"output_size must be a multiple of twice attention_heads, {2 * attention_heads}")
        self.size = output_size
        self.head_size = output_size // attention_heads
        self.input_layer = Subsampling(input_layer, input_size, output_size, subsampling_channels)
        self.input_norm = nn.LayerNorm(output_size)
        self.dropout = Dropout(dropout_rate)
        attentions = (SelfAttention(output_size, attention_heads, attention_dropout_rate) for _ in range(num_blocks))
        self.layers = LayerStack(
            (ConformerLayer(attention, linear_units, cnn_module_kernel, dropout_rate) for attention in attentions),
            layer_drop_rate,
        )

    def output_size(self) -> int:
        return self.size

    def embed(self, xs_pad: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        x, lengths = self.input_layer(xs_pad, ilens)
        return self.input_norm(x), lengths

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        rotary = rotary_table(x.shape[1], self.head_size, x.device)
        return self.layers(self.dropout(x), valid_mask(lengths, x.shape[1]), rotary, keep_all=keep_all)
