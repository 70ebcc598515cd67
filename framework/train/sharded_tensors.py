"""Tensors of which FSDP gives each rank a share. Telling them from others needs none of its slow imports."""

from typing import Any

from torch import Tensor


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "full_tensor")


def whole(tensor: Any) -> Tensor:
    """Every rank must call it."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def own_share(tensor: Tensor, like: Any) -> Tensor:
    """This rank's part of a tensor that every rank has whole."""
    if not is_sharded(like):
        return tensor
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None)
