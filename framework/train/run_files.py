"""Where a run keeps its config and checkpoints. Parsing flags needs to know, so this imports no torch."""

import re
from pathlib import Path
from typing import Any

from framework.config.stored import is_run_config, read_config

RUN_CONFIG_FILE = "config.yaml"
CHECKPOINT_FOLDER = "checkpoints"
CHECKPOINT_NAME = r"step_\d{8,}\.(pt|dcp)"
BEST_WEIGHTS_NAME = r"best_\d{8,}\.safetensors"


def files_named(folder: Path, pattern: str) -> list[Path]:
    """In order. A folder that cannot be listed is an error, since to a glob it would look like a new run's."""
    if not folder.is_dir():
        return []
    return sorted(path for path in folder.iterdir() if re.fullmatch(pattern, path.name))


def begun_run(folder: Path) -> dict[str, Any]:
    """The settings of the run that has a checkpoint in this folder, if there is one."""
    path = folder / RUN_CONFIG_FILE
    has_begun = path.is_file() and files_named(folder / CHECKPOINT_FOLDER, CHECKPOINT_NAME) and is_run_config(path)
    return read_config(path) if has_begun else {}
