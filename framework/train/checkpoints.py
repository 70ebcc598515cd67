"""Checkpoints to resume from, and the best weights so far."""

import logging
import re
import shutil
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from framework.models.storage import read_weights, write_weights
from framework.train.engine import Engine
from framework.utils.errors import UserError, first_line
from framework.utils.files import atomic_path
from framework.utils.outputs import Outputs

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
_NAME = re.compile(r"step_\d{8,}\.(pt|dcp)|best_\d{8,}\.safetensors")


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

    suffix = ".pt"

    def __init__(self, folder: Path, outputs: Outputs) -> None:
        self.folder, self.outputs = folder, outputs
        self._previous: tuple[int, list[int]] | None = None

    def checkpoint_path(self, step: int) -> Path:
        return self.folder / f"step_{step:08d}{self.suffix}"

    def weights_path(self, step: int) -> Path:
        return self.folder / f"best_{step:08d}.safetensors"

    def files(self, prefix: str = "") -> list[Path]:
        """The checkpoints and best weights, going by their names. A user may keep other files beside them."""
        return sorted(
            path for path in self.folder.glob(f"{prefix}*") if _NAME.fullmatch(path.name.removeprefix(prefix))
        )

    def existing(self) -> list[Path]:
        return [path for path in self.files() if path.name.startswith("step_")]

    def save_weights(self, step: int, weights: Mapping[str, Tensor]) -> None:
        self.outputs.reserve([self.weights_path(step)])
        write_weights(self.weights_path(step), weights)

    def save(self, engine: Engine, progress: Progress) -> None:
        """Every rank must call it."""
        header = {"format_version": FORMAT_VERSION, "progress": asdict(progress)}
        path = self.checkpoint_path(progress.step)
        engine.world.on_main(lambda: self.outputs.reserve([path]))
        self.write(path, engine, header)
        step, best_steps = self._previous or (0, [])
        if step != progress.step:
            engine.world.on_main(lambda: self._prune({step, progress.step}, {*best_steps, *progress.best_steps}))
        self._previous = progress.step, progress.best_steps

    def restore(self, engine: Engine) -> Progress:
        """Load the newest checkpoint that can be read."""
        for path in reversed(self.existing()):
            try:
                content = self.read(path)
                if (version := content.get("format_version")) == FORMAT_VERSION:
                    self.load(path, content, engine)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # a damaged file fails in many ways
                logger.warning("%s is damaged (%s); falling back to the checkpoint before it", path, first_line(error))
                continue
            if version != FORMAT_VERSION:
                raise UserError(f"{path} has checkpoint format {version}. Upgrade speechtask.")
            progress = Progress(**content["progress"])
            progress.best = [(rank, step) for rank, step in progress.best]
            self._previous = progress.step, progress.best_steps
            return progress
        raise UserError(f"no checkpoint in {self.folder} can be read. To start again, use a new --output_dir.")

    def without_lost_weights(self, progress: Progress, published: Path) -> Progress:
        """Go on without best weights that were deleted or damaged. The model folder has a copy of the very best."""
        lost = [step for step in progress.best_steps if not _is_readable(self.weights_path(step))]
        if lost and lost[0] == progress.best_steps[0] and self.outputs.is_own(published):
            self.save_weights(lost.pop(0), read_weights(published))
        if not lost:
            return progress
        logger.warning("the best weights of steps %s are missing or damaged, and are no longer counted", sorted(lost))
        if best := [(rank, step) for rank, step in progress.best if step not in lost]:
            return replace(progress, best=best)
        return replace(progress, best=[], validated_step=0, validations_since_best=0)

    def write(self, path: Path, engine: Engine, header: dict[str, Any]) -> None:
        def on_main() -> None:
            with atomic_path(path) as partial:
                try:
                    torch.save(header | engine.state_dict(), partial)
                except RuntimeError as error:
                    raise OSError(f"cannot write a checkpoint in {self.folder}. Is the disk full?") from error

        engine.world.on_main(on_main)

    def read(self, path: Path) -> dict[str, Any]:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise ValueError("wrong checksum")
        return torch.load(path, map_location="cpu", weights_only=True)

    def load(self, path: Path, content: dict[str, Any], engine: Engine) -> None:
        engine.load_state_dict(content)

    def average(self, steps: Sequence[int]) -> Iterator[tuple[str, Tensor]]:
        """The mean of some best weights, one tensor at a time. Counters keep the first one's value."""
        try:
            files = [safe_open(self.weights_path(step), "pt") for step in steps]
        except SafetensorError as error:
            raise UserError(f"the best weights in {self.folder} are damaged: {first_line(error)}") from None
        for name in files[0].keys():  # noqa: SIM118
            tensor = files[0].get_tensor(name)
            if tensor.is_floating_point():
                total = sum((file.get_tensor(name) for file in files[1:]), tensor.double())
                tensor = (total / len(steps)).to(tensor.dtype)
            yield name, tensor

    def _prune(self, checkpoint_steps: Collection[int], best_steps: Collection[int]) -> None:
        keep = {*map(self.checkpoint_path, checkpoint_steps), *map(self.weights_path, best_steps)}
        for path in set(self.files()) - keep:
            if self.outputs.is_own(path):
                self.outputs.remove(path)
        for path in self.files(prefix=".partial."):  # left by a kill
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _is_readable(path: Path) -> bool:
    try:
        with safe_open(path, "pt"):
            return True
    except (FileNotFoundError, SafetensorError):
        return False
