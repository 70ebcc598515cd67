"""Checkpoints of torch.distributed.checkpoint, which each rank writes its share of and any number of ranks can read."""

import json
import pickle
import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch import Tensor
from torch.distributed.checkpoint.metadata import Metadata, StorageMeta, TensorStorageMetadata

from framework.train.checkpoints import Checkpoints
from framework.train.engine import Engine
from framework.utils.files import read_text, write_file

_HEADER_FILE = "progress.json"
# What the index of a checkpoint that holds only tensors is made of. Its other entries would be unpickled freely.
_INDEX_CLASSES = {
    "torch.distributed.checkpoint.metadata": (
        *("Metadata", "MetadataIndex", "StorageMeta", "TensorProperties", "_MEM_FORMAT_ENCODING"),
        *("TensorStorageMetadata", "ChunkStorageMetadata"),
    ),
    "torch.distributed.checkpoint.filesystem": ("_StorageInfo",),
    "torch.serialization": ("_get_layout",),
    "torch": ("Size", *(name for name, value in vars(torch).items() if isinstance(value, torch.dtype))),
    type(Path()).__module__: (type(Path()).__name__,),
}


class _IndexUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _INDEX_CLASSES.get(module, ()):
            raise pickle.UnpicklingError(f"its index names {module}.{name}, which is not allowed")
        return super().find_class(module, name)


class _RestrictedReader(dcp.FileSystemReader):
    def read_metadata(self, *args: Any, **options: Any) -> Metadata:
        with Path(self.path, ".metadata").open("rb") as file:
            metadata = _IndexUnpickler(file).load()
        if not all(isinstance(entry, TensorStorageMetadata) for entry in metadata.state_dict_metadata.values()):
            raise pickle.UnpicklingError("it holds more than tensors")
        metadata.storage_meta = StorageMeta(load_id=self.load_id)
        return metadata


class ShardedCheckpoints(Checkpoints):
    suffix = ".dcp"

    def write(self, path: Path, engine: Engine, header: dict[str, Any]) -> None:
        partial, world = path.with_name(f".partial.{path.name}"), engine.world
        tensors = {f"model/{name}": tensor for name, tensor in engine.model.state_dict().items()}
        for number, state in engine.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{key}": torch.as_tensor(value) for key, value in state.items()}
        world.on_main(lambda: shutil.rmtree(partial, ignore_errors=True))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that there is only one process
                dcp.save(tensors, checkpoint_id=partial, process_group=world.host_group)
        except dcp.CheckpointException as error:
            raise OSError(f"cannot write a checkpoint in {self.folder}. Is the disk full?") from error

        def complete() -> None:
            write_file(partial / _HEADER_FILE, json.dumps(header))
            shutil.rmtree(path, ignore_errors=True)
            partial.rename(path)

        world.on_main(complete)

    def read(self, path: Path) -> dict[str, Any]:
        return json.loads(read_text(path / _HEADER_FILE))

    def load(self, path: Path, content: dict[str, Any], engine: Engine) -> None:
        reader = _RestrictedReader(path)
        tensors = {f"model/{name}": tensor for name, tensor in engine.model.state_dict().items()}
        parameters = [parameter for group in engine.optimizer.param_groups for parameter in group["params"]]
        states: dict[int, dict[str, Tensor]] = {}
        # Only parameters that have had a gradient have a state, so the checkpoint says which to make room for.
        for name, entry in reader.read_metadata().state_dict_metadata.items():
            if name.startswith("optimizer/") and isinstance(entry, TensorStorageMetadata):
                _, number, key = name.split("/")
                room = torch.zeros_like(parameters[int(number)]) if entry.size else torch.zeros(())
                tensors[name] = states.setdefault(int(number), {})[key] = room
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                dcp.load(tensors, storage_reader=reader, process_group=engine.world.host_group)
        except dcp.CheckpointException as error:
            raise ValueError(str(next(iter(error.failures.values()))[0])) from None
        engine.optimizer.load_state_dict(engine.optimizer.state_dict() | {"state": states})
