"""Exported graphs on ONNX Runtime, in the place of a model's parts."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from framework.interop.onnx.graph_file import DATA_SUFFIX, GraphFile
from framework.utils.errors import UserError, first_line
from framework.utils.interruption import aborted_by

_PROVIDERS = ["CPUExecutionProvider"]


@contextmanager
def _opening(source: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions have no common base
        raise UserError(f"{source} is damaged or was not exported by speechtask: {first_line(error)}") from None


class OnnxGraph(nn.Module):
    """Is called as the module that it was traced from. Contiguous inputs and all outputs are passed without a copy."""

    runs_in_chunks = False

    def __init__(self, graph: GraphFile | Path, source: object) -> None:
        super().__init__()
        self._graph, self._sessions, self._lock = graph, dict[int, onnxruntime.InferenceSession](), threading.Lock()
        if isinstance(graph, Path):
            self.nbytes = sum(file.stat().st_size for file in (graph, graph.with_suffix(DATA_SUFFIX)) if file.exists())
        else:
            self.nbytes = len(graph)
        with _opening(source):
            self._input_names = [value.name for value in self.session.get_inputs()]

    @property
    def session(self) -> onnxruntime.InferenceSession:
        """One for each number of threads. Workers that shared one session's pool would lose a fifth of the speed."""
        with self._lock:
            if (threads := torch.get_num_threads()) not in self._sessions:
                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = threads
                options.log_severity_level = 4  # errors arrive as exceptions
                options.enable_mem_pattern = False  # it plans for one length, and no two clips share one
                options.add_session_config_entry("session.force_spinning_stop", "1")  # they would slow the search
                self._sessions[threads] = self._new_session(options)
            return self._sessions[threads]

    def _new_session(self, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
        if isinstance(self._graph, Path):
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

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        first, *others = map(torch.from_numpy, self.run([tensor.numpy() for tensor in inputs]))
        return (first, *others) if others else first


class OnnxAcoustic(OnnxGraph):
    """Gives the graph's last output: the logits, or the encoder's frames if the model has heads that read them."""

    takes_channels = False

    def __init__(self, graph: GraphFile | Path, source: object) -> None:
        super().__init__(graph, source)
        self.subgraphs: dict[str, OnnxGraph] = {}  # whoever opens the export adds them
        with _opening(source):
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

    def layer_outputs(self, speech: Tensor, lengths: Tensor, layers: object) -> tuple[list[Tensor], Tensor]:
        if layers is not None or self.last_output != "frames":
            raise UserError("this ONNX export does not give those frames. Encode with the model that it was made from.")
        frames, lengths = self(speech, lengths)
        return [frames], lengths

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        return self.output(-1, self.run_clips(speech, lengths))

    def run_clips(self, speech: Tensor, lengths: Tensor, **optional: Tensor) -> list[list[np.ndarray]]:
        """Each clip's outputs. One at a time, so nothing is spent on padding and no clip depends on its batch."""
        given = {name: tensor.numpy() for name, tensor in optional.items()}
        clips = zip(speech.numpy(), lengths.tolist(), strict=True)
        return [self.run([clip[None, :length]], **given) for clip, length in clips]

    @staticmethod
    def output(index: int, results: list[list[np.ndarray]]) -> tuple[Tensor, Tensor]:
        """One of the outputs of ``run_clips`` as a (B, T, size) batch, with its (B,) lengths."""
        rows = [torch.from_numpy(outputs[index][0]) for outputs in results]
        return pad_sequence(rows, batch_first=True), torch.tensor([len(row) for row in rows])
