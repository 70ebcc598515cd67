"""FSDP2: each rank keeps a share of every weight, its gradient and its optimiser state."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from framework.layers.stack import LayerStack
from framework.models.storage import Weights
from framework.train.distributed import World


def shard(model: nn.Module, world: World, dtype: torch.dtype) -> None:
    """Each layer of a LayerStack is gathered while it runs, and the rest of the model for the whole step."""
    mesh = init_device_mesh(world.device.type, (world.size,))
    # On a GPU, layers are gathered in half precision. Otherwise autocast would keep a whole copy of each.
    gathered_dtype = dtype if world.device.type == "cuda" else None
    policy = MixedPrecisionPolicy(gathered_dtype, torch.float32, cast_forward_inputs=False)
    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            # cuDNN would move the weights out of the memory that they are gathered into, and never see another update.
            module.flatten_parameters = lambda: None  # type: ignore[method-assign]
    for stack in [module for module in model.modules() if isinstance(module, LayerStack)]:
        for layer in stack:
            fully_shard(layer, mesh=mesh, mp_policy=policy)
    fully_shard(model, mesh=mesh, reshard_after_forward=True)


def whole(tensor: Tensor) -> Tensor:
    """Every rank must call it."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def own_share(tensor: Tensor, like: Tensor) -> Tensor:
    """This rank's part of a tensor that every rank has whole."""
    if not isinstance(like, DTensor):
        return tensor
    return distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None)


def gather_weights(model: nn.Module, world: World) -> Weights:
    """All of the weights in rank 0's main memory; the other ranks get none."""
    tensors = ((name, whole(tensor)) for name, tensor in model.state_dict().items())
    return {name: tensor.cpu() for name, tensor in tensors if world.is_main}


def scatter_weights(model: nn.Module, weights: Iterable[tuple[str, Tensor]]) -> None:
    """Each rank copies its share of weights that it has read in full."""
    own = model.state_dict()
    for name, tensor in weights:
        own[name].copy_(own_share(tensor, like=own[name]))
