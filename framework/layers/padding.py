"""Keeping padding out of results."""

import torch
from torch import Tensor


def valid_mask(lengths: Tensor, size: int) -> Tensor:
    """(B,) lengths to a (B, size) mask that is True on each clip's own frames."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def zero_padding(x: Tensor, lengths: Tensor) -> Tensor:
    """Set what lies beyond each length in (B, T, ...) to zero, even if it is NaN."""
    mask = valid_mask(lengths, x.shape[1])
    return torch.where(mask.view(*mask.shape, *[1] * (x.ndim - 2)), x, 0)


def masked_mean(x: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, D) to (B, 1, D): the mean over each clip's own frames."""
    return zero_padding(x, lengths).sum(dim=1, keepdim=True) / lengths[:, None, None]
