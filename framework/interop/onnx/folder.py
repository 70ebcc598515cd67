"""The exported folder: a model folder whose acoustic part is model.onnx, with a file for each subgraph."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from framework.interop.onnx.graph_file import DATA_SUFFIX, GraphFile
from framework.models.storage import StoredModel, write_model_folder
from framework.utils.errors import UserError
from framework.utils.lazy import require_extra

if TYPE_CHECKING:
    from framework.interop.onnx.runtime import OnnxAcoustic

MAIN_GRAPH = "model"


def write_exported(folder: Path, graphs: Mapping[str, GraphFile], non_graph_state: StoredModel) -> None:
    for name, graph in graphs.items():
        graph.write(folder, name)
    config = non_graph_state.config | {"exported_as": "onnx"}
    write_model_folder(folder, StoredModel(config, non_graph_state.weights))


def open_graph(stored: StoredModel) -> "OnnxAcoustic":
    require_extra("onnxruntime")
    from framework.interop.onnx.runtime import OnnxAcoustic, OnnxGraph

    assert stored.folder is not None
    acoustic = OnnxAcoustic(*_read(stored.folder, MAIN_GRAPH))
    acoustic.subgraphs = {name: OnnxGraph(*_read(stored.folder, name)) for name in acoustic.subgraph_names}
    return acoustic


def _read(folder: Path, name: str) -> tuple[GraphFile | Path, Path]:
    path = folder / f"{name}.onnx"
    if not (name.isidentifier() and path.is_file()):  # never a path of the graph's choosing
        raise UserError(f"{folder} has no {name}.onnx. Export the model again.")
    # ONNX Runtime finds external data by the graph's path.
    return path if path.with_suffix(DATA_SUFFIX).exists() else GraphFile(path.read_bytes()), path
