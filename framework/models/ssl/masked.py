"""What the self-supervised objectives share: running any encoder with spans of its frames hidden."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.abs_encoder import Latents
from framework.layers.padding import valid_mask, zero_padding
from framework.layers.span_masks import random_span_mask
from framework.models.abs_model import AbsModel, Dropped
from framework.models.acoustic import AcousticModel
from framework.models.storage import StoredModel, Weights

_PROBE_SECONDS = 2


@dataclass
class MaskedPass:
    """Every tensor is at the encoder's output frame rate."""

    outputs: Tensor  # (B, T, D)
    lengths: Tensor  # (B,)
    mask: Tensor  # (B, T), True on the hidden frames
    unmasked: Tensor  # (B, T, unmasked_size): what the input layer had made of each frame
    cnn_output: Tensor | None  # (B, T, C), from an encoder that has a convolutional feature encoder

    def too_short(self) -> Dropped:
        return Dropped(~self.mask.any(dim=1), "the clip is too short to hide a span of: {} frames", self.lengths)


class MaskedModel(AbsModel):
    """The base of the methods that hide spans of frames and learn to predict them.

    Args:
        mask_prob: the share of frames that the spans would hide if none overlapped.
        mask_length: a span's length, in the encoder's output frames.
    """

    # The targets change as the model learns, so one step's loss cannot be compared with another's.
    default_criterion = "latest"

    def __init__(self, acoustic: AcousticModel, mask_prob: float = 0.65, mask_length: int = 10) -> None:
        super().__init__()
        require_positive(mask_length=mask_length)
        if not 0 < mask_prob <= 1:
            raise ValueError(f"mask_prob must be above 0 and at most 1, got {mask_prob}")
        self.acoustic = acoustic
        self.mask_prob, self.mask_length = mask_prob, mask_length
        frames, latents, outputs = self._probe()
        # An encoder may lower the frame rate after its masking point. Spans then hide whole groups of frames.
        self.stride = max(round(frames.shape[1] / outputs.shape[1]), 1)
        self.unmasked_size = (latents.normalized if latents else frames).shape[2] * self.stride
        self.mask_embedding = None if latents else nn.Parameter(torch.rand(frames.shape[2]))

    def pretrained_heads(self, stored: StoredModel) -> tuple[Weights, str]:
        """An objective's schedules and its teacher start afresh."""
        heads, _ = super().pretrained_heads(stored)
        return heads, "with its pretraining heads" if heads else "with new pretraining heads"

    def draw_mask(self, lengths: Tensor, size: int) -> Tensor:
        """(B, size). A clip with room for them gets at least two spans."""
        return random_span_mask(lengths, size, self.mask_prob, self.mask_length, min_spans=2)

    def encode_masked(self, features: Tensor, feature_lengths: Tensor) -> MaskedPass:
        seen: dict[str, Any] = {}

        def hide(frames: Tensor, lengths: Tensor, latents: Latents | None = None) -> Tensor:
            size = frames.shape[1]
            mask = self.draw_mask(-(-lengths // self.stride), -(-size // self.stride))
            filler = latents.mask_embedding if latents else self.mask_embedding
            assert filler is not None
            unmasked = zero_padding(latents.normalized if latents else frames, lengths)
            seen.update(mask=mask, unmasked=unmasked, cnn_output=latents and latents.raw)
            hidden = mask.repeat_interleave(self.stride, dim=1)[:, :size, None]
            return torch.where(hidden, filler.to(frames.dtype), frames)

        layers, lengths = self.acoustic.encoder.layer_outputs(features, feature_lengths, hide)
        size = layers[-1].shape[1]
        mask = nn.functional.pad(seen["mask"], (0, size - seen["mask"].shape[1])) & valid_mask(lengths, size)
        unmasked = nn.functional.pad(seen["unmasked"], (0, 0, 0, size * self.stride - seen["unmasked"].shape[1]))
        return MaskedPass(
            zero_padding(layers[-1], lengths),
            lengths,
            mask & (mask.sum(dim=1, keepdim=True) > 1),  # a lone frame has nothing to be told apart from
            unmasked.reshape(len(unmasked), size, -1),
            seen["cnn_output"],
        )

    @torch.no_grad()
    def _probe(self) -> tuple[Tensor, Latents | None, Tensor]:
        """What the masking point receives and the encoder returns, so that no encoder has to declare their shapes."""
        seen = []

        def watch(frames: Tensor, lengths: Tensor, latents: Latents | None = None) -> Tensor:
            seen.append((frames, latents))
            return frames

        samples = _PROBE_SECONDS * self.acoustic.sample_rate
        features = self.acoustic.eval().features(torch.zeros(1, samples), torch.tensor([samples]))
        layers, _ = self.acoustic.encoder.layer_outputs(*features, watch)
        self.acoustic.train()
        if not seen:
            raise ValueError(f"{type(self.acoustic.encoder).__name__}.layer_outputs must call its mask_fn")
        return *seen[0], layers[-1]
