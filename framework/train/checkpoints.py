"""Checkpoints to resume from, and the best weights so far."""

import logging
import zipfile
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from framework.models.storage import Weights, read_weights
from framework.utils.errors import UserError, first_line
from framework.utils.files import atomic_path

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1


@dataclass
class Progress:
    """Where a run stands. Random streams and the data order follow from the step."""

    step: int = 0
    validated_step: int = 0
    best: list[tuple[list[float], int]] = field(default_factory=list)  # (rank, step), the best first
    validations_since_best: int = 0
    bad_steps_in_a_row: int = 0

    @property
    def best_steps(self) -> list[int]:
        return [step for _, step in self.best]


class Checkpoints:
    """Keeps the two newest checkpoints, and every set of best weights that either of them refers to."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._previous: tuple[int, list[int]] | None = None

    def checkpoint_path(self, step: int) -> Path:
        return self.folder / f"step_{step:08d}.pt"

    def weights_path(self, step: int) -> Path:
        return self.folder / f"best_{step:08d}.safetensors"

    def existing(self) -> list[Path]:
        return sorted(self.folder.glob("step_*.pt"))

    def save(self, state: dict[str, Any], progress: Progress) -> None:
        with atomic_path(self.checkpoint_path(progress.step)) as partial:
            try:
                torch.save({"format_version": FORMAT_VERSION, "progress": asdict(progress), **state}, partial)
            except RuntimeError as error:
                raise OSError(f"cannot write a checkpoint in {self.folder}. Is the disk full?") from error
        step, best_steps = self._previous or (progress.step, [])
        self._prune({step, progress.step}, {*best_steps, *progress.best_steps})
        self._previous = progress.step, progress.best_steps

    def load_newest(self) -> tuple[dict[str, Any], Progress] | None:
        paths = self.existing()
        for path in reversed(paths):
            try:
                with zipfile.ZipFile(path) as archive:
                    if archive.testzip() is not None:
                        raise ValueError("wrong checksum")
                state = torch.load(path, map_location="cpu", weights_only=True)
            except Exception as error:  # a damaged file fails in many ways
                logger.warning("%s is damaged (%s); falling back to the checkpoint before it", path, first_line(error))
                continue
            if state.get("format_version") != FORMAT_VERSION:
                raise UserError(f"{path} has checkpoint format {state.get('format_version')}. Upgrade speechtask.")
            progress = Progress(**state["progress"])
            self._previous = progress.step, progress.best_steps
            return state, progress
        if paths:
            raise UserError(f"no checkpoint in {self.folder} can be read. To start again, use a new --output_dir.")
        return None

    def average(self, steps: Sequence[int]) -> Weights:
        """The mean of some best weights. Counters keep the first one's value."""
        first = read_weights(self.weights_path(steps[0]))
        sums = {name: tensor.double() for name, tensor in first.items() if tensor.is_floating_point()}
        for step in steps[1:]:
            other = read_weights(self.weights_path(step))
            sums = {name: total + other[name] for name, total in sums.items()}
        return first | {name: (total / len(steps)).to(first[name].dtype) for name, total in sums.items()}

    def _prune(self, checkpoint_steps: Collection[int], best_steps: Collection[int]) -> None:
        keep = {*map(self.checkpoint_path, checkpoint_steps), *map(self.weights_path, best_steps)}
        for pattern in ("step_*.pt", "best_*.safetensors", ".partial.*"):
            for path in set(self.folder.glob(pattern)) - keep:
                path.unlink()
