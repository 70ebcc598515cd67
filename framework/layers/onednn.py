"""Matrix products for inference through oneDNN.

PyTorch gives fp32 products to MKL, which leaves AVX-512 unused on AMD's processors and is then half as fast.
"""

import functools
from pathlib import Path

import torch
from torch import Tensor, nn

from framework.layers.convolution import infers_on_a_cpu

_CPU_INFO = Path("/proc/cpuinfo")
_FEWEST_QUERIES, _QUERY_BLOCK = 1000, 500


@functools.cache
def is_quicker() -> bool:
    has_kernels = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    if not (has_kernels and torch.backends.cpu.get_cpu_capability() == "AVX512" and _CPU_INFO.exists()):
        return False
    return b"AuthenticAMD" in _CPU_INFO.read_bytes()


def _suits(x: Tensor, weight: Tensor) -> bool:
    return infers_on_a_cpu(x, weight) and x.dtype == weight.dtype == torch.float32 and x.numel() > 0 and is_quicker()


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``torch.nn.functional.linear``, by the quicker route."""
    return _product(x, weight, bias) if _suits(x, weight) else nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_onednn(model: nn.Module) -> None:
    """Have the model's plain linear layers take that route. Their weights stay as they are."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


def suits_attention(query: Tensor, key: Tensor, value: Tensor) -> bool:
    """On shorter sequences the fused kernel is as good, and oneDNN would compile a kernel for every length."""
    return _suits(query, key) and _suits(query, value) and query.shape[2] >= _FEWEST_QUERIES


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Attention with no mask. All four are (B, heads, T, D / heads)."""
    queries, keys, values = (x.flatten(0, 1).contiguous() for x in (query * query.shape[3] ** -0.5, key, value.mT))
    contexts = [
        _product(_product(block, head_keys).softmax(dim=1), head_values)
        for head_queries, head_keys, head_values in zip(queries, keys, values, strict=True)
        for block in head_queries.split(_QUERY_BLOCK)
    ]
    return torch.cat(contexts).view(*query.shape[:3], -1)
