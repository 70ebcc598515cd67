"""Converters for the ``type=`` of a flag."""

import math
import os
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Number = TypeVar("Number", int, float)

BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def means_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in ("none", "null"))


def boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ArgumentTypeError(f"expected true or false, got '{text}'")
    return BOOLEANS[text.lower()]


def optional(convert: Callable[[str], T]) -> Callable[[str], T | None]:
    """Let a flag also take ``none``."""
    return lambda text: None if means_none(text) else convert(text)


def output_folder(text: str) -> Path:
    """Checked at once, since the first write may come after hours of work."""
    folder = Path(os.path.expanduser(text))
    if file := next((path for path in (folder, *folder.parents) if path.is_file()), None):
        raise ArgumentTypeError(f"{file} is a file, and a folder is needed")
    return folder


def _number(kind: type[Number], accept: Callable[[float], bool], expected: str) -> Callable[[str], Number]:
    def convert(text: str) -> Number:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not (math.isfinite(value) and kind(value) == value and accept(value)):
            raise ArgumentTypeError(f"expected {expected}, got '{text}'")
        return kind(value)

    return convert


positive_int = _number(int, lambda value: value > 0, "a whole number above 0")
non_negative_int = _number(int, lambda value: value >= 0, "a whole number, 0 or more")
sample_rate = _number(int, lambda value: 1000 <= value <= 192_000, "a rate from 1000 to 192000 Hz")
positive_float = _number(float, lambda value: value > 0, "a number above 0")
non_negative_float = _number(float, lambda value: value >= 0, "a number, 0 or more")
probability = _number(float, lambda value: 0 <= value <= 1, "a number from 0 to 1")
