"""Weights that were stored before a part of the model got its present name.

A module that has renamed parts lists them in ``former_part_names``, from the former name to the present one. Only the
model can say which names are former: a user's layer may still have parts that are called so.
"""

from collections.abc import Mapping
from typing import TypeVar

from torch import nn

Value = TypeVar("Value")


def present_names(model: nn.Module) -> dict[str, str]:
    """From the former name of each of the model's renamed tensors to its name in ``state_dict``."""
    names = {}
    for path, module in model.named_modules(remove_duplicate=False):
        prefix = f"{path}." if path else ""
        for former, present in getattr(module, "former_part_names", {}).items():
            part = getattr(module, present, None)
            for tensor_name in part.state_dict() if part is not None else ():
                names[f"{prefix}{former}.{tensor_name}"] = f"{prefix}{present}.{tensor_name}"
    return names


def with_present_names(stored: Mapping[str, Value], model: nn.Module) -> dict[str, Value]:
    """The stored weights under the names that this model has for them."""
    names = present_names(model)
    return {names.get(name, name): value for name, value in stored.items()}
