"""Checkpoints of torch.distributed.checkpoint, which each rank writes its share of and any number of ranks can read."""

import io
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

from framework.layers.former_names import present_names, with_present_names
from framework.train.checkpoints import READABLE_VERSIONS, Checkpoints, verify_archive
from framework.train.engine import Engine
from framework.train.frozen import Digests, read_frozen
from framework.utils.files import write_file

_HEADER_FILE, _INDEX_FILE = "progress.json", ".metadata"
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


def _read_index(folder: Path) -> Metadata:
    with (folder / _INDEX_FILE).open("rb") as file:
        index = _IndexUnpickler(file).load()
    if not all(isinstance(entry, TensorStorageMetadata) for entry in index.state_dict_metadata.values()):
        raise pickle.UnpicklingError("it holds more than tensors")
    return index


class _ReaderWithIndex(dcp.FileSystemReader):
    """PyTorch's own would unpickle the index freely."""

    def __init__(self, folder: Path, index: Metadata) -> None:
        super().__init__(folder)
        self.index = index

    def read_metadata(self, *args: Any, **options: Any) -> Metadata:
        self.index.storage_meta = StorageMeta(load_id=self.load_id)
        return self.index


class ShardedCheckpoints(Checkpoints):
    suffix = ".dcp"

    def write(self, path: Path, engine: Engine, header: dict[str, Any], frozen: Digests) -> None:
        partial, world = path.with_name(f".partial.{path.name}"), engine.world
        tensors = _model_tensors(engine, without=frozen)
        for number, state in engine.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{key}": torch.as_tensor(value) for key, value in state.items()}
        world.on_main(lambda: shutil.rmtree(partial, ignore_errors=True))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # that there is only one process
                dcp.save(tensors, checkpoint_id=partial, process_group=world.host_group)
        except dcp.CheckpointException as error:
            problem = OSError(f"cannot write a checkpoint in {self.folder}. Is the disk full?")
            problem.__cause__ = error
            world.stop_together(problem)

        def complete() -> None:
            write_file(partial / _HEADER_FILE, json.dumps(header | {"frozen": frozen}))
            shutil.rmtree(path, ignore_errors=True)
            partial.rename(path)

        world.on_main(complete)

    def verify(self, path: Path) -> None:
        present = {file.name for file in path.iterdir()}
        _require_files({_HEADER_FILE, _INDEX_FILE}, present)
        if (index := self.read(path).get("index")) is None:  # a later format, which is refused by its number
            return
        pieces = index.storage_data.values()
        _require_files({piece.relative_path for piece in pieces}, present)
        for piece in pieces:
            with (path / piece.relative_path).open("rb") as file:
                file.seek(piece.offset)
                verify_archive(io.BytesIO(file.read(piece.length)))

    def read(self, path: Path) -> dict[str, Any]:
        header = json.loads((path / _HEADER_FILE).read_bytes())
        if header["format_version"] not in READABLE_VERSIONS:
            return header
        return header | {"index": _read_index(path)}

    def references(self, content: dict[str, Any]) -> Digests:
        return content.get("frozen", {})

    def load(self, path: Path, content: dict[str, Any], engine: Engine) -> None:
        frozen = with_present_names(self.references(content), engine.model)
        tensors = _model_tensors(engine, without=frozen)
        for former, present in present_names(engine.model).items():
            if f"model/{former}" in content["index"].state_dict_metadata:
                tensors[f"model/{former}"] = tensors.pop(f"model/{present}")
        parameters = [parameter for group in engine.optimizer.param_groups for parameter in group["params"]]
        states: dict[int, dict[str, Tensor]] = {}
        # Only parameters that have had a gradient have a state, so the checkpoint says which to make room for.
        for name, entry in content["index"].state_dict_metadata.items():
            if name.startswith("optimizer/"):
                _, number, key = name.split("/")
                tensors[name] = torch.zeros_like(parameters[int(number)]) if entry.size else torch.zeros(())
                states.setdefault(int(number), {})[key] = tensors[name]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                reader = _ReaderWithIndex(path, content["index"])
                dcp.load(tensors, storage_reader=reader, process_group=engine.world.host_group)
        except dcp.CheckpointException as error:
            rank, (cause, _) = next(iter(error.failures.items()))
            raise OSError(f"on rank {rank}: {cause}") from None
        engine.optimizer.load_state_dict(engine.optimizer.state_dict() | {"state": states})
        engine.load_weights(read_frozen(frozen, beside=path).items())


def _model_tensors(engine: Engine, without: Digests) -> dict[str, Tensor]:
    return {f"model/{name}": tensor for name, tensor in engine.model.state_dict().items() if name not in without}


def _require_files(needed: set[str], present: set[str]) -> None:
    if missing := needed - present:
        raise ValueError(f"it lacks {min(missing)}")
