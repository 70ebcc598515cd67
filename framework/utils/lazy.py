"""Imports that wait until they are needed, so that parsing flags never loads torch."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from framework.utils.errors import UserError


def import_object(reference: str) -> Any:
    """Return what a ``"module:name"`` reference points to."""
    module, _, name = reference.partition(":")
    return getattr(importlib.import_module(module), name)


def lazy_exports(**modules: str) -> Callable[[str], Any]:
    """Make a package's ``__getattr__`` from ``exported_name="module that defines it"`` pairs."""

    def get_export(name: str) -> Any:
        if name not in modules:
            raise AttributeError(name)
        return import_object(f"{modules[name]}:{name}")

    return get_export


def is_installed(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def require_extra(*modules: str) -> None:
    """Refuse to go on without an optional package, naming its install command."""
    if missing := [module for module in modules if not is_installed(module)]:
        raise UserError(f"{missing[0]} is not installed. Install it with: pip install {' '.join(missing)}")
