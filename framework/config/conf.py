"""Checking a ``*_conf`` mapping against the constructor that will receive it."""

import inspect
import typing
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from framework.config.argument_types import BOOLEANS, means_none
from framework.utils.errors import UserError, suggest


def conf_parameters(cls: type) -> tuple[dict[str, inspect.Parameter], bool]:
    """Return the constructor's parameters, and whether it takes any other keyword.

    ``**kwargs`` is followed into the base classes, where a subclass normally passes it.
    """
    parameters: dict[str, inspect.Parameter] = {}
    takes_any_key = False
    for base in cls.__mro__[:-1]:
        # nn.Module declares **kwargs only to refuse them.
        if "__init__" not in vars(base) or base.__module__ == "torch.nn.modules.module":
            continue
        _, *own = inspect.signature(vars(base)["__init__"], eval_str=True).parameters.values()
        for parameter in own:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                parameters.setdefault(parameter.name, parameter)
        takes_any_key = any(parameter.kind is parameter.VAR_KEYWORD for parameter in own)
        if not takes_any_key:
            break
    return parameters, takes_any_key


def complete_conf(cls: type, conf: Mapping[str, Any], label: str, supplied: tuple[str, ...] = ()) -> dict[str, Any]:
    """Check every key and value, and fill in the defaults. The task gives the ``supplied`` keys itself."""
    parameters, takes_any_key = conf_parameters(cls)
    settable = {name: parameter for name, parameter in parameters.items() if name not in supplied}
    completed = {name: p.default for name, p in settable.items() if _is_plain(p.default)}
    for key, value in conf.items():
        if key in supplied:
            raise UserError(f"{label}: '{key}' is set by the task and cannot be given")
        if key in settable:
            completed[key] = checked(value, settable[key].annotation, f"{label}: {key}")
        elif takes_any_key:
            completed[key] = value
        else:
            raise UserError(f"{label}: {cls.__name__} has no key '{key}'. {suggest(str(key), settable)}")
    # A class may have defaults that depend on its other keys. Being filled in here, they are stored like the rest.
    implied = cls.implied_conf(completed) if hasattr(cls, "implied_conf") else {}
    return completed | {key: value for key, value in implied.items() if key in settable and key not in conf}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, bool | int | float | str)


def checked(value: Any, annotation: Any, label: str) -> Any:
    """Return the first reading of a YAML value that has the annotated type."""
    import typeguard

    if annotation is inspect.Parameter.empty:
        return None if means_none(value) else value
    readings = [None, value, "none"] if means_none(value) else [value]
    if isinstance(value, list):
        readings.append(tuple(value))
    elif isinstance(value, str) and value.lower() in BOOLEANS:
        readings.append(BOOLEANS[value.lower()])
    elif isinstance(value, str):  # a number in quotes
        for number_type in (int, float):
            with suppress(ValueError):
                readings.append(number_type(value))
    elif isinstance(value, float) and value.is_integer():
        readings.append(int(value))
    for reading in readings:
        # bool is a subclass of int, but `num_blocks: true` is a mistake.
        if isinstance(reading, bool) and {int, float} & {annotation, *typing.get_args(annotation)}:
            continue
        try:
            return typeguard.check_type(
                reading, annotation, collection_check_strategy=typeguard.CollectionCheckStrategy.ALL_ITEMS
            )
        except typeguard.TypeCheckError:
            continue
    expected = annotation.__name__ if type(annotation) is type else str(annotation).replace("typing.", "")
    raise UserError(f"{label} must be {expected}, got {value!r}")


def require_positive(**values: float) -> None:
    """For constructors: ``ClassChoices.build`` reports the ValueError as a mistake in the conf."""
    for name, value in values.items():
        if not value > 0:
            raise ValueError(f"{name} must be above 0, got {value}")


def require_rate(**values: float) -> None:
    for name, value in values.items():
        if not 0 <= value < 1:
            raise ValueError(f"{name} must be at least 0 and below 1, got {value}")
