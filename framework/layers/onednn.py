"""Float32 inference on a CPU through oneDNN, which comes with PyTorch.

PyTorch's default library for matrix products leaves the widest instructions of some processors unused, and takes
twice as long there. oneDNN goes by what a processor can do.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_SMALLEST_WEIGHT = 1 << 17  # elements; below that, the conversions cost more than they save
_FEWEST_FRAMES = 256  # likewise
_QUERY_BLOCK = 512  # whose scores stay in the processor's cache


class OneDnnProducts(TorchFunctionMode):
    """Within this block and in this thread, large dense layers and unmasked attention run on oneDNN if they can."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = _ROUTES[func](*args, **kwargs or {}) if func in _ROUTES and args and _is_usable(args[0]) else None
        return func(*args, **kwargs or {}) if result is None else result


def _is_usable(x: Tensor) -> bool:
    is_plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    is_offered = torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled
    return bool(is_plain and is_offered and not torch.is_grad_enabled())


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor | None:
    if weight.numel() < _SMALLEST_WEIGHT:
        return None
    rows = nn.functional.linear(x.reshape(-1, x.shape[-1]).to_mkldnn(), weight, bias).to_dense()
    return rows.view(*x.shape[:-1], len(weight))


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
    nn.functional.scaled_dot_product_attention: _attention,
    nn.functional.conv2d: _conv2d,
}
