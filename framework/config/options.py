"""Typed option groups: each field of a dataclass is a flag of the same name."""

import argparse
import dataclasses
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from framework.config.argument_types import boolean, optional

Options = TypeVar("Options")


def option(default: Any, convert: Callable[[str], Any], help: str, **argparse_settings: Any) -> Any:
    """A dataclass field with its flag's converter and help. A default of None also allows ``none``."""
    settings = {"type": optional(convert) if default is None else convert, "help": help, **argparse_settings}
    if convert is boolean:
        settings |= {"nargs": "?", "const": True, "metavar": "BOOL"}
    elif "choices" not in settings:
        settings.setdefault("metavar", "N")
    return dataclasses.field(default=default, metadata=settings)


def switch(help: str) -> Any:
    """A field whose flag takes no value, so that it may stand before a positional argument."""
    return dataclasses.field(default=False, metadata={"action": "store_true", "help": help})


def add_options(
    parser: argparse.ArgumentParser, options_class: Any, title: str, without: Collection[str] = ()
) -> argparse._ArgumentGroup:
    group = parser.add_argument_group(title)
    for field in dataclasses.fields(options_class):
        if field.name not in without:
            group.add_argument(f"--{field.name}", default=field.default, **field.metadata)
    return group


def option_names(options_class: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(options_class))


def read_options(options_class: type[Options], args: argparse.Namespace) -> Options:
    return options_class(**{name: getattr(args, name) for name in option_names(options_class) if name in args})
