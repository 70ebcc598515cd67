"""The Branchformer (arXiv:2207.02971) and the E-Branchformer (arXiv:2210.00077)."""

from typing import Any

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.attention_encoder import AttentionEncoder
from framework.layers.attention import SelfAttention
from framework.layers.convolution import convolve_frames, depthwise_convolution
from framework.layers.dropout import Dropout
from framework.layers.gating_mlp import ConvolutionalGatingMLP
from framework.layers.transformer import FeedForward


class BranchformerLayer(nn.Module):
    """Attention and a cgMLP side by side, whose outputs are concatenated and projected.

    The E-Branchformer adds a convolution before that projection, and feed-forward blocks before and after it all.
    """

    def __init__(
        self,
        attention: SelfAttention,
        cgmlp: ConvolutionalGatingMLP,
        dropout_rate: float,
        norm_each_layer: bool,
        merge_convolution: nn.Conv1d | None = None,
        first_feed_forward: FeedForward | None = None,
        last_feed_forward: FeedForward | None = None,
    ) -> None:
        super().__init__()
        size = attention.output.out_features
        self.first_feed_forward = first_feed_forward
        self.first_feed_forward_norm = nn.LayerNorm(size) if first_feed_forward else nn.Identity()
        self.attention = attention
        self.attention_norm = nn.LayerNorm(size)
        self.cgmlp = cgmlp
        self.cgmlp_norm = nn.LayerNorm(size)
        self.merge_convolution = merge_convolution
        self.merge = nn.Linear(2 * size, size)
        self.last_feed_forward = last_feed_forward
        self.last_feed_forward_norm = nn.LayerNorm(size) if last_feed_forward else nn.Identity()
        self.final_norm = nn.LayerNorm(size) if norm_each_layer else nn.Identity()
        self.dropout = Dropout(dropout_rate)
        self.feed_forward_share = 0.5 if first_feed_forward else 1.0

    def forward(self, x: Tensor, valid: Tensor | None, positions: Any) -> Tensor:
        """x: (B, T, D). valid: (B, T) or None. positions: in the form that the attention takes."""
        if self.first_feed_forward is not None:
            change = self.first_feed_forward(self.first_feed_forward_norm(x))
            x = self.dropout.add_to(x, change, self.feed_forward_share)
        attended = self.attention(self.attention_norm(x), valid, positions)
        gated = self.cgmlp(self.cgmlp_norm(x), valid)
        branches = self.dropout(torch.cat([attended, gated], dim=2))
        if self.merge_convolution is not None:
            branches = branches + convolve_frames(branches, self.merge_convolution, valid)
        x = self.dropout.add_to(x, self.merge(branches))
        if self.last_feed_forward is not None:
            change = self.last_feed_forward(self.last_feed_forward_norm(x))
            x = self.dropout.add_to(x, change, self.feed_forward_share)
        return self.final_norm(x)


class BranchformerEncoder(AttentionEncoder):
    """Layers with two branches: attention, and a gated convolution for what is near.

    ``norm_each_layer`` is as in the Conformer.
    """

    def __init__(
        self,
        input_size: int,
        cgmlp_linear_units: int = 864,
        cgmlp_conv_kernel: int = 7,
        num_blocks: int = 10,
        norm_each_layer: bool = False,
        **shared_conf: Any,
    ) -> None:
        super().__init__(input_size, **shared_conf)
        self.norm_each_layer = norm_each_layer
        dropout_rate = self.dropout.rate

        def build_layer() -> BranchformerLayer:
            cgmlp = ConvolutionalGatingMLP(self.size, cgmlp_linear_units, cgmlp_conv_kernel, dropout_rate)
            return BranchformerLayer(self.build_attention(), cgmlp, dropout_rate, norm_each_layer, **self._additions())

        self.set_layers((build_layer() for _ in range(num_blocks)), norm_each_layer)

    @staticmethod
    def implied_conf(conf: dict[str, Any]) -> dict[str, Any]:
        if not conf.get("classic"):
            return {}
        return {"attention_window": 0, "norm_each_layer": True, "positions": "relative", "cgmlp_conv_kernel": 31}

    def normalize_intermediate(self, x: Tensor) -> Tensor:
        return x if self.norm_each_layer else self.norm(x)

    def _additions(self) -> dict[str, Any]:
        """New instances of a layer's optional parts."""
        return {}


class EBranchformerEncoder(BranchformerEncoder):
    """A Branchformer with feed-forward blocks, and a depthwise convolution where the branches merge.

    Args:
        use_ffn: end each layer with a feed-forward block.
        macaron_ffn: begin it with one too, and give each half the weight.
    """

    def __init__(
        self,
        input_size: int,
        cgmlp_linear_units: int = 576,
        linear_units: int = 384,
        num_blocks: int = 6,
        merge_conv_kernel: int = 3,
        use_ffn: bool = True,
        macaron_ffn: bool = True,
        **branchformer_conf: Any,
    ) -> None:
        require_positive(linear_units=linear_units)
        self.linear_units = linear_units
        self.merge_conv_kernel = merge_conv_kernel
        self.use_ffn, self.macaron_ffn = use_ffn, macaron_ffn
        super().__init__(input_size, cgmlp_linear_units=cgmlp_linear_units, num_blocks=num_blocks, **branchformer_conf)

    def _additions(self) -> dict[str, Any]:
        def feed_forward() -> FeedForward:
            return FeedForward(self.size, self.linear_units, "swish", self.dropout.rate)

        return {
            "merge_convolution": depthwise_convolution(2 * self.size, self.merge_conv_kernel, "merge_conv_kernel"),
            "first_feed_forward": feed_forward() if self.use_ffn and self.macaron_ffn else None,
            "last_feed_forward": feed_forward() if self.use_ffn else None,
        }
