"""Checkpoints to resume from, and the best weights so far."""

import errno
import logging
import re
import shutil
import textwrap
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from framework.layers.former_names import with_present_names
from framework.models.lora import idle_adapters
from framework.models.storage import Weights, read_weights, write_weights
from framework.train.distributed import World
from framework.train.engine import Engine
from framework.train.frozen import (
    FROZEN_FILE,
    REFERENCE_SUFFIX,
    Digests,
    FrozenWeights,
    is_readable,
    read_frozen,
    read_intact,
    references_in,
    with_frozen_weights,
    with_references,
)
from framework.train.ranking import SortKey, Validation
from framework.train.run_files import BEST_WEIGHTS_NAME, CHECKPOINT_NAME, files_named
from framework.utils.errors import TrainingError, UserError, first_line
from framework.utils.files import atomic_path
from framework.utils.outputs import Outputs

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2
READABLE_VERSIONS = (1, 2)  # the first had no references to frozen weights
_ANY_NAME = "|".join([CHECKPOINT_NAME, BEST_WEIGHTS_NAME, re.escape(FROZEN_FILE)])


@dataclass
class Progress:
    """Where a run stands. Random streams and the data order follow from the step."""

    step: int = 0
    validated_step: int = 0
    best: list[Validation] = field(default_factory=list)  # the best first
    validations_since_best: int = 0
    bad_steps_in_a_row: int = 0

    @property
    def best_steps(self) -> list[int]:
        return [validation.step for validation in self.best]

    @property
    def is_at_best(self) -> bool:
        return bool(self.best) and self.best[0].step == self.step

    def as_stored(self) -> dict[str, Any]:
        """In plain lists and numbers, which are all that a checkpoint may hold besides tensors."""
        return asdict(self) | {"best": [(list(key), step) for key, step in self.best]}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Progress":
        best = [Validation(SortKey(*key), step) for key, step in stored["best"]]
        return replace(cls(**stored), best=best)


class Checkpoints:
    """Keeps the two newest checkpoints, every set of best weights that either refers to, and the frozen weights."""

    suffix = ".pt"

    def __init__(self, folder: Path, outputs: Outputs) -> None:
        self.folder, self.outputs = folder, outputs
        self.frozen = FrozenWeights(folder, outputs)
        self._previous = Progress()  # at the last checkpoint

    def checkpoint_path(self, step: int) -> Path:
        return self.folder / f"step_{step:08d}{self.suffix}"

    def weights_path(self, step: int) -> Path:
        return self.folder / f"best_{step:08d}.safetensors"

    def files(self) -> list[Path]:
        """The run's own, going by their names. A user may keep other files beside them."""
        return files_named(self.folder, _ANY_NAME)

    def existing(self) -> list[Path]:
        return files_named(self.folder, CHECKPOINT_NAME)

    def save(self, engine: Engine, progress: Progress, best_weights: Weights | None) -> None:
        """Write a checkpoint, and its weights if they are among the best. Every rank must call it."""
        world, path = engine.world, self.checkpoint_path(progress.step)
        frozen = self.frozen.store(engine, progress.step)
        if best_weights is not None:
            world.on_main(lambda: self._save_weights(progress.step, with_references(best_weights, frozen)))
        world.on_main(lambda: self.outputs.reserve([path]))
        self.write(path, engine, {"format_version": FORMAT_VERSION, "progress": progress.as_stored()}, frozen)
        if self._previous.step != progress.step:
            world.on_main(lambda: self._prune(kept=[self._previous, progress]))
        self._previous = replace(progress)

    def restore(self, engine: Engine, published: Path, starting_weights: Callable[[], Weights]) -> Progress:
        """Load the newest checkpoint that is not damaged. Every rank must call it.

        Rank 0 judges that for all. Any other failure, on any rank, stops them all and changes nothing.

        Args:
            published: the model folder's weights, which are a copy of the very best.
            starting_weights: makes the run's first weights again, should the file of frozen ones be damaged.
        """
        world = engine.world
        path = world.on_main(lambda: self._newest_intact(world))

        def read() -> tuple[dict[str, Any], Progress]:
            with _resuming(path, world):
                content = self.read(path)
                if (version := content.get("format_version")) not in READABLE_VERSIONS:
                    raise UserError(f"{path} has checkpoint format {version}. Upgrade speechtask.")
                return content, Progress.from_stored(content["progress"])

        content, progress = world.on_each(read)

        def repair_frozen_weights() -> None:
            digests = set(self.references(content).values())
            for best in filter(is_readable, map(self.weights_path, progress.best_steps)):
                digests.update(_references_in_file(best).values())
            self.frozen.repair(digests, sources=[partial(read_weights, published), starting_weights])

        def load() -> None:
            with _resuming(path, world):
                self.load(path, content, engine)

        world.on_main(repair_frozen_weights)
        world.on_each(load)
        self._previous = replace(progress)
        return world.on_main(lambda: self._without_lost_weights(progress, published, engine.model))

    def average(self, steps: Sequence[int], model: nn.Module) -> Iterator[tuple[str, Tensor]]:
        """The mean of some best weights, one tensor at a time. Counters keep the first one's value."""
        paths = [self.weights_path(step) for step in steps]
        try:
            files = [safe_open(path, "pt") for path in paths]
        except SafetensorError as error:
            raise UserError(f"the best weights in {self.folder} are damaged: {first_line(error)}") from None
        # A weight may be frozen in an early file and stored in a later one, but it has only one frozen value.
        references = {name: digest for path in paths for name, digest in _references_in_file(path).items()}
        frozen = with_present_names(read_frozen(references, beside=paths[0]), model)
        # For each file, from a weight's name to its key there. An earlier version may have written some of the files.
        contents = [
            with_present_names({key.removesuffix(REFERENCE_SUFFIX): key for key in file.keys()}, model)  # noqa: SIM118
            for file in files
        ]
        for name in sorted({name for keys in contents for name in keys}):
            tensors = []
            for file, keys in zip(files, contents, strict=True):
                if (key := keys.get(name)) is not None:
                    tensors.append(frozen[name] if key.endswith(REFERENCE_SUFFIX) else file.get_tensor(key))
            yield name, _mean(tensors)

    # What depends on the format

    def write(self, path: Path, engine: Engine, header: dict[str, Any], frozen: Digests) -> None:
        def on_main() -> None:
            state = engine.state_dict()
            if frozen:
                state["model"] = with_references(state["model"], frozen)
            with atomic_path(path) as unfinished:
                try:
                    torch.save(header | state, unfinished)
                except RuntimeError as error:
                    raise OSError(f"cannot write a checkpoint in {self.folder}. Is the disk full?") from error

        engine.world.on_main(on_main)

    def verify(self, path: Path) -> None:
        """Raise an error if the content is not as it was written."""
        verify_archive(path)

    def read(self, path: Path) -> dict[str, Any]:
        """With no collective, so that one rank may fail in it."""
        return torch.load(path, map_location="cpu", weights_only=True)

    def references(self, content: dict[str, Any]) -> Digests:
        return references_in(content["model"], content["model"].get)

    def load(self, path: Path, content: dict[str, Any], engine: Engine) -> None:
        weights = with_present_names(with_frozen_weights(content["model"], path), engine.model)
        engine.load_state_dict(content | {"model": weights})

    def _save_weights(self, step: int, weights: Mapping[str, Tensor]) -> None:
        self.outputs.reserve([self.weights_path(step)])
        write_weights(self.weights_path(step), weights)

    def _newest_intact(self, world: World) -> Path:
        for path in reversed(self.existing()):
            with _resuming(path, world):
                try:
                    self.verify(path)
                    return path
                except Exception as error:  # a damaged file fails in many ways
                    if cause := _system_error_behind(error):
                        raise cause from None
                    damage = first_line(error)
            logger.warning("%s is damaged (%s); falling back to the checkpoint before it", path, damage)
        raise UserError(f"no checkpoint in {self.folder} can be read. To start again, use a new --output_dir.")

    def _without_lost_weights(self, progress: Progress, published: Path, model: nn.Module) -> Progress:
        """Go on without best weights that were deleted or damaged."""
        references = {
            step: set(_references_in_file(path).values())
            for step in progress.best_steps
            if is_readable(path := self.weights_path(step))
        }
        intact = read_intact(self.frozen.path, set().union(*references.values())).keys()
        lost = [step for step in progress.best_steps if step not in references or not references[step] <= intact]
        if lost and lost[0] == progress.best_steps[0] and self.outputs.is_own(published):
            self._save_weights(lost.pop(0), read_weights(published) | idle_adapters(model))
        if not lost:
            return progress
        logger.warning("the best weights of steps %s are missing or damaged, and are no longer counted", sorted(lost))
        if best := [validation for validation in progress.best if validation.step not in lost]:
            return replace(progress, best=best)
        return replace(progress, best=[], validated_step=0, validations_since_best=0)

    def _prune(self, kept: Collection[Progress]) -> None:
        keep = {self.frozen.path}
        for progress in kept:
            keep.add(self.checkpoint_path(progress.step))
            keep.update(map(self.weights_path, progress.best_steps))
        for path in set(self.files()) - keep:
            if self.outputs.is_own(path):
                self.outputs.remove(path)
        for path in files_named(self.folder, rf"\.partial\.({_ANY_NAME})"):  # left by a kill
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def verify_archive(file: Path | IO[bytes]) -> None:
    """What ``torch.save`` writes is a zip archive, whose checksums ``torch.load`` does not look at."""
    with zipfile.ZipFile(file) as archive:
        if archive.testzip() is not None:
            raise ValueError("wrong checksum")


def _system_error_behind(error: BaseException | None) -> BaseException | None:
    """A failure that says nothing about a file's content, and may pass. zipfile wraps some in errors of its own."""
    while error is not None:
        is_bad_offset = isinstance(error, OSError) and error.errno == errno.EINVAL
        if isinstance(error, OSError | MemoryError) and not is_bad_offset:
            return error
        error = error.__context__
    return None


@contextmanager
def _resuming(path: Path, world: World) -> Iterator[None]:
    """Turn a failure into one message that the ranks can share."""
    try:
        yield
    except (UserError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        who = f"rank {world.rank} " if world.size > 1 else ""
        cause = textwrap.shorten(str(error), 300) or type(error).__name__
        raise TrainingError(
            f"{who}cannot resume from {path} ({cause}). Nothing is lost: run the same command again. "
            "To go back to the checkpoint before it instead, delete this one."
        ) from None


def _references_in_file(path: Path) -> Digests:
    with safe_open(path, "pt") as file:
        return references_in(file.keys(), file.get_tensor)


def _mean(tensors: Sequence[Tensor]) -> Tensor:
    first, *others = tensors
    if not first.is_floating_point() or all(other is first for other in others):
        return first
    return (sum(others, first.double()) / len(tensors)).to(first.dtype)
