"""Tracing a model into an ONNX graph that takes one waveform of any length."""

import logging
import warnings

import onnx
import torch
from torch import Tensor, nn

from framework.interop.frozen_frontend import FrozenFrontend
from framework.interop.onnx.rewrites import Rewrites
from framework.models.asr.ctc_attention import ASRModel
from framework.utils.errors import UserError, first_line

_OPSET = 20
_MAX_BYTES = 2_000_000_000  # an ONNX file is one protobuf message


class OneClip(nn.Module):
    """``speech`` (1, samples) to ``logits`` (1, frames, tokens), and if asked the encoder's ``frames`` too."""

    def __init__(self, model: ASRModel, with_frames: bool = False) -> None:
        super().__init__()
        if model.acoustic.takes_channels:
            raise UserError("this model reads several microphones, and only single-channel models can be exported")
        self.acoustic, self.ctc = model.acoustic, model.ctc
        if isinstance(self.acoustic.frontend, FrozenFrontend):
            self.acoustic.frontend = _OwnedFrontend(self.acoustic.frontend)  # type: ignore[assignment]
        self.output_names = ["logits", "frames"] if with_frames else ["logits"]
        self.eval()

    def forward(self, speech: Tensor) -> tuple[Tensor, ...]:
        frames, _ = self.acoustic(speech, torch.full((1,), speech.shape[1]))
        return (self.ctc(frames), frames)[: len(self.output_names)]


class _OwnedFrontend(nn.Module):
    """A frozen front end with its weights in plain sight, in float32 and with no cache."""

    def __init__(self, frozen: FrozenFrontend) -> None:
        super().__init__()
        self.base, self.layers, self.hop_length = frozen._base[0].float(), frozen.layers, frozen.hop_length

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        outputs, lengths = self.base.encoder.layer_outputs(*self.base.features(speech, lengths))
        chosen = [outputs[layer - 1] for layer in self.layers]
        return torch.cat([nn.functional.layer_norm(x, x.shape[2:]) for x in chosen], dim=2), lengths


def trace(module: OneClip) -> onnx.ModelProto:
    """Parameters keep their names and shapes, and every dense layer is a Gemm node."""
    size = sum(tensor.nbytes for tensor in module.state_dict().values())
    if size > _MAX_BYTES:
        raise UserError(f"the model has {size / 1e9:.1f} GB of weights, and an ONNX file holds at most 2 GB")
    example = torch.zeros(1, module.acoustic.sample_rate)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            program = torch.export.export(
                _Portable(module), (example,), dynamic_shapes=({1: torch.export.Dim.DYNAMIC},), strict=False
            )
            exported = torch.onnx.export(
                program,
                input_names=["speech"],
                output_names=module.output_names,
                opset_version=_OPSET,
                optimize=False,  # ONNX Runtime does that as it loads, and folded constants would swell the file
                verbose=False,
            )
    except Exception as error:  # whatever a plug-in's forward does that cannot be traced
        name = type(module.acoustic.encoder).__name__
        raise UserError(f"this {name} model cannot be exported: {first_line(error.__cause__ or error)}") from error
    assert exported is not None
    graph = exported.model_proto
    # The exporter's notes hold stack traces, with the paths of this machine.
    for part in (graph.graph, *graph.graph.node, *graph.graph.input, *graph.graph.output, *graph.graph.initializer):
        part.ClearField("metadata_props")
    graph.graph.ClearField("value_info")
    graph.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "samples"
    for output in graph.graph.output:
        output.type.tensor_type.shape.dim[1].dim_param = "frames"
    notes = {"sample_rate": module.acoustic.sample_rate, "samples_per_frame": module.acoustic.samples_per_frame()}
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in notes.items()})
    return graph


def parameter_names(module: OneClip) -> set[str]:
    """The graph's names for the trained tensors. Filter banks and the like are not among them."""
    return {name for name, _ in _Portable(module).named_parameters()}


class _Portable(nn.Module):
    def __init__(self, model: OneClip) -> None:
        super().__init__()
        self.model = model

    def forward(self, speech: Tensor) -> tuple[Tensor, ...]:
        with Rewrites():
            return self.model(speech)
