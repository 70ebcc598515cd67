"""A 2-D convolution that trains quickly on a CPU when it has many channels."""

from typing import Any

import torch
from torch import Tensor, nn


def convolve_wide(x: Tensor, conv: nn.Conv2d) -> Tensor:
    """Apply an unpadded Conv2d to a channels-last (B, C, T, F)."""
    if x.device.type == "cpu" and x.requires_grad and conv.training and not torch.is_autocast_enabled("cpu"):
        return _Convolution.apply(x, conv.weight, conv.bias, conv.stride)
    return conv(x)


class _Convolution(torch.autograd.Function):
    """The weight's gradient as matrix products, which take less than half the time of the channels-last kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, stride: tuple[int, int]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return nn.functional.conv2d(x, weight, bias, stride)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        x, weight = ctx.saved_tensors
        outputs, inputs, height, width = weight.shape
        total = weight.new_zeros(height * width * inputs, outputs)  # its transpose takes a quarter longer
        for clip, rows in zip(x.permute(0, 2, 3, 1), grad.permute(0, 2, 3, 1), strict=True):  # to stay in the cache
            patches = clip.unfold(0, height, ctx.stride[0]).unfold(1, width, ctx.stride[1]).permute(0, 1, 3, 4, 2)
            total.addmm_(patches.reshape(-1, len(total)).T, rows.flatten(0, 1))
        x_grad, _, _ = torch.ops.aten.convolution_backward(
            grad, x, weight, None, ctx.stride, (0, 0), (1, 1), False, (0, 0), 1, (True, False, False)
        )
        return x_grad, total.view(height, width, inputs, outputs).permute(3, 2, 0, 1), grad.sum(dim=(0, 2, 3)), None
