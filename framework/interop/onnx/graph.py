"""Tracing a model into an ONNX graph that takes one waveform of any length, and its subgraphs into others."""

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext

import onnx
import torch
from torch import Tensor, nn
from torch.export import Dim

from framework.interop.onnx.rewrites import Rewrites
from framework.layers.subgraph import Subgraph
from framework.models.abs_model import AbsModel
from framework.utils.errors import UserError, first_line

_OPSET = 20


class OneClip(nn.Module):
    """``speech`` (1, samples) to the model's ``graph_outputs``, and the encoder's ``frames`` if its heads need them.

    Args:
        window: the model's ``int8_window``, to be computed in their place.
    """

    def __init__(self, model: AbsModel, window: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.window = window
        if not hasattr(model, "acoustic"):
            raise UserError(f"an export needs {type(model).__name__} to keep its acoustic model as self.acoustic")
        if model.acoustic.takes_channels:
            raise UserError("this model reads several microphones, and only single-channel models can be exported")
        if model.acoustic.frontend is not None:
            model.acoustic.frontend = model.acoustic.frontend.for_export()  # type: ignore[assignment]
        self.model = model.eval()
        self.sample_rate = model.acoustic.sample_rate
        with torch.no_grad():
            self.output_names = list(self._outputs(torch.zeros(1, self.sample_rate)))

    def forward(self, speech: Tensor) -> tuple[Tensor, ...]:
        with Rewrites() if torch.compiler.is_exporting() else nullcontext():
            return tuple(self._outputs(speech).values())

    def _outputs(self, speech: Tensor) -> dict[str, Tensor]:
        if self.window:
            return {"window": self.window(speech)}
        frames, outputs = self.model.run_as_graph(speech, torch.full((1,), speech.shape[1]))
        if self.model.graph_parts != ("acoustic",):
            return outputs
        if taken := outputs.keys() & {"speech", "frames"}:
            raise UserError(f"the graph has its own '{min(taken)}'. Give that one of graph_outputs another name.")
        return outputs | {"frames": frames}


class Part(nn.Module):
    """A subgraph's module, which always returns a tuple."""

    def __init__(self, subgraph: Subgraph) -> None:
        super().__init__()
        self.module, self.output_names = subgraph.module.eval(), subgraph.output_names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        with Rewrites() if torch.compiler.is_exporting() else nullcontext():
            outputs = self.module(*inputs)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def trace(module: OneClip, subgraph_names: Sequence[str] = ()) -> onnx.ModelProto:
    acoustic, example = module.model.acoustic, {"speech": torch.zeros(1, module.sample_rate)}
    graph = _trace(module, example, ({1: Dim.DYNAMIC},), f"this {type(acoustic.encoder).__name__} model")
    graph.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "samples"
    for output in graph.graph.output:
        for size in output.type.tensor_type.shape.dim[1:2]:
            if not size.HasField("dim_value"):
                size.dim_param = "frames"
    for name, buffer in module.model.graph_inputs.items():
        _offer_as_input(graph.graph, f"model.{buffer}", name)
    notes = {
        "sample_rate": module.sample_rate,
        "samples_per_frame": acoustic.samples_per_frame(),
        "encoder_output_size": acoustic.output_size(),
        "subgraphs": " ".join(subgraph_names),
    }
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in notes.items()})
    return graph


def _offer_as_input(graph: onnx.GraphProto, stored_name: str, name: str) -> None:
    """In ONNX, an input that is also stored is optional."""
    (stored,) = (tensor for tensor in graph.initializer if tensor.name == stored_name)
    stored.name = name
    for node in graph.node:
        node.input[:] = [name if source == stored_name else source for source in node.input]
    graph.input.append(onnx.helper.make_tensor_value_info(name, stored.data_type, list(stored.dims)))


def trace_part(module: Part, examples: Sequence[dict[str, Tensor]], name: str) -> onnx.ModelProto:
    free_axes = []
    for key in examples[0]:
        sizes_by_axis = zip(*(example[key].shape for example in examples), strict=True)
        free_axes.append({axis: Dim.DYNAMIC for axis, sizes in enumerate(sizes_by_axis) if len(set(sizes)) > 1})
    return _trace(module, examples[0], (tuple(free_axes),), f"this model's {name}")


def _trace(module: OneClip | Part, example: dict[str, Tensor], free_axes: tuple, subject: str) -> onnx.ModelProto:
    """Parameters keep their names and shapes, and every dense layer is a Gemm node."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program = torch.export.export(module, tuple(example.values()), dynamic_shapes=free_axes, strict=False)
            exported = torch.onnx.export(
                program,
                input_names=list(example),
                output_names=module.output_names,
                opset_version=_OPSET,
                optimize=False,  # ONNX Runtime does that as it loads, and folded constants would swell the file
                verbose=False,
            )
    except Exception as error:  # whatever a plug-in's forward does that cannot be traced
        raise UserError(f"{subject} cannot be exported: {first_line(error.__cause__ or error)}") from error
    assert exported is not None
    _free_output_names(exported, module.output_names)
    graph = exported.model_proto
    # The exporter's notes hold stack traces, with the paths of this machine.
    for part in (graph.graph, *graph.graph.node, *graph.graph.input, *graph.graph.output, *graph.graph.initializer):
        part.ClearField("metadata_props")
    graph.graph.ClearField("value_info")
    return graph


def _free_output_names(exported: torch.onnx.ONNXProgram, names: list[str]) -> None:
    """The exporter calls a value after its operator or variable, such as ``mean``, and so may a model its output."""
    for node in exported.model.graph.all_nodes():
        for value in node.outputs:
            if value.name in names and not value.is_graph_output():
                value.name = f"inner/{value.name}"


def parameter_names(module: nn.Module) -> set[str]:
    """The graph's names for the trained tensors. Filter banks and the like are not among them."""
    return {name for name, _ in module.named_parameters()}
