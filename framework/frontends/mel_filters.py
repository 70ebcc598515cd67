"""Triangular mel filter banks, as (bins, n_mels) matrices.

Rounding in the filters moves the features beside a strong tone by up to 4e-4, so each bank is computed in the precision
that the models which use it were trained with.
"""

import math

import torch
from torch import Tensor

# Slaney's scale is linear up to 1 kHz, which is 15 mel, and logarithmic above.
_KNEE_HERTZ, _KNEE_MEL = 1000, 15
_HERTZ_PER_MEL = 200 / 3
_LOG_STEP = math.log(6.4) / 27
_KALDI_LOWEST_HERTZ = 20


def slaney_filters(bins: Tensor, fmin: float, fmax: float, n_mels: int, equal_area: bool) -> Tensor:
    """Filters on Slaney's scale for (bins,) frequencies, in their precision. Without ``equal_area``, peaks are 1."""
    mels = torch.linspace(_slaney_mel(fmin), _slaney_mel(fmax), n_mels + 2, dtype=bins.dtype)
    edges = torch.where(mels < _KNEE_MEL, mels * _HERTZ_PER_MEL, _KNEE_HERTZ * ((mels - _KNEE_MEL) * _LOG_STEP).exp())
    filters = _triangles(bins, edges)
    return filters * (2 / (edges[2:] - edges[:-2])) if equal_area else filters


def kaldi_filters(n_fft: int, n_mels: int, sample_rate: int) -> Tensor:
    """Kaldi's filters, which are triangles on the mel axis and leave out the Nyquist bin."""
    low, high = (1127 * math.log(1 + hertz / 700) for hertz in (_KALDI_LOWEST_HERTZ, sample_rate / 2))
    edges = low + torch.arange(n_mels + 2) * ((high - low) / (n_mels + 1))
    bins = torch.arange(n_fft // 2) * (sample_rate / n_fft)
    return _triangles(1127 * (1 + bins / 700).log(), edges)


def _slaney_mel(hertz: float) -> float:
    return hertz / _HERTZ_PER_MEL if hertz < _KNEE_HERTZ else _KNEE_MEL + math.log(hertz / _KNEE_HERTZ) / _LOG_STEP


def _triangles(bins: Tensor, edges: Tensor) -> Tensor:
    """(bins,) and (n_mels + 2,) to (bins, n_mels). Each triangle spans from one neighbour's peak to the other's."""
    left, peak, right = edges[:-2], edges[1:-1], edges[2:]
    bins = bins[:, None]
    return torch.minimum((bins - left) / (peak - left), (right - bins) / (right - peak)).clamp(min=0)
