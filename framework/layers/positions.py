"""Position encodings, computed for any length."""

import torch
from torch import Tensor


def _angles(places: Tensor, size: int) -> Tensor:
    """(...) places to (..., size / 2) angles at geometrically spaced frequencies."""
    frequencies = 10000 ** (-torch.arange(0, size, 2, device=places.device, dtype=torch.float32) / size)
    return places[..., None] * frequencies


def sinusoids_at(places: Tensor, size: int) -> Tensor:
    """(..., size) sines and cosines, interleaved, of (...) places, which need not be whole numbers."""
    angles = _angles(places, size)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)[..., :size]


def rotary_table(length: int, head_size: int, device: torch.device) -> Tensor:
    """(2, length, head_size): the factors that ``rotate`` applies."""
    angles = _angles(torch.arange(length, device=device), head_size)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)])


def rotate(x: Tensor, table: Tensor) -> Tensor:
    """Turn (..., T, head_size) by its position, so that dot products depend on distance alone."""
    table = table.to(x.dtype)
    return torch.addcmul(x * table[0], x.roll(x.shape[-1] // 2, dims=-1), table[1])
