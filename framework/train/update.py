"""From accumulated gradients to new weights: the mean, clipping, and skipping what is not finite."""

from typing import Any

import torch
from torch import Tensor, nn

from framework.train.sharded_tensors import is_sharded, whole


def update_weights(optimizer: Any, parameters: list[nn.Parameter], scale: Tensor, clip: float) -> Tensor:
    """Step with the gradients times ``scale``, unless that is 0 or they are not finite. Returns their norm.

    A fused optimiser scales them by itself. On a GPU it skips by itself too, so the host never waits for the result.
    """
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if not gradients:
        return scale * 0
    norm = whole(nn.utils.get_total_norm(gradients, foreach=True)) * scale
    factor = scale * (clip / (norm + 1e-6)).clamp(max=1) if clip else scale
    usable = norm.isfinite() & (scale > 0)
    is_fused = optimizer.defaults.get("fused") and not is_sharded(gradients[0])
    if is_fused and (norm.is_cuda or usable):
        optimizer.grad_scale, optimizer.found_inf = 1 / factor, (~usable).float()
        optimizer.step()
    elif usable:
        torch._foreach_mul_(gradients, float(factor))
        optimizer.step()
    return norm
