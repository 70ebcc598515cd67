"""Dropout that is quick on a CPU."""

import functools

import torch
from torch import Tensor, nn

from framework.config.conf import require_rate

_POOL_SIZE = 1 << 22
_LEAST_STRIDE = 16


class Dropout(nn.Module):
    """On a CPU, drawing a mask costs more than the layer before it, so a mask is a random view of a pool of draws.

    No draw occurs twice within a row or a column of it. Being a view, it also takes no memory.
    """

    def __init__(self, rate: float) -> None:
        super().__init__()
        require_rate(dropout_rate=rate)
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        mask = self._mask(x, 1.0)
        return nn.functional.dropout(x, self.rate) if mask is None else x * mask

    def add_to(self, residual: Tensor, x: Tensor, share: float = 1.0) -> Tensor:
        """``residual + share * self(x)``, in one pass."""
        mask = self._mask(x, share) if self.training and self.rate else None
        return torch.add(residual, self(x), alpha=share) if mask is None else torch.addcmul(residual, x, mask)

    def _mask(self, x: Tensor, share: float) -> Tensor | None:
        """None where PyTorch's own dropout must serve."""
        if x.device.type != "cpu" or torch.compiler.is_compiling() or x.ndim < 2 or not x.numel():
            return None
        columns = x.shape[-1]
        rows = x.numel() // columns
        # Rows overlap in the pool only where they would not fit side by side in half of it.
        stride = min(columns, _POOL_SIZE // 2 // rows)
        if stride < min(columns, _LEAST_STRIDE) or columns > _POOL_SIZE // 4:
            return None
        start = int(torch.randint(_POOL_SIZE - rows * stride - columns, ()))
        return _pool(self.rate, share, x.dtype).as_strided((rows, columns), (stride, 1), start).view(x.shape)


@functools.lru_cache(maxsize=8)
def _pool(rate: float, share: float, dtype: torch.dtype) -> Tensor:
    """Each element is 0 or share / (1 - rate). It is the same in every process, so that a resumed run is too."""
    with torch.inference_mode(False):
        draws = torch.rand(_POOL_SIZE, generator=torch.Generator().manual_seed(0))
        return ((draws >= rate) * share / (1 - rate)).to(dtype)
