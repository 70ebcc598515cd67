"""The exported folder: a model folder whose acoustic part is model.onnx, with a file for each subgraph."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from framework.interop.onnx.graph_file import GraphFile
from framework.models.storage import StoredModel, write_model_folder
from framework.text.codec import TextCodec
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


def is_plain_ctc(export: StoredModel) -> bool:
    """Whether an export has tokens, and neither a model class nor weights beside its graph."""
    config = export.config
    return config.get("task") == "asr" and bool(config.get("token_list")) and not (export.weights or "model" in config)


class ExportedCTC:
    """What CTC's decoding needs of a model whose graph is all of it. It runs without PyTorch."""

    decoding = "ctc"
    decoder = None
    defines_predict = False

    def __init__(self, graph: "AcousticGraph", codec: TextCodec, source: object) -> None:
        if (outputs := graph.size_of("logits")) != (tokens := len(codec.vocabulary)):
            raise UserError(f"{source}: the graph has {outputs} outputs and the token list {tokens} tokens")
        self.acoustic, self.codec, self.blank_id = graph, codec, codec.vocabulary.blank_id

    def clip_logits(self, samples: np.ndarray) -> np.ndarray:
        """(samples,) to (frames, tokens)."""
        return self.acoustic.run([samples[None]])[-1][0]
