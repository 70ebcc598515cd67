"""The Conformer. By default it has rotary positions, and layer norm where the paper has batch norm."""

from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive, require_rate
from framework.encoders.attention_encoder import AttentionEncoder
from framework.layers.attention import SelfAttention
from framework.layers.convolution import convolve_frames, convolve_in_chunks, depthwise_convolution
from framework.layers.dropout import Dropout
from framework.layers.gating_mlp import ConvolutionalGatingMLP
from framework.layers.norms import MaskedBatchNorm
from framework.layers.padding import zero_padding
from framework.layers.transformer import FeedForward

ConvolutionNorm = Literal["layer", "batch"]


class ConvolutionModule(nn.Module):
    """A gated depthwise convolution over time, between two dense layers."""

    def __init__(self, size: int, kernel_size: int, norm: ConvolutionNorm = "layer") -> None:
        super().__init__()
        self.expand = nn.Linear(size, 2 * size)
        self.depthwise = depthwise_convolution(size, kernel_size, "cnn_module_kernel")
        self.norm = MaskedBatchNorm(size) if norm == "batch" else nn.LayerNorm(size)
        self.output = nn.Linear(size, size)

    def forward(self, x: Tensor, valid: Tensor | None, ahead: Tensor | None = None) -> Tensor:
        """x: (B, T, D). valid: (B, T), or None where there is no padding. ahead: as in ``convolve_in_chunks``."""
        x = nn.functional.glu(self.expand(x))
        if ahead is None:
            x = convolve_frames(x, self.depthwise, valid)
        else:
            x = convolve_in_chunks(x, self.depthwise, valid, ahead)
        x = self.norm(x, valid) if isinstance(self.norm, MaskedBatchNorm) else self.norm(x)
        return self.output(nn.functional.silu(x))


class ConformerLayer(nn.Module):
    """Feed-forward, attention, convolution and feed-forward blocks, each with a norm before it.

    Args:
        gating_mlp: takes the place of the convolution module.
        skip_rate: how often training leaves the layer out. Its blocks then add the more when it runs.
    """

    former_part_names: ClassVar = {
        "norms.0": "first_feed_forward_norm",
        "norms.1": "attention_norm",
        "norms.2": "convolution_norm",
        "norms.3": "last_feed_forward_norm",
        "norms.4": "final_norm",
    }

    def __init__(
        self,
        attention: SelfAttention,
        linear_units: int,
        kernel_size: int,
        dropout_rate: float,
        macaron_style: bool = True,
        norm: ConvolutionNorm = "layer",
        norm_each_layer: bool = True,
        gating_mlp: ConvolutionalGatingMLP | None = None,
        skip_rate: float = 0.0,
    ) -> None:
        super().__init__()
        size = attention.output.out_features
        self.first_feed_forward = FeedForward(size, linear_units, "swish", dropout_rate) if macaron_style else None
        self.attention = attention
        self.convolution = gating_mlp or ConvolutionModule(size, kernel_size, norm)
        self.last_feed_forward = FeedForward(size, linear_units, "swish", dropout_rate)
        # Keep this order: a checkpoint has the optimiser's state by each parameter's position.
        self.first_feed_forward_norm = nn.LayerNorm(size) if macaron_style else nn.Identity()
        self.attention_norm = nn.LayerNorm(size)
        self.convolution_norm = nn.LayerNorm(size)
        self.last_feed_forward_norm = nn.LayerNorm(size)
        self.final_norm = nn.LayerNorm(size) if norm_each_layer else nn.Identity()
        self.dropout = Dropout(dropout_rate)
        self.feed_forward_share = 0.5 if macaron_style else 1.0
        require_rate(stochastic_depth_rate=skip_rate)
        self.skip_rate = skip_rate

    def forward(self, x: Tensor, valid: Tensor | None, positions: Any, ahead: Tensor | None = None) -> Tensor:
        """x: (B, T, D). valid: (B, T) or None. positions: in the form that the attention takes.

        ahead: (B or 1, T), the most later frames that each frame may see.
        """
        share = 1 / (1 - self.skip_rate) if self.training else 1.0
        if self.first_feed_forward is not None:
            change = self.first_feed_forward(self.first_feed_forward_norm(x))
            x = self.dropout.add_to(x, change, share * self.feed_forward_share)
        x = self.dropout.add_to(x, self.attention(self.attention_norm(x), valid, positions, ahead=ahead), share)
        in_chunks = () if ahead is None else (ahead,)
        x = self.dropout.add_to(x, self.convolution(self.convolution_norm(x), valid, *in_chunks), share)
        change = self.last_feed_forward(self.last_feed_forward_norm(x))
        x = self.dropout.add_to(x, change, share * self.feed_forward_share)
        return self.final_norm(x)


class ConformerEncoder(AttentionEncoder):
    """Layers of attention and convolution between two feed-forward blocks.

    Args:
        macaron_style: a half-weight feed-forward block at each end of a layer, or else a whole one at its end.
        half_rate_blocks: this many layers in the middle see pairs of frames, as in Squeezeformer, and add what they
            find to both.
        norm_each_layer: end each layer with a norm, as by default only a classic one does. Without it the input has a
            direct path to the one norm at the end, and a high learning rate cannot wash it out.
        stochastic_depth_rate: as ``layer_drop_rate``, but perhaps one for each layer, and made up for by its scale.
        cgmlp_kernels: with these, a Multi-Convformer: the convolution module is a cgMLP of ``cgmlp_linear_units``.
    """

    def __init__(
        self,
        input_size: int,
        linear_units: int = 576,
        num_blocks: int = 6,
        cnn_module_kernel: int = 7,
        macaron_style: bool = True,
        cnn_module_norm: ConvolutionNorm = "layer",
        half_rate_blocks: int = 0,
        norm_each_layer: bool = False,
        stochastic_depth_rate: float | tuple[float, ...] = 0.0,
        cgmlp_kernels: tuple[int, ...] = (),
        cgmlp_linear_units: int = 576,
        **shared_conf: Any,
    ) -> None:
        super().__init__(input_size, **shared_conf)
        require_positive(linear_units=linear_units)
        if half_rate_blocks and not 0 < half_rate_blocks <= num_blocks - 2:
            raise ValueError("half_rate_blocks must leave a layer at each end")
        rates = stochastic_depth_rate
        if not isinstance(rates, int | float) and len(rates) != num_blocks:
            raise ValueError(f"stochastic_depth_rate must be one number, or one for each of the {num_blocks} layers")
        self.cnn_module_kernel, self.cgmlp_kernels = cnn_module_kernel, cgmlp_kernels
        size, dropout_rate = self.size, self.dropout.rate
        first = (num_blocks - half_rate_blocks) // 2
        self.half_rate = slice(first, first + half_rate_blocks) if half_rate_blocks else None
        self.merge_pairs = nn.Linear(2 * size, size) if half_rate_blocks else None

        def build_gating_mlp() -> ConvolutionalGatingMLP:
            return ConvolutionalGatingMLP(size, cgmlp_linear_units, cnn_module_kernel, dropout_rate, cgmlp_kernels)

        def build_layer(index: int) -> ConformerLayer:
            return ConformerLayer(
                self.build_attention(),
                linear_units,
                cnn_module_kernel,
                dropout_rate,
                macaron_style,
                cnn_module_norm,
                norm_each_layer,
                build_gating_mlp() if cgmlp_kernels else None,
                skip_rate=rates if isinstance(rates, int | float) else rates[index],
            )

        self.set_layers(map(build_layer, range(num_blocks)), norm_each_layer)

    @staticmethod
    def implied_conf(conf: dict[str, Any]) -> dict[str, Any]:
        return {"attention_window": 0, "norm_each_layer": True, "cnn_module_kernel": 15} if conf.get("classic") else {}

    def run_stack(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        if self.half_rate is None:
            return super().run_stack(x, lengths, keep_all)
        lower = self._run_part(x, lengths, slice(self.half_rate.start), keep_all)
        middle = self._run_at_half_rate(lower[-1], lengths, self.half_rate, keep_all)
        upper = self._run_part(middle[-1], lengths, slice(self.half_rate.stop, None), keep_all)
        return [*lower, *middle, *upper] if keep_all else upper

    def _run_at_half_rate(self, x: Tensor, lengths: Tensor, part: slice, keep_all: bool) -> list[Tensor]:
        """Run some layers on pairs of frames, and add each pair's output to both of its frames."""
        assert self.merge_pairs is not None
        following = nn.functional.pad(zero_padding(x, lengths)[:, 1:], (0, 0, 0, 1))  # zeros after a clip's last
        pairs = torch.cat([x, following], dim=2)[:, ::2]
        outputs = self._run_part(self.merge_pairs(pairs), (lengths + 1) // 2, part, keep_all)
        pair_of_frame = torch.arange(x.shape[1], device=x.device) // 2
        return [x + output.index_select(1, pair_of_frame) for output in outputs]

    def _run_part(self, x: Tensor, lengths: Tensor, part: slice, keep_all: bool) -> list[Tensor]:
        return self.layers(x, *self.layer_context(x.shape[1], lengths), keep_all=keep_all, part=part)
