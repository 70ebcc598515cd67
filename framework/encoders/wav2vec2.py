"""The encoder of wav2vec 2.0, HuBERT, WavLM and MMS.

The defaults are wav2vec 2.0 Base. Most large models have pre-norm, and layer norms and biases in the CNN.
"""

from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive, require_rate
from framework.encoders import WAVEFORM_NORM
from framework.encoders.abs_encoder import Latents, LayeredEncoder, MaskFn
from framework.encoders.waveform_cnn import ConvNorm, WaveformCNN
from framework.layers.attention import SelfAttention
from framework.layers.convolutional_positions import ConvolutionalPositions
from framework.layers.dropout import Dropout
from framework.layers.gated_positions import BucketedDistances, GatedPositionAttention
from framework.layers.padding import valid_mask_if_padded, zero_padding
from framework.layers.span_masks import random_span_mask
from framework.layers.stack import LayerStack
from framework.layers.transformer import FeedForward, TransformerLayer

Sizes = tuple[int, ...]  # one for each convolution


class SpanMasks(NamedTuple):
    """The settings of ``random_span_mask``."""

    share: float
    span: int
    min_spans: int = 0


class AdaptedLayer(TransformerLayer):
    """A Transformer layer followed by a small residual block, which MMS trains for each language."""

    def __init__(self, *layer_parts: Any, adapter_size: int) -> None:
        super().__init__(*layer_parts)
        size = self.attention.output.out_features
        self.adapter_norm = nn.LayerNorm(size)
        self.adapter = FeedForward(size, adapter_size, "relu", 0.0)

    def forward(self, x: Tensor, *context: Any) -> Tensor:
        x = super().forward(x, *context)
        return x + self.adapter(self.adapter_norm(x))


class Wav2Vec2Encoder(LayeredEncoder):
    """A CNN on the waveform, convolutional positions and a Transformer.

    Args:
        mask_time_prob, mask_channel_prob: the share of frames and of channels that spans hide in fine-tuning.
        freeze_feature_encoder: leave the CNN untrained.
        freeze_layers: leave this many Transformer layers untrained, with everything below them.
        variant: ``wavlm`` adds a gated bias for distance to the attention. ``hubert`` has wav2vec2's layers, and is
            exported under its own name.
        projection_norm: a layer norm on the CNN's output, which DistilHuBERT and some others lack.
        position_buckets, max_bucket_distance: how WavLM groups distances, in frames.
        adapter_size: above 0, each layer ends in an adapter of this width, as in MMS.
        train_adapters_only: leave the rest of the encoder untrained.
    """

    runs_in_half_precision = True
    shapes_recur = False
    input_defaults = {"frontend": None, "normalize": "utterance_mvn", "normalize_conf": WAVEFORM_NORM, "specaug": None}

    @classmethod
    def continuing_conf(cls, fine_tunes: bool) -> dict[str, Any]:
        return {"freeze_feature_encoder": fine_tunes}

    def __init__(
        self,
        input_size: int = 1,
        output_size: int = 768,
        attention_heads: int = 12,
        linear_units: int = 3072,
        num_blocks: int = 12,
        normalize_before: bool = False,
        conv_channels: tuple[int, ...] = (512,) * 7,
        conv_kernels: tuple[int, ...] = (10, 3, 3, 3, 3, 2, 2),
        conv_strides: tuple[int, ...] = (5, 2, 2, 2, 2, 2, 2),
        conv_bias: bool = False,
        conv_norm: ConvNorm = "group",
        position_kernel: int = 128,
        position_groups: int = 16,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.1,
        activation_dropout_rate: float = 0.0,
        projection_dropout_rate: float = 0.0,
        layer_drop_rate: float = 0.0,
        mask_time_prob: float = 0.05,
        mask_time_length: int = 10,
        mask_time_min_spans: int = 0,
        mask_channel_prob: float = 0.0,
        mask_channel_length: int = 10,
        freeze_feature_encoder: bool = False,
        freeze_layers: int = 0,
        variant: Literal["wav2vec2", "hubert", "wavlm"] = "wav2vec2",
        projection_norm: bool = True,
        position_buckets: int = 320,
        max_bucket_distance: int = 800,
        adapter_size: int = 0,
        train_adapters_only: bool = False,
    ) -> None:
        super().__init__()
        require_positive(output_size=output_size, linear_units=linear_units)
        require_positive(mask_time_length=mask_time_length, mask_channel_length=mask_channel_length)
        require_rate(mask_time_prob=mask_time_prob, mask_channel_prob=mask_channel_prob)
        if not 0 <= freeze_layers <= num_blocks:
            raise ValueError(f"freeze_layers must be from 0 to num_blocks, {num_blocks}")
        if adapter_size < int(train_adapters_only):
            raise ValueError("adapter_size cannot be negative, and train_adapters_only needs a model with adapters")
        are_as_long = len(conv_channels) == len(conv_kernels) == len(conv_strides)
        if not are_as_long or min([*conv_channels, *conv_kernels, *conv_strides], default=0) < 1:
            raise ValueError("conv_channels, conv_kernels and conv_strides need one positive number for each layer")
        self.size = output_size
        self.normalize_before = normalize_before
        self.time_masks = SpanMasks(mask_time_prob, mask_time_length, mask_time_min_spans)
        self.channel_masks = SpanMasks(mask_channel_prob, mask_channel_length)

        self.cnn = self.build_cnn(input_size, conv_channels, conv_kernels, conv_strides, conv_bias, conv_norm)
        self.cnn_norm = nn.LayerNorm(conv_channels[-1]) if projection_norm else nn.Identity()
        self.projection = nn.Linear(conv_channels[-1], output_size)
        self.projection_dropout = Dropout(projection_dropout_rate)
        self.mask_embedding = nn.Parameter(torch.rand(output_size))
        self.positions = ConvolutionalPositions(output_size, position_kernel, position_groups)
        self.norm = nn.LayerNorm(output_size)  # after the layers with pre-norm, and otherwise before them
        self.dropout = Dropout(dropout_rate)
        attention = GatedPositionAttention if variant == "wavlm" else SelfAttention
        build_layer: Any = partial(AdaptedLayer, adapter_size=adapter_size) if adapter_size else TransformerLayer
        layers = (
            build_layer(
                attention(output_size, attention_heads, attention_dropout_rate),
                FeedForward(output_size, linear_units, "gelu", activation_dropout_rate),
                dropout_rate,
                normalize_before,
            )
            for _ in range(num_blocks)
        )
        self.layers = LayerStack(layers, layer_drop_rate)
        self.distances = None
        if variant == "wavlm":
            self.distances = BucketedDistances(attention_heads, position_buckets, max_bucket_distance)

        if train_adapters_only:
            for name, parameter in self.named_parameters():
                parameter.requires_grad_(".adapter" in name)
        if freeze_feature_encoder or freeze_layers:
            self.cnn.requires_grad_(False)
        if freeze_layers:
            below: list[nn.Module | Tensor] = [self.cnn_norm, self.projection, self.mask_embedding, self.positions]
            if not normalize_before:
                below.append(self.norm)
            if self.distances is not None:
                below.append(self.distances)
            for part in [*below, *list(self.layers)[:freeze_layers]]:
                part.requires_grad_(False)

    def build_cnn(
        self, input_size: int, channels: Sizes, kernels: Sizes, strides: Sizes, bias: bool, norm: ConvNorm
    ) -> nn.Module:
        if input_size != 1:
            raise ValueError("wav2vec2 takes the waveform itself, so it needs --frontend none")
        return WaveformCNN(channels, kernels, strides, bias, norm)

    def embed(self, xs_pad: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        x, lengths = self.cnn(xs_pad, ilens)
        x = self.projection_dropout(self.projection(self.cnn_norm(x)))
        if self.training and self.time_masks.share:
            hidden = random_span_mask(lengths, x.shape[1], *self.time_masks)
            x = torch.where(hidden[:, :, None], self.mask_embedding.to(x.dtype), x)
        if self.training and self.channel_masks.share:
            hidden = random_span_mask(torch.full_like(lengths, self.size), self.size, *self.channel_masks)
            x = x.masked_fill(hidden[:, None, :], 0)
        return x, lengths

    def layer_outputs(
        self, xs_pad: Tensor, ilens: Tensor, mask_fn: MaskFn | None = None
    ) -> tuple[list[Tensor], Tensor]:
        """``mask_fn`` takes the place of the encoder's own masks."""
        if mask_fn is None:
            return super().layer_outputs(xs_pad, ilens)
        raw, lengths = self.cnn(xs_pad, ilens)
        latents = Latents(raw, self.cnn_norm(raw), self.mask_embedding)
        x = mask_fn(self.projection_dropout(self.projection(latents.normalized)), lengths, latents)
        return self.run_layers(x, lengths, keep_all=True), lengths

    def hidden_states(self, xs_pad: Tensor, ilens: Tensor) -> tuple[list[Tensor], Tensor]:
        x, lengths = self.embed(xs_pad, ilens)
        x = self._with_positions(x, lengths)
        return [x, *self._transform(x, lengths, keep_all=True)], lengths

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        return self._transform(self._with_positions(x, lengths), lengths, keep_all)

    def _with_positions(self, x: Tensor, lengths: Tensor) -> Tensor:
        x = zero_padding(x, lengths)
        x = x + self.positions(x, lengths)
        return self.dropout(x if self.normalize_before else self.norm(x))

    def _transform(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        bias = None if self.distances is None else self.distances(x.shape[1])
        *earlier, last = self.layers(x, valid_mask_if_padded(lengths, x.shape[1]), bias, keep_all=keep_all)
        return [*earlier, self.norm(last) if self.normalize_before else last]
