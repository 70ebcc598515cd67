"""A call from Python, as the words of a command, so that both are checked in one way."""

import argparse
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from framework.config.parser import ArgumentParser
from framework.config.yaml_io import plain


def command_words(words: Sequence[Any], settings: Mapping[str, Any], parser: ArgumentParser) -> list[str]:
    """The words, with any lists among them opened, and then a flag for each setting."""
    command = [_spelled(item) for word in words for item in _items(word)]
    flags = {flag.dest: flag for flag in parser.flags()}
    for name, value in settings.items():
        command += _flag_words(f"--{name}", value, flags.get(name))
    return command


def _flag_words(name: str, value: Any, flag: argparse.Action | None) -> list[str]:
    if flag is not None and flag.nargs == 0:  # a switch
        return [name] if value else []
    if flag is not None and flag.nargs not in (None, "?"):  # a list
        return [name] if value is None else [name, *map(_spelled, _items(value))]
    if name == "--import_module":
        return [f"{name}={_spelled(module)}" for module in _items(value or [])]
    if name == "--config" and value is None:
        return []
    return [f"{name}={_spelled(value)}"]


def _items(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _spelled(value: Any) -> str:
    if isinstance(value, Mapping):
        return json.dumps(plain(dict(value)), ensure_ascii=False)  # JSON is YAML
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)
