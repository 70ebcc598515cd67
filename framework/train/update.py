"""From accumulated gradients to new weights: the mean, clipping, and skipping what is not finite."""

from typing import Any

import torch
from torch import Tensor, nn


def update_weights(optimizer: Any, parameters: list[nn.Parameter], scale: Tensor, clip: float) -> Tensor:
    """Step with the gradients times ``scale``, unless that is 0 or they are not finite. Returns their norm.

    A fused optimiser scales them by itself. On a GPU it skips by itself too, so the host never waits for the result.
    """
    gradients = [p.grad for p in parameters if p.grad is not None]
    if not gradients:
        return scale * 0
    norm: Any = nn.utils.get_total_norm(gradients, foreach=True)
    is_sharded = hasattr(norm, "full_tensor")
    norm = (norm.full_tensor() if is_sharded else norm) * scale
    factor = scale * (clip / (norm + 1e-6)).clamp(max=1) if clip else scale
    usable = norm.isfinite() & (scale > 0)
    if optimizer.defaults.get("fused") and not is_sharded and (norm.is_cuda or usable):
        optimizer.grad_scale, optimizer.found_inf = 1 / factor, (~usable).float()
        optimizer.step()
    elif usable:
        torch._foreach_mul_(gradients, float(factor))
        optimizer.step()
    return norm
