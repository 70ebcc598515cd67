"""A dense layer that trains by the quickest route for its shape on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from framework.layers.convolution import learns_on_a_cpu
from framework.layers.strassen import multiply, multiply_pairs, strassen_pays


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        """(B, T, in_features) to (B, T, out_features)."""
        # In training only, because Strassen's method lets one clip's rounding, or its NaN, reach another.
        if self.training and x.dtype == torch.float32 and self.bias is not None and learns_on_a_cpu(x, self.weight):
            rows, shape = x.reshape(-1, x.shape[-1]), (*x.shape[:-1], self.out_features)
            if strassen_pays(len(rows), self.weight):
                return _LargeProduct.apply(rows, self.weight, self.bias).view(shape)
            if self.in_features >= 3 * self.out_features:
                return _NarrowingProduct.apply(rows, self.weight, self.bias).view(shape)
        return super().forward(x)


class _LargeProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return multiply(x, weight.T, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, weight = ctx.saved_tensors
        return *multiply_pairs([grad, grad.T], [weight, x]), grad.sum(dim=0)


class _NarrowingProduct(torch.autograd.Function):
    """The weight's gradient is quicker as a tall matrix than as a wide one."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return torch.addmm(bias, x, weight.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        x, weight = ctx.saved_tensors
        return grad @ weight, (x.T @ grad).T.contiguous(), grad.sum(dim=0)
