"""Convolutions over time on (B, T, C) tensors, each by the route that is quickest for its shape."""

import torch
from torch import Tensor, nn


def learns_on_a_cpu(x: Tensor, weight: Tensor) -> bool:
    """There the built-in kernels take up to three times as long for the gradients as matrix products do."""
    is_learning = torch.is_grad_enabled() and weight.requires_grad and not torch.compiler.is_compiling()
    return is_learning and x.device.type == "cpu" and not torch.is_autocast_enabled("cpu")


def infers_on_a_cpu(x: Tensor, weight: Tensor) -> bool:
    is_learning = torch.is_grad_enabled() and (weight.requires_grad or x.requires_grad)
    return x.device.type == "cpu" and not (
        is_learning or torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")
    )


def convolve_frames(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Apply a Conv1d to (B, T, C). Viewed as a channels-last image, it is never copied to channels-first and back."""
    (kernel,), (stride,), padding = conv.kernel_size, conv.stride, int(conv.padding[0])
    if conv.groups == 1 and not padding and stride <= kernel <= 2 * stride:
        is_wide_inference = conv.in_channels >= 256 and infers_on_a_cpu(x, conv.weight)
        if is_wide_inference and (len(x), kernel, stride) == (1, 3, 2):
            return _in_five_products(x[0], conv)[None]
        if is_wide_inference or learns_on_a_cpu(x, conv.weight):
            return _as_products(x, conv)
    image, weight = x.unsqueeze(2).permute(0, 3, 1, 2), conv.weight.unsqueeze(3)
    out = nn.functional.conv2d(image, weight, conv.bias, (stride, 1), (padding, 0), groups=conv.groups)
    return out.permute(0, 2, 3, 1).squeeze(2)


def _as_products(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """The first ``stride`` taps see frames that lie side by side, so they are one product. Each other tap is one."""
    (kernel,), (stride,) = conv.kernel_size, conv.stride
    count = (x.shape[1] - kernel) // stride + 1
    groups = x[:, : count * stride].reshape(len(x) * count, -1)
    out = nn.functional.linear(groups, conv.weight[:, :, :stride].mT.flatten(1), conv.bias)
    for tap in range(stride, kernel):
        out = out.addmm(x[:, tap::stride][:, :count].flatten(0, 1), conv.weight[:, :, tap].contiguous().T)
    return out.view(len(x), count, -1)


def _in_five_products(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Kernel 3 and stride 2 on (T, C), by Winograd's method: two outputs take five products where they had six.

    Their windows meet in one frame, so its product with the sum of the outer taps serves both.
    """
    left, centre, right = conv.weight.permute(2, 0, 1).contiguous().mT
    out = x.new_empty((len(x) - 1) // 2, conv.out_channels)
    end = len(out) // 2 * 4
    a, b, c, d, e = (x[place : place + end : 4] for place in range(5))
    even, odd = out[: end // 2 : 2], out[1 : end // 2 : 2]
    odd.copy_(torch.mm(c, left + right, out=even))
    even.addmm_(a - c, left).addmm_(b, centre)
    odd.addmm_(e - c, right).addmm_(d, centre)
    if len(out) % 2:
        out[-1] = x[end] @ left + x[end + 1] @ centre + x[end + 2] @ right
    return out if conv.bias is None else out.add_(conv.bias)
