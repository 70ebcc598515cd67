"""Normalisation inside an encoder."""

import torch
from torch import Tensor, nn

_MOMENTUM = 0.1


class MaskedBatchNorm(nn.Module):
    """Batch norm whose statistics leave out the padding."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))
        self.bias = nn.Parameter(torch.zeros(size))
        self.register_buffer("running_mean", torch.zeros(size))
        self.register_buffer("running_var", torch.ones(size))

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        """x: (B, T, D), finite in the padding too. valid: (B, T), or None where there is no padding."""
        if not self.training:
            return self._scaled(x - self.running_mean, self.running_var)
        if valid is None:
            valid = x.new_ones(x.shape[:2], dtype=torch.bool)
        count = valid.sum()
        shares = valid.flatten() / count
        with torch.autocast(x.device.type, enabled=False):
            mean = shares @ x.float().flatten(0, 1)
            x = x - mean
            variance = shares @ x.square().flatten(0, 1)
        with torch.no_grad():
            unbiased = variance * count / (count - 1).clamp(min=1)
            for running, value in ((self.running_mean, mean), (self.running_var, unbiased)):
                # The trainer skips a step that overflowed, which must leave no trace here either.
                running.lerp_(torch.where(unbiased.isfinite(), value, running), _MOMENTUM)
        return self._scaled(x, variance)

    def _scaled(self, centred: Tensor, variance: Tensor) -> Tensor:
        return torch.addcmul(self.bias, centred, self.weight * torch.rsqrt(variance + 1e-5))


def use_classic_epsilon(module: nn.Module) -> None:
    """Give every layer norm the 1e-12 of the published models, where PyTorch has 1e-5."""
    for part in module.modules():
        if isinstance(part, nn.LayerNorm):
            part.eps = 1e-12
