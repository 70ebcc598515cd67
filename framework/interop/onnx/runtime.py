"""Exported graphs on ONNX Runtime, from arrays to arrays."""

import mmap
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from framework.interop.onnx.graph_file import DATA_SUFFIX, GraphFile
from framework.utils.errors import UserError, first_line
from framework.utils.interruption import aborted_by
from framework.utils.threads import thread_count

_PROVIDERS = ["CPUExecutionProvider"]


@contextmanager
def _opening(source: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions have no common base
        raise UserError(f"{source} is damaged or was not exported by speechtask: {first_line(error)}") from None


class Graph:
    """One ONNX file. Contiguous inputs and all outputs are passed without a copy."""

    def __init__(self, graph: GraphFile | Path, source: object = None) -> None:
        super().__init__()
        self._graph, self._sessions, self._lock = graph, dict[int, onnxruntime.InferenceSession](), threading.Lock()
        if isinstance(graph, Path):
            self.nbytes = sum(file.stat().st_size for file in (graph, graph.with_suffix(DATA_SUFFIX)) if file.exists())
        else:
            self.nbytes = len(graph)
        self._content: mmap.mmap | None = None  # for later sessions, even if the file has been replaced by then
        with _opening(source or graph):
            if isinstance(graph, Path) and not graph.with_suffix(DATA_SUFFIX).exists():
                with graph.open("rb") as file:
                    self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            self._input_names = [value.name for value in self.session.get_inputs()]

    @property
    def session(self) -> onnxruntime.InferenceSession:
        """One for each number of threads. Workers that shared one session's pool would lose a fifth of the speed."""
        with self._lock:
            if (threads := thread_count()) not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                options.log_severity_level = 4  # errors arrive as exceptions
                options.enable_mem_pattern = False  # it plans for one length, and no two clips share one
                options.add_session_config_entry("session.force_spinning_stop", "1")  # they would slow the search
                self._sessions[threads] = self._new_session(options)
            return self._sessions[threads]

    def _new_session(self, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
        if self._sessions and self._content:
            return onnxruntime.InferenceSession(self._content[:], options, _PROVIDERS)
        if isinstance(self._graph, Path):  # which saves two copies of the content, and is how external data is found
            return onnxruntime.InferenceSession(self._graph, options, _PROVIDERS)
        if weights := self._graph.weights:
            values = [onnxruntime.OrtValue.ortvalue_from_numpy(weight) for weight in weights.values()]
            options.add_external_initializers(list(weights), values)
        return onnxruntime.InferenceSession(self._graph.graph, options, _PROVIDERS)

    def run(self, inputs: Sequence[np.ndarray], **optional: np.ndarray) -> list[np.ndarray]:
        options = onnxruntime.RunOptions()
        options.log_severity_level = 4
        with aborted_by(lambda: setattr(options, "terminate", True)):
            return self.session.run(None, dict(zip(self._input_names, inputs, strict=True)) | optional, options)


class AcousticGraph(Graph):
    """Gives the graph's last output: the logits, or the encoder's frames if the model has heads that read them."""

    takes_channels = runs_in_chunks = False

    def __init__(self, graph: GraphFile | Path, source: object = None) -> None:
        super().__init__(graph, source)
        with _opening(source or graph):
            notes = self.session.get_modelmeta().custom_metadata_map
            self.sample_rate, self.stride = int(notes["sample_rate"]), int(notes["samples_per_frame"])
            self.subgraph_names = notes.get("subgraphs", "").split()
            self.last_output = self.session.get_outputs()[-1].name
            self.encoder_size = int(notes.get("encoder_output_size", 0)) or self.size_of(self.last_output)

    def samples_per_frame(self) -> int:
        return self.stride

    def output_size(self) -> int:
        return self.encoder_size

    def size_of(self, name: str) -> int:
        """Of an output's last axis, or 0 if there is no such output."""
        return next((output.shape[-1] for output in self.session.get_outputs() if output.name == name), 0)

    def why_not_streamable(self) -> str:
        return "it is an ONNX export"

    def layer_outputs(self, speech: Any, lengths: Any, layers: object) -> tuple[list[Any], Any]:
        raise UserError("this ONNX export does not give those frames. Encode with the model that it was made from.")
