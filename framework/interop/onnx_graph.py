"""Tracing a model into an ONNX graph that takes one waveform of any length."""

import logging
import math
import warnings
from collections.abc import Callable
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from framework.interop.frozen_frontend import FrozenFrontend
from framework.models.asr import ASRModel
from framework.utils.errors import UserError, first_line

_OPSET = 20
_MAX_BYTES = 2_000_000_000  # an ONNX file is one protobuf message


class OneClip(nn.Module):
    """``speech`` (1, samples) to ``logits`` (1, frames, tokens), and if asked the encoder's ``frames`` too."""

    def __init__(self, model: ASRModel, with_frames: bool = False) -> None:
        super().__init__()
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
        with _Rewrites():
            return self.model(speech)


class _Rewrites(TorchFunctionMode):
    """Spells some functions in operators that are quick in every runtime. None keeps the original."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = _REWRITES[func](*args, **kwargs or {}) if func in _REWRITES else None
        return func(*args, **kwargs or {}) if result is None else result


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = nn.functional.linear(x.reshape(-1, x.shape[-1]), weight, bias)
    return rows.reshape(*x.shape[:-1], len(weight))


def _conv2d(
    x: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Tensor | None:
    """A dense convolution over time is a matrix product, which int8 speeds up."""
    if weight.shape[2] != 1 or not isinstance(x.shape[2], int) or (x.shape[2], groups, dilation) != (1, 1, 1):
        return None
    if not (isinstance(stride, tuple) and isinstance(padding, tuple)):
        return None
    frames, kernel = x.permute(0, 2, 3, 1).squeeze(1), weight.shape[3]
    if padding[1]:
        frames = nn.functional.pad(frames, (0, 0, padding[1], padding[1]))
    taps = torch.arange((frames.shape[1] - kernel) // stride[1] + 1)[:, None] * stride[1] + torch.arange(kernel)
    patches = frames.index_select(1, taps.flatten()).reshape(len(frames), -1, kernel * frames.shape[2])
    return _linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).unsqueeze(1).permute(0, 3, 1, 2)


def _rfft(x: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor | None:
    if dim != -1 or norm is not None:
        return None
    n = n or x.shape[-1]
    turns = torch.arange(min(n, x.shape[-1]))[:, None] * torch.arange(n // 2 + 1) % n
    angles = turns.to(x.dtype) * (-2 * math.pi / n)
    return torch.complex(x[..., :n] @ angles.cos(), x[..., :n] @ angles.sin())


def _stft(
    x: Tensor, n_fft: int, hop_length: Any = None, win_length: Any = None, window: Any = None, **options: Any
) -> Tensor | None:
    if options.get("center", True) or options.get("normalized") or window is None or hop_length is None:
        return None
    left = (n_fft - len(window)) // 2
    frames = x.unfold(-1, n_fft, hop_length) * nn.functional.pad(window, (left, n_fft - len(window) - left))
    spectrum = _rfft(frames)
    return None if spectrum is None else spectrum.mT


def _embedding_bag(ids: Tensor, weight: Tensor, *_: Any, mode: str = "mean", **options: Any) -> Tensor | None:
    return weight[ids].sum(dim=1) if mode == "sum" and ids.ndim == 2 else None


_REWRITES: dict[Any, Callable[..., Tensor | None]] = {
    nn.functional.linear: _linear,
    nn.functional.conv2d: _conv2d,
    nn.functional.embedding_bag: _embedding_bag,
    torch.fft.rfft: _rfft,
    torch.stft: _stft,
}
