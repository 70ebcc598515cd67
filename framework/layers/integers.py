"""Arithmetic in eight bits, which an exporter replaces by its runtime's own operators."""

import torch
from torch import Tensor
from torch.overrides import wrap_torch_function


@wrap_torch_function(lambda x, dtype: (x,))
def round_to(x: Tensor, dtype: torch.dtype) -> Tensor:
    """The nearest values that an int8 or a uint8 can hold."""
    limits = torch.iinfo(dtype)
    return x.round().clamp(limits.min, limits.max).to(dtype)


@wrap_torch_function(lambda left, right: (left, right))
def integer_product(left: Tensor, right: Tensor) -> Tensor:
    """uint8 (..., M, K) times int8 (..., K, N), as float32.

    Keep ``right`` within 64 of zero. Without VNNI, x86 adds each two products in 16 bits, and clips the sum.
    """
    return left.float() @ right.float()
