"""The exported folder: a model folder whose acoustic part is model.onnx, with a file for each subgraph."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from framework.interop.onnx.ctc import is_plain_ctc
from framework.interop.onnx.graph_file import GraphFile
from framework.models.storage import StoredModel, write_model_folder
from framework.utils.errors import UserError
from framework.utils.lazy import require_extra

if TYPE_CHECKING:
    from framework.interop.onnx.runtime import AcousticGraph

MAIN_GRAPH = "model"


def write_exported(folder: Path, graphs: Mapping[str, GraphFile], non_graph_state: StoredModel) -> None:
    for name, graph in graphs.items():
        graph.write(folder, name)
    config = non_graph_state.config | {"exported_as": "onnx"}
    write_model_folder(folder, StoredModel(config, non_graph_state.weights))


def open_graph(stored: StoredModel) -> "AcousticGraph":
    require_extra("onnxruntime")
    assert stored.folder is not None
    if is_plain_ctc(stored):
        from framework.interop.onnx.runtime import AcousticGraph

        return AcousticGraph(_graph_path(stored.folder, MAIN_GRAPH))
    from framework.interop.onnx.modules import OnnxAcoustic, OnnxGraph

    acoustic = OnnxAcoustic(_graph_path(stored.folder, MAIN_GRAPH))
    acoustic.subgraphs = {name: OnnxGraph(_graph_path(stored.folder, name)) for name in acoustic.subgraph_names}
    return acoustic


def _graph_path(folder: Path, name: str) -> Path:
    path = folder / f"{name}.onnx"
    if not (name.isidentifier() and path.is_file()):  # never a path of the graph's choosing
        raise UserError(f"{folder} has no {name}.onnx. Export the model again.")
    return path
