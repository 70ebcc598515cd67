"""Float32 products on a CPU through oneDNN, which comes with PyTorch.

PyTorch's default library for matrix products leaves the widest instructions of some processors unused, and takes
twice as long there. oneDNN goes by what a processor can do. Without AVX-512 it gains nothing, and is not used.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_SMALLEST_WEIGHT = 1 << 17  # elements; below that, the conversions cost more than they save
_FEWEST_FRAMES = 256  # likewise
_QUERY_BLOCK = 512  # whose scores stay in the processor's cache
_SMALLEST_PRODUCT = 1 << 23  # multiplications; below that, the call costs more than it saves


def onednn_products() -> AbstractContextManager[Any]:
    """Within this block and in this thread, large dense layers and unmasked attention run on oneDNN if they can."""
    return _Rerouting() if _is_quicker() else nullcontext()


class _Rerouting(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = _ROUTES[func](*args, **kwargs or {}) if func in _ROUTES and args and _is_usable(args[0]) else None
        return func(*args, **kwargs or {}) if result is None else result


def _is_usable(x: Tensor) -> bool:
    return _is_plain(x) and not torch.is_grad_enabled()


def _is_plain(x: Tensor) -> bool:
    is_float32 = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return bool(is_float32 and torch.backends.mkldnn.enabled)


def _is_quicker() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if weight.numel() < _SMALLEST_WEIGHT:
        return None
    bias = None if bias is None else bias.contiguous()  # oneDNN silently misreads a strided one
    rows = nn.functional.linear(x.reshape(-1, x.shape[-1]).to_mkldnn(), weight.contiguous(), bias).to_dense()
    return rows.view(*x.shape[:-1], len(weight))


def _addmm(total: Tensor, x: Tensor, weight: Tensor, **factors: float) -> Tensor | None:
    product = None if factors else _linear(x, weight.T)
    return None if product is None else product.add_(total)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, dropout_p: float = 0.0, **options: Any
) -> Tensor | None:
    """One head at a time, as two dense layers. query, key, value and the result: (B, heads, T, D / heads)."""
    if attn_mask is not None or dropout_p or any(options.values()) or query.shape[2] < _FEWEST_FRAMES:
        return None
    contexts = []
    for queries, keys, values in zip(*(x.flatten(0, 1) for x in (query, key, value)), strict=True):
        keys, values = keys * keys.shape[1] ** -0.5, values.T.contiguous()
        for block in queries.split(_QUERY_BLOCK):
            weights = nn.functional.linear(block.to_mkldnn(), keys).softmax(dim=1)
            contexts.append(nn.functional.linear(weights, values).to_dense())
    return torch.cat(contexts).view(*query.shape[:3], -1)


def _conv2d(
    x: Tensor, weight: Tensor, bias: Any = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> Tensor | None:
    """oneDNN works along an image's width, so a (B, C, T, 1) input takes three times as long as its transpose."""
    if (x.shape[3], dilation, groups) != (1, 1, 1) or not (isinstance(stride, tuple) and isinstance(padding, tuple)):
        return None
    return nn.functional.conv2d(x.mT, weight.mT, bias, stride[::-1], padding[::-1]).mT


_ROUTES: dict[Any, Any] = {
    nn.functional.linear: _linear,
    Tensor.addmm: _addmm,
    nn.functional.scaled_dot_product_attention: _attention,
    nn.functional.conv2d: _conv2d,
}


def train_on_onednn(model: nn.Module) -> None:
    """Move the large products of a model's dense layers, and of their gradients, where the instructions are wider.

    A mode would not do: gradient checkpointing runs a layer again outside it.
    """
    if _is_quicker():
        for module in model.modules():
            if type(module) is nn.Linear:
                module.forward = partial(_dense_forward, module)  # type: ignore[method-assign]


def _dense_forward(layer: nn.Linear, input: Tensor) -> Tensor:
    is_large = input.numel() * layer.out_features >= _SMALLEST_PRODUCT
    if is_large and input.ndim > 1 and torch.is_grad_enabled() and _is_plain(input):
        rows = input.reshape(-1, layer.in_features).contiguous()
        return _Dense.apply(rows, layer.weight, layer.bias).unflatten(0, input.shape[:-1])
    return nn.functional.linear(input, layer.weight, layer.bias)


class _Dense(torch.autograd.Function):
    """``linear`` on (N, I), with an (O, I) weight."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        x_learns, weight_learns, bias_learns = context.needs_input_grad
        gradient = gradient.contiguous()
        of_x = _product(gradient, weight.T) if x_learns else None
        of_weight = _weight_gradient(x, gradient) if weight_learns else None
        return of_x, of_weight, gradient.sum(dim=0) if bias_learns else None


def _weight_gradient(inputs: Tensor, outputs: Tensor) -> Tensor:
    """(N, I) and (N, O) to (O, I). A product copies its first factor, so that is to be the narrower."""
    if outputs.shape[1] <= inputs.shape[1]:
        return _product(outputs.T, inputs.T)
    return _product(inputs.T, outputs.T).T.contiguous()


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``linear`` as torch.compile calls it, which takes ordinary tensors and so needs no conversions."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
