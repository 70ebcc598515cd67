"""SpecAugment: masking random bands and stretches of the features in training."""

import torch
from torch import Tensor

from framework.config.conf import require_rate
from framework.layers.transform import AbsTransform


class SpecAug(AbsTransform):
    """Time masks scale with each clip's own length. Masked values become 0, the mean after normalising."""

    def __init__(
        self,
        input_size: int,
        num_freq_mask: int = 2,
        max_freq_mask_ratio: float = 0.2,
        num_time_mask: int = 4,
        max_time_mask_ratio: float = 0.05,
    ) -> None:
        super().__init__(input_size)
        require_rate(max_freq_mask_ratio=max_freq_mask_ratio, max_time_mask_ratio=max_time_mask_ratio)
        if min(num_freq_mask, num_time_mask) < 0:
            raise ValueError("the number of masks cannot be negative")
        self.freq_masks = num_freq_mask, max_freq_mask_ratio
        self.time_masks = num_time_mask, max_time_mask_ratio

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            return x, lengths
        frames = _random_spans(lengths, x.shape[1], *self.time_masks)
        bands = _random_spans(torch.full_like(lengths, x.shape[2]), x.shape[2], *self.freq_masks)
        return x.masked_fill(frames[:, :, None] | bands[:, None, :], 0), lengths


def _random_spans(lengths: Tensor, size: int, count: int, max_ratio: float) -> Tensor:
    """(B, size), True inside ``count`` random spans within each length."""
    width_draw, start_draw = torch.rand(2, len(lengths), count, 1, device=lengths.device)
    lengths = lengths[:, None, None]
    widths = (width_draw * ((lengths * max_ratio).floor() + 1)).long()
    starts = (start_draw * (lengths - widths + 1)).long()
    positions = torch.arange(size, device=lengths.device)
    return ((positions >= starts) & (positions < starts + widths)).any(dim=1)
