"""Dropout that is quick on a CPU."""

import numpy as np
import torch
from torch import Tensor, nn

from framework.config.conf import require_rate

_LEVELS = 1 << 16  # of one draw


class Dropout(nn.Module):
    """Dropout whose masks on a CPU take 16 random bits an element, where PyTorch's cost more than a small layer.

    Each mask is drawn anew, from a seed that PyTorch's generator gives. So whatever repeats that generator's draws,
    such as a resumed run or gradient checkpointing, repeats the masks.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        require_rate(dropout_rate=rate)
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if self._draws_own_mask(x):
            return x * self._mask(x, 1.0)
        return nn.functional.dropout(x, self.rate) if self.training and self.rate else x

    def add_to(self, residual: Tensor, x: Tensor, share: float = 1.0) -> Tensor:
        """``residual + share * self(x)``, in one pass."""
        if self._draws_own_mask(x):
            return torch.addcmul(residual, x, self._mask(x, share))
        return torch.add(residual, self(x), alpha=share)

    def _draws_own_mask(self, x: Tensor) -> bool:
        if not self.training or self.rate == 0 or torch.compiler.is_compiling():
            return False
        return x.device.type == "cpu" and x.numel() > 0

    def _mask(self, x: Tensor, share: float) -> Tensor:
        """Like x: 0 where an element is dropped, and elsewhere share / (1 - rate)."""
        generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
        draws = generator.random_raw(x.numel() // 4 + 1).view(np.uint16)[: x.numel()]
        is_kept = draws >= int(self.rate * _LEVELS)
        # Multiplying the factor's bits as an integer is twenty times as quick as converting to half precision.
        factor = torch.tensor([share / (1 - self.rate)], dtype=x.dtype)
        bits = factor.view(torch.uint8).numpy().view(f"i{x.element_size()}")
        return torch.from_numpy(is_kept * bits).view(x.dtype).view(x.shape)
