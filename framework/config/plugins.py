"""Running users' own modules, so that their classes register themselves."""

import functools
import importlib
import sys
from pathlib import Path

from framework.utils.errors import UserError

ENTRY_POINT_GROUP = "speechtask.plugins"


def import_user_module(reference: str) -> None:
    """Import ``my_file.py`` or ``my.package``."""
    name = reference
    if reference.endswith(".py"):
        path = Path(reference).resolve()
        if not path.is_file():
            raise UserError(f"--import_module: {reference} does not exist")
        # Through sys.path, so that loader workers started with spawn can import it too.
        name = path.stem
        sys.path.append(str(path.parent))
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(f"--import_module {reference}: {error}") from None
    if reference.endswith(".py") and Path(module.__file__ or "").resolve() != path:
        raise UserError(f"--import_module {reference}: another module is already called '{name}'. Rename the file.")


@functools.cache
def import_installed_plugins() -> None:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        entry_point.load()
