"""The exported folder: a model folder whose acoustic part is model.onnx."""

from pathlib import Path
from typing import TYPE_CHECKING

from framework.models.storage import StoredModel, write_model_folder
from framework.utils.errors import UserError
from framework.utils.files import write_file
from framework.utils.lazy import require_extra

if TYPE_CHECKING:
    from framework.interop.onnx.runtime import OnnxAcoustic

GRAPH_FILE = "model.onnx"


def write_exported(folder: Path, graph: bytes, non_graph_state: StoredModel) -> None:
    write_file(folder / GRAPH_FILE, graph)
    config = non_graph_state.config | {"exported_as": "onnx"}
    write_model_folder(folder, StoredModel(config, non_graph_state.weights))


def open_graph(stored: StoredModel) -> "OnnxAcoustic":
    require_extra("onnxruntime")
    from framework.interop.onnx.runtime import OnnxAcoustic

    assert stored.folder is not None
    if not (path := stored.folder / GRAPH_FILE).is_file():
        raise UserError(f"{path} does not exist. Export the model again.")
    return OnnxAcoustic(path.read_bytes(), path)
