"""Weights that training does not change, stored once for a run.

They lie in one file beside the checkpoints, each under the digest of its content. In a checkpoint or a set of best
weights, the tensor ``NAME`` is then replaced by ``NAME:frozen``, which holds that digest. What has not changed is told
from the content too, so it does not matter how a part was frozen, or who changes it later.
"""

import hashlib
import logging
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from framework.models.storage import Weights, write_weights
from framework.utils.errors import UserError, first_few
from framework.utils.outputs import Outputs

if TYPE_CHECKING:
    from framework.train.engine import Engine

logger = logging.getLogger(__name__)

FROZEN_FILE = "frozen.safetensors"
REFERENCE_SUFFIX = ":frozen"
_SMALLEST_SHARE = 0.01  # of the model; less, such as a normaliser's statistics, is not worth depending on a second file

Digests = dict[str, str]  # by the tensor's name


class FrozenWeights:
    """A run's file of frozen weights, and which of the model's tensors are still as they are there."""

    def __init__(self, folder: Path, outputs: Outputs) -> None:
        self.path, self.outputs = folder / FROZEN_FILE, outputs
        self._unchanged: Digests = {}
        self._first_step = 0
        self._stamp: tuple[int, int] | None = None  # of the file as this run left it

    def watch(self, engine: "Engine", step: int) -> None:
        """Note the weights that a new or resumed run starts from. Every rank must call it."""
        digests = _take_digests(engine)

        def candidates() -> tuple[Digests, tuple[int, int] | None]:
            if step == 0 and self.path.exists():  # from a start that was killed before its first checkpoint
                self.outputs.remove(self.path)
            if not self.path.exists():
                return digests, None
            stored = read_intact(self.path, digests.values())
            return {name: digest for name, digest in digests.items() if digest in stored}, _stamp_of(self.path)

        self._unchanged, self._stamp = engine.world.on_main(candidates)
        self._first_step = step

    def store(self, engine: "Engine", step: int) -> Digests:
        """Make sure that the file holds what has not changed, and return that. Every rank must call it."""
        is_first_time = self._stamp is None
        if not self._unchanged or (is_first_time and step == self._first_step):  # then nothing could have changed
            return {}
        world = engine.world
        digests = _take_digests(engine, self._unchanged)
        digests, stamp = world.on_main(lambda: (digests, _stamp_of(self.path)))
        self._unchanged = {name: digest for name, digest in digests.items() if digest == self._unchanged[name]}
        if is_first_time and _share_of(engine.model, self._unchanged) < _SMALLEST_SHARE:
            self._unchanged = {}
        if self._unchanged and (is_first_time or stamp != self._stamp):  # or someone has deleted or changed the file
            weights = engine.whole_weights(self._unchanged)
            tensors = {self._unchanged[name]: tensor.cpu() for name, tensor in weights if world.is_main}
            self._stamp = world.on_main(lambda: self._add(tensors))
        return self._unchanged

    def repair(self, digests: Collection[str], sources: Iterable[Callable[[], Weights]]) -> None:
        """Put back those tensors that the file has lost, from the first source that has each."""
        lost = set(digests) - read_intact(self.path, digests).keys()
        found: Weights = {}
        for source in sources:
            if len(found) == len(lost):
                break
            try:
                weights = source()
            except UserError as error:
                logger.warning("%s is missing or damaged, and cannot be rebuilt from here: %s", self.path, error)
                continue
            found |= {digest: tensor for tensor in weights.values() if (digest := _digest(tensor)) in lost}
        if found:
            self._add(found)
            logger.warning("%s was missing or damaged; %d tensors have been put back", self.path, len(found))

    def _add(self, tensors: Weights) -> tuple[int, int] | None:
        self.outputs.reserve([self.path])
        write_weights(self.path, read_intact(self.path) | tensors)
        return _stamp_of(self.path)


def with_references(weights: Mapping[str, Tensor], frozen: Digests) -> Weights:
    """For storage: the weights, with a reference in place of each frozen one."""
    stored = {name: tensor for name, tensor in weights.items() if name not in frozen}
    for name, digest in frozen.items():
        stored[name + REFERENCE_SUFFIX] = torch.tensor(list(bytes.fromhex(digest)), dtype=torch.uint8)
    return stored


def references_in(names: Iterable[str], get_tensor: Callable[[str], Tensor]) -> Digests:
    return {
        name.removesuffix(REFERENCE_SUFFIX): get_tensor(name).numpy().tobytes().hex()
        for name in names
        if name.endswith(REFERENCE_SUFFIX)
    }


def read_frozen(references: Digests, beside: Path) -> Weights:
    """The tensors that a checkpoint or a set of best weights refers to, by name."""
    path = beside.with_name(FROZEN_FILE)
    stored = read_intact(path, references.values())
    if lost := [name for name, digest in references.items() if digest not in stored]:
        raise UserError(
            f"{beside} needs the run's frozen weights, but {path} is missing or damaged. "
            f"It lacks {first_few(lost, 3)}. Restore that file, or resume the run, which rebuilds it if the model "
            "folder or the starting weights are there."
        )
    return {name: stored[digest] for name, digest in references.items()}


def with_frozen_weights(stored: Weights, path: Path) -> Weights:
    """The whole model, from what was read from this path."""
    if not (references := references_in(stored, stored.__getitem__)):
        return stored
    others = {name: tensor for name, tensor in stored.items() if not name.endswith(REFERENCE_SUFFIX)}
    return others | read_frozen(references, path)


def read_intact(path: Path, digests: Collection[str] | None = None) -> Weights:
    """All or some of a file of frozen weights, by digest, without what is damaged."""
    if (digests is not None and not digests) or not is_readable(path):
        return {}
    with safe_open(path, "pt") as file:
        wanted = set(file.keys()) if digests is None else set(file.keys()).intersection(digests)
        tensors = {digest: file.get_tensor(digest) for digest in wanted}
    return {digest: tensor for digest, tensor in tensors.items() if _digest(tensor) == digest}


def is_readable(path: Path) -> bool:
    """Whether a safetensors file is there and whole. An error of the system is raised, as it may pass."""
    try:
        path.open("rb").close()  # safetensors calls any file that it cannot open missing
    except FileNotFoundError:
        return False
    try:
        with safe_open(path, "pt"):
            return True
    except SafetensorError:
        return False


def _digest(tensor: Tensor) -> str:
    content = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True).flatten()
    digest = hashlib.sha256(f"{tensor.dtype} {tuple(tensor.shape)}".encode())
    digest.update(content.view(torch.uint8).numpy().data)
    return digest.hexdigest()[:32]


def _take_digests(engine: "Engine", names: Container[str] | None = None) -> Digests:
    """On rank 0; the others get none. Every rank must call it."""
    return {name: _digest(tensor) for name, tensor in engine.whole_weights(names) if engine.world.is_main}


def _share_of(model: torch.nn.Module, names: Iterable[str]) -> float:
    sizes = {name: tensor.numel() for name, tensor in model.state_dict().items()}
    return sum(sizes[name] for name in names) / sum(sizes.values())


def _stamp_of(path: Path) -> tuple[int, int] | None:
    """What changes when a file does."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns
