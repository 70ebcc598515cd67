"""Matrix products for inference through oneDNN.

PyTorch gives fp32 products to MKL, which leaves AVX-512 unused on AMD's processors and is then half as fast.
"""

import torch
from torch import Tensor, nn

from framework.layers.convolution import infers_on_a_cpu

_IS_USABLE = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``torch.nn.functional.linear``, by the quicker route."""
    if _IS_USABLE and x.dtype == weight.dtype == torch.float32 and infers_on_a_cpu(x, weight) and x.numel():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_onednn(model: nn.Module) -> None:
    """Have the model's plain linear layers take that route. Their weights stay as they are."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear
