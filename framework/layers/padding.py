"""Keeping padding out of results."""

import torch
from torch import Tensor


def valid_mask(lengths: Tensor, size: int) -> Tensor:
    """(B,) lengths to a (B, size) mask that is True on each clip's own frames."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def valid_mask_if_padded(lengths: Tensor, size: int) -> Tensor | None:
    """``valid_mask``, or None where no clip is padded, because any mask rules out a GPU's flash attention.

    The host waits for the lengths, so call this once for a stack, not in each layer. A traced graph must serve every
    batch, and always gets the mask.
    """
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or _any_is_shorter(lengths, size):
        return valid_mask(lengths, size)
    return None


def _any_is_shorter(lengths: Tensor, size: int) -> bool:
    return bool((lengths < size).any())


def zero_padding(x: Tensor, lengths: Tensor) -> Tensor:
    """Set what lies beyond each length in (B, T, ...) to zero, even if it is NaN."""
    mask = valid_mask(lengths, x.shape[1])
    return torch.where(mask.view(*mask.shape, *[1] * (x.ndim - 2)), x, 0)


def masked_mean(x: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, D) to (B, 1, D): the mean over each clip's own frames."""
    return zero_padding(x, lengths).sum(dim=1, keepdim=True) / lengths[:, None, None]
