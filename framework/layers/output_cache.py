"""Keeping a frozen part's outputs on disk, from one epoch to the next."""

import hashlib
import logging
import math
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

logger = logging.getLogger(__name__)

_MOST_BYTES = 8e9
_MOST_OF_FREE_SPACE = 0.1  # checkpoints share the disk


class OutputCache:
    """A folder with the output for each input.

    Files are named by the input's bytes, so a clip that augmentation has changed is never taken for another.

    Args:
        room: how many bytes this process may add.
        is_lasting: whether the folder is to outlive the run.
    """

    def __init__(self, folder: Path, room: float = math.inf, is_lasting: bool = False) -> None:
        self.folder, self.room, self.is_lasting = folder, room, is_lasting
        self._computation: bytes | None = None

    def get(self, compute: Callable[[Tensor], Tensor], x: Tensor, computation: bytes) -> Tensor:
        """Return ``compute(x)``, from its file if there is one. ``computation`` tells this function from any other."""
        if self._computation is None:
            self._computation = computation
        elif computation != self._computation:
            self.room = 0  # the part does change, as a teacher does, so nothing would be found again
        digest = hashlib.sha256(computation + x.cpu().numpy().tobytes()).hexdigest()
        path = self.folder / f"{digest[:32]}.safetensors"
        with suppress(OSError, safetensors.SafetensorError):
            return safetensors.torch.load(path.read_bytes())["features"].to(x.device)
        out = compute(x).contiguous()
        if out.nbytes <= self.room:
            self.room -= out.nbytes
            own = path.with_suffix(f".{os.getpid()}")  # two ranks may meet the same audio
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                own.write_bytes(safetensors.torch.save({"features": out.cpu()}))
                own.replace(path)
            except OSError as error:
                logger.warning("no more outputs are kept in %s: %s", self.folder, error.strerror)
                self.room = 0
        return out


def digest_weights(module: nn.Module) -> bytes:
    digest = hashlib.sha256()
    for weight in module.parameters():
        # Of a copy, because FSDP cannot free what NumPy has seen.
        digest.update(weight.detach().clone().flatten().view(torch.uint8).numpy().data)
    return digest.digest()


@contextmanager
def caching_outputs(model: nn.Module, folder: Path, ranks: int) -> Iterator[None]:
    """Cache the outputs of a model's frozen parts for the length of a run, and then delete ``folder``, all its own.

    A module takes part by having the attribute ``output_cache``. One that has a lasting cache keeps it.
    """
    room = min(_MOST_BYTES, _MOST_OF_FREE_SPACE * shutil.disk_usage(folder.parent).free)
    room -= sum(path.stat().st_size for path in folder.glob("*.safetensors"))  # left by a run that was killed
    modules: list[Any] = [module for module in model.modules() if hasattr(module, "output_cache")]
    for module in modules:
        if module.output_cache is None or not module.output_cache.is_lasting:
            module.output_cache = OutputCache(folder, room / ranks)
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
