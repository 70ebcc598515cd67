"""Low-rank adaptation (LoRA): a frozen dense layer learns through the product of two thin matrices.

An adapter is two more parameters of its layer, so every other weight keeps its name.
"""

from collections.abc import Container, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from framework.layers.stack import LayerStack
from framework.models.storage import Weights
from framework.utils.errors import UserError

_DOWN, _UP = "lora_down", "lora_up"
_ALPHA = 32  # the product is scaled by this over the rank, so that one learning rate suits every rank


def add_adapters(model: nn.Module, pretrained: Container[str], rank: int) -> None:
    """Freeze the weights of these names in the acoustic model and in stacks of layers, and adapt the dense ones.

    The rest is trained whole: whatever is new, and the heads, whose rows may stand for other tokens than before.
    """
    stacks = (f"{name}." for name, module in model.named_modules() if isinstance(module, LayerStack))
    body = ("acoustic.", *stacks)
    layers = []
    for name, parameter in model.named_parameters():
        if name in pretrained and name.startswith(body) and parameter.requires_grad:
            parameter.requires_grad_(False)
            owner = model.get_submodule(name.rpartition(".")[0])
            # A subclass, such as the one in nn.MultiheadAttention, may never be called.
            if type(owner) is nn.Linear and parameter is owner.weight:
                layers.append(owner)
    if not layers:
        raise UserError("--lora_rank needs dense layers to adapt, and the pretrained model has none that are trained")
    for layer in layers:
        _add_adapter(layer, rank)


def merge_adapters(weights: Mapping[str, Tensor]) -> Weights:
    """The weights of the same model without adapters. Those of a model that has none stay as they are."""
    merged = dict(weights)
    for layer in [name.removesuffix(_UP) for name in weights if name.endswith(f".{_UP}")]:
        up, down = merged.pop(layer + _UP), merged.pop(layer + _DOWN)
        merged[f"{layer}weight"] = weights[f"{layer}weight"] + (up @ down) * (_ALPHA / len(down))
    return merged


def idle_adapters(model: nn.Module) -> Weights:
    """Values for all of a model's adapters that change nothing, to go with weights that have been merged."""
    adapters = ((name, p) for name, p in model.named_parameters() if name.endswith((f".{_DOWN}", f".{_UP}")))
    return {name: torch.zeros(parameter.shape) for name, parameter in adapters}


def _add_adapter(layer: nn.Linear, rank: int) -> None:
    bound = layer.in_features**-0.5
    down = torch.empty(rank, layer.in_features).uniform_(-bound, bound)  # on the CPU, to be the same on any device
    layer.register_parameter(_DOWN, nn.Parameter(down.to(layer.weight)))
    layer.register_parameter(_UP, nn.Parameter(layer.weight.new_zeros(layer.out_features, rank)))
    # Beside the layer and not in its weight, whose gradient is then never computed: a third of the arithmetic.
    layer.register_forward_hook(_adapted_output)


def _adapted_output(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    low_rank = nn.functional.linear(inputs[0], layer.lora_down) * (_ALPHA / len(layer.lora_down))
    return output + nn.functional.linear(low_rank, layer.lora_up)
