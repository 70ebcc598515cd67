"""Exported graphs as PyTorch modules, in the place of a model's parts."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from framework.interop.onnx.graph_file import GraphFile
from framework.interop.onnx.runtime import AcousticGraph, Graph


class OnnxGraph(Graph, nn.Module):
    """Is called as the module that it was traced from."""

    def forward(self, *inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        first, *others = map(torch.from_numpy, self.run([tensor.numpy() for tensor in inputs]))
        return (first, *others) if others else first


class OnnxAcoustic(AcousticGraph, OnnxGraph):
    """Takes and gives padded batches, as an acoustic model does."""

    def __init__(self, graph: GraphFile | Path, source: object = None) -> None:
        super().__init__(graph, source)
        self.subgraphs: dict[str, OnnxGraph] = {}  # whoever opens the export adds them

    def layer_outputs(self, speech: Tensor, lengths: Tensor, layers: object) -> tuple[list[Tensor], Tensor]:
        if layers is not None or self.last_output != "frames":
            return super().layer_outputs(speech, lengths, layers)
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
