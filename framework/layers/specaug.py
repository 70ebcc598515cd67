"""SpecAugment: masking random bands and stretches of the features in training."""

import torch
from torch import Tensor

from framework.config.conf import require_rate
from framework.layers.padding import zero_padding
from framework.layers.transform import AbsTransform

_GAIN_KNOTS = 6


class SpecAug(AbsTransform):
    """Time masks scale with each clip's own length. Masked values become 0, the mean after normalising.

    Args:
        max_freq_mask_width, max_time_mask_width: a limit in bands or frames, to use instead of the ratio.
        time_warp_window: move a random frame by up to this many, stretching one side and squeezing the other.
        stack_frames: the front end's, so that the same bands are masked in each frame of a stack.
        band_gain: the spread of a smooth random curve that is added across the bands, as another microphone would.
        time_stretch: make a batch up to this many times longer or shorter, as another speaking rate would.
    """

    regularization_share = 1.0  # of the masks' widths; the trainer raises this from 0 on every module that has it

    def __init__(
        self,
        input_size: int,
        num_freq_mask: int = 2,
        max_freq_mask_ratio: float = 0.2,
        num_time_mask: int = 4,
        max_time_mask_ratio: float = 0.05,
        max_freq_mask_width: int | None = None,
        max_time_mask_width: int | None = None,
        time_warp_window: int = 0,
        stack_frames: int = 1,
        band_gain: float = 0.0,
        time_stretch: float = 1.0,
    ) -> None:
        super().__init__(input_size)
        require_rate(max_freq_mask_ratio=max_freq_mask_ratio, max_time_mask_ratio=max_time_mask_ratio)
        if min(num_freq_mask, num_time_mask, max_freq_mask_width or 0, max_time_mask_width or 0, time_warp_window) < 0:
            raise ValueError("the number of masks, their widths and time_warp_window cannot be negative")
        if stack_frames < 1 or input_size % stack_frames:
            raise ValueError(f"stack_frames must divide the {input_size} features of a frame")
        if not 1 <= time_stretch <= 2:
            raise ValueError("time_stretch must be from 1, which changes nothing, to 2")
        self.freq_masks = num_freq_mask, max_freq_mask_ratio, max_freq_mask_width
        self.time_masks = num_time_mask, max_time_mask_ratio, max_time_mask_width
        self.time_warp_window = time_warp_window
        self.stack_frames = stack_frames
        self.band_gain = band_gain
        self.time_stretch = time_stretch

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if not self.training:
            return x, lengths
        if self.time_stretch > 1:
            # One factor for the batch adds no padding, and keeps the channels of a clip together.
            exponent = (2 * float(torch.rand(())) - 1) * self.regularization_share
            x, lengths = _stretched(x, lengths, self.time_stretch**exponent)
        if self.time_warp_window:
            x = _warped(x, lengths, self.time_warp_window)
        frames = _random_spans(lengths, x.shape[1], *self.time_masks, self.regularization_share)
        size = x.shape[2] // self.stack_frames
        bands = _random_spans(torch.full_like(lengths, size), size, *self.freq_masks, self.regularization_share)
        if self.band_gain:
            knots = torch.randn(len(x), 1, _GAIN_KNOTS, device=x.device) * (self.band_gain * self.regularization_share)
            curve = torch.nn.functional.interpolate(knots, size, mode="linear", align_corners=True)
            x = zero_padding(x + curve.repeat(1, 1, self.stack_frames), lengths)
        return x.masked_fill(frames[:, :, None] | bands.repeat(1, self.stack_frames)[:, None, :], 0), lengths


def _random_spans(
    lengths: Tensor, size: int, count: int, max_ratio: float, max_width: int | None, share: float
) -> Tensor:
    """(B, size), True inside ``count`` random spans within each length."""
    width_draw, start_draw = torch.rand(2, len(lengths), count, 1, device=lengths.device)
    lengths = lengths[:, None, None]
    widest = (lengths * max_ratio).floor() if max_width is None else lengths.clamp(max=max_width)
    widths = (width_draw * share * (widest + 1)).long()
    starts = (start_draw * (lengths - widths + 1)).long()
    positions = torch.arange(size, device=lengths.device)
    return ((positions >= starts) & (positions < starts + widths)).any(dim=1)


def _stretched(x: Tensor, lengths: Tensor, factor: float) -> tuple[Tensor, Tensor]:
    """(B, T, F) to about (B, T * factor, F), with the new lengths."""
    last = lengths[:, None] - 1
    places = torch.arange(int((x.shape[1] - 1) * factor) + 1, device=x.device) / factor
    lengths = (places <= last).sum(dim=1)
    return zero_padding(_frames_at(x, places.minimum(last)), lengths), lengths


def _warped(x: Tensor, lengths: Tensor, window: int) -> Tensor:
    """(B, T, F) to the same. A clip too short for the window stays as it is."""
    place_draw, move_draw = torch.rand(2, len(lengths), 1, device=x.device)
    last, steps = lengths[:, None] - 1, torch.arange(x.shape[1], device=x.device)
    old = window + 1 + place_draw * (last - 2 * window - 2)
    new = old + (2 * move_draw - 1) * window
    places = torch.where(steps < new, steps * old / new, last - (last - steps) * (last - old) / (last - new))
    places = torch.where(last >= 2 * window + 2, places, steps).minimum(last)
    return _frames_at(x, places)


def _frames_at(x: Tensor, places: Tensor) -> Tensor:
    """(B, T, F) at the fractional frames (B, T'), interpolated linearly."""
    rows = torch.arange(len(x), device=x.device)[:, None]
    return torch.lerp(x[rows, places.long()], x[rows, places.ceil().long()], places.frac()[:, :, None])
