"""FSDP2: each rank keeps a share of every weight, its gradient and its optimiser state."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from framework.layers.stack import LayerStack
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
