"""PyTorch functions, spelt in ONNX operators that take any length and run quickly."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from framework.interop.onnx.recurrent import RECURRENT_REWRITES
from framework.layers.integers import integer_product, round_to

# With no type given, the exporter adds a cast that keeps ONNX Runtime from folding what follows.
_steps = partial(torch.arange, dtype=torch.int64)


class Rewrites(TorchFunctionMode):
    """Active while a model is traced. A rewrite that returns None leaves the call to the exporter."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = _REWRITES[func](*args, **kwargs or {}) if func in _REWRITES else None
        return func(*args, **kwargs or {}) if result is None else result


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = nn.functional.linear(x.reshape(-1, x.shape[-1]), weight, bias)
    return rows.reshape(*x.shape[:-1], len(weight))


def _conv2d(
    x: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Tensor | None:
    """A dense convolution over the time of (B, C, T, 1) is a matrix product, which int8 speeds up."""
    if not _is_one(x.shape[3]) or (weight.shape[3], groups, dilation) != (1, 1, 1):
        return None
    if not (isinstance(stride, tuple) and isinstance(padding, tuple) and padding[1] == 0):
        return None
    frames, kernel = x.permute(0, 2, 3, 1).squeeze(2), weight.shape[2]
    if padding[0]:
        frames = nn.functional.pad(frames, (0, 0, padding[0], padding[0]))
    taps = _steps((frames.shape[1] - kernel) // stride[0] + 1)[:, None] * stride[0] + _steps(kernel)
    patches = frames.index_select(1, taps.flatten()).reshape(frames.shape[0], -1, kernel * frames.shape[2])
    return _linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).unsqueeze(2).permute(0, 3, 1, 2)


def _stft(
    x: Tensor, n_fft: int, hop_length: Any = None, win_length: Any = None, window: Any = None, **options: Any
) -> Tensor | None:
    """As a matrix product, which is quick for any size and is in every runtime."""
    if options.get("center", True) or options.get("normalized") or window is None or hop_length is None:
        return None
    left = (n_fft - len(window)) // 2
    frames = x.unfold(-1, n_fft, hop_length) * nn.functional.pad(window, (left, n_fft - len(window) - left))
    turns = _steps(n_fft)[:, None] * _steps(n_fft // 2 + 1) % n_fft
    angles = turns.to(x.dtype) * (-2 * math.pi / n_fft)
    return torch.complex(frames @ angles.cos(), frames @ angles.sin()).mT


def _arange(*bounds: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor | None:
    is_whole = dtype is None and all(isinstance(bound, int | torch.SymInt) for bound in bounds)
    return _steps(*bounds, **options) if bounds and is_whole else None


def _embedding_bag(ids: Tensor, weight: Tensor, *_: Any, mode: str = "mean", **options: Any) -> Tensor | None:
    return weight[ids].sum(dim=1) if mode == "sum" and ids.ndim == 2 else None


def _sum(x: Tensor, dim: Any = None, keepdim: bool = False, **options: Any) -> Tensor | None:
    """Over time in float64: ONNX Runtime adds one value after another, and drifts over half a million samples."""
    if options or x.dtype != torch.float32 or not isinstance(dim, int) or isinstance(x.shape[dim], int):
        return None
    return x.double().sum(dim, keepdim).float()


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, dropout_p: float = 0.0, **options: Any
) -> Tensor | None:
    """The exporter's own form makes two more passes over the scores, to guard against rows with no key."""
    if any(options.values()):
        return None
    query = query * query.shape[-1] ** -0.5
    is_on_keys = attn_mask is not None and all(map(_is_one, attn_mask.shape[:-1]))
    # Flags on the keys of the one clip hide its padding, and it has none. Numbers go as one more channel of the keys.
    if is_on_keys and attn_mask.dtype != torch.bool:
        query = nn.functional.pad(query, (0, 1), value=1.0)
        key = torch.cat([key, attn_mask.reshape(-1, 1).clamp(min=-1e30).expand(*key.shape[:-1], 1)], dim=-1)
    scores = query @ key.mT
    if attn_mask is not None and not is_on_keys:
        scores = scores + (torch.where(attn_mask, 0.0, -1e30) if attn_mask.dtype == torch.bool else attn_mask)
    return scores.softmax(dim=-1) @ value


def _round_to(x: Tensor, dtype: torch.dtype) -> Tensor:
    inputs = (x, torch.tensor(1.0), torch.tensor(0, dtype=dtype))
    return torch.onnx.ops.symbolic("QuantizeLinear", inputs, dtype=dtype, shape=x.shape)


def _integer_product(left: Tensor, right: Tensor) -> Tensor:
    shape = (*left.shape[:-1], right.shape[-1])
    return torch.onnx.ops.symbolic("MatMulInteger", (left, right), dtype=torch.int32, shape=shape).float()


def _is_one(size: Any) -> bool:
    """At every length. Comparing a size that varies would tie the graph to the answer."""
    return isinstance(size, int) and size == 1


_REWRITES: dict[Any, Callable[..., Any]] = {
    nn.functional.linear: _linear,
    nn.functional.conv2d: _conv2d,
    nn.functional.embedding_bag: _embedding_bag,
    nn.functional.scaled_dot_product_attention: _attention,
    **RECURRENT_REWRITES,
    integer_product: _integer_product,
    round_to: _round_to,
    torch.arange: _arange,
    torch.stft: _stft,
    Tensor.sum: _sum,
}
