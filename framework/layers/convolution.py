"""Convolutions on tensors with their channels last, each by the route that is quickest for its shape."""

import torch
from torch import Tensor, nn


def infers_on_a_cpu(x: Tensor, weight: Tensor) -> bool:
    """Whether no gradient is wanted, in eager float32 on a CPU."""
    return not _is_learning(x, weight) and _is_eager_float32_on_a_cpu(x)


def _is_learning(x: Tensor, weight: Tensor) -> bool:
    return torch.is_grad_enabled() and (weight.requires_grad or x.requires_grad)


def _is_eager_float32_on_a_cpu(x: Tensor) -> bool:
    return x.device.type == "cpu" and not torch.compiler.is_compiling() and not torch.is_autocast_enabled("cpu")


def depthwise_convolution(size: int, kernel_size: int, key: str) -> nn.Conv1d:
    """One that keeps the number of frames. ``key`` is the kernel size's name in the conf."""
    if kernel_size < 1 or kernel_size % 2 == 0:
        raise ValueError(f"{key} must be odd, got {kernel_size}")
    return nn.Conv1d(size, size, kernel_size, padding=kernel_size // 2, groups=size)


def convolve_frames(x: Tensor, conv: nn.Conv1d, valid: Tensor | None = None) -> Tensor:
    """Apply a Conv1d to (B, T, C), with zeros in place of the frames that are not ``valid``, (B, T)."""
    if valid is not None:
        x = x * valid[:, :, None]
    (kernel,), (stride,) = conv.kernel_size, conv.stride
    padding = int(conv.padding[0])
    if conv.groups == 1 and not padding and stride <= kernel <= 2 * stride:
        # The built-in kernels take up to three times as long for the gradients as matrix products do.
        learns_weight = torch.is_grad_enabled() and conv.weight.requires_grad and _is_eager_float32_on_a_cpu(x)
        if learns_weight or (conv.in_channels >= 256 and infers_on_a_cpu(x, conv.weight)):
            return _as_products(x, conv)
        if x.is_cpu and torch.is_autocast_enabled("cpu") and not _is_learning(x, conv.weight):
            return _as_row(x, conv)
    return _as_image(x, conv.weight, conv.bias, stride, padding, conv.groups)


def convolve_in_chunks(x: Tensor, conv: nn.Conv1d, valid: Tensor | None, ahead: Tensor) -> Tensor:
    """``convolve_frames`` for a ``depthwise_convolution``, where a frame sees at most ``ahead`` later ones.

    x: (B, T, C). valid: (B, T) or None. ahead: (B or 1, T).
    """
    frames, reach = x.shape[1], int(conv.padding[0])
    x = nn.functional.pad(x if valid is None else x * valid[:, :, None], (0, 0, reach, reach))
    out = _as_image(x[:, : reach + frames], conv.weight[:, :, : reach + 1], conv.bias, 1, 0, conv.groups)
    taps = conv.weight[:, 0].T.to(out.dtype).contiguous()
    for tap in range(reach + 1, 2 * reach + 1):
        is_seen = (ahead >= tap - reach).to(x.dtype)
        out = out.addcmul(x[:, tap : tap + frames] * is_seen[:, :, None], taps[tap])
    return out


def _as_image(x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, groups: int) -> Tensor:
    """Viewed as a channels-last image, (B, T, C) is never copied to channels-first and back."""
    image = x.unsqueeze(2).permute(0, 3, 1, 2)
    out = nn.functional.conv2d(image, weight.unsqueeze(3), bias, (stride, 1), (padding, 0), groups=groups)
    return out.permute(0, 2, 3, 1).squeeze(2)


def _as_row(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """As an image one pixel high. oneDNN works along the width, and in bf16 a column takes five times as long."""
    image = x.unsqueeze(1).permute(0, 3, 1, 2)
    return nn.functional.conv2d(image, conv.weight.unsqueeze(2), conv.bias, (1, *conv.stride)).squeeze(2).mT


def _as_products(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """The first ``stride`` taps see frames that lie side by side, so they are one product. Each other tap is one."""
    (kernel,), (stride,) = conv.kernel_size, conv.stride
    count = (x.shape[1] - kernel) // stride + 1
    groups = x[:, : count * stride].reshape(len(x) * count, -1)
    out = nn.functional.linear(groups, conv.weight[:, :, :stride].mT.flatten(1), conv.bias)
    for tap in range(stride, kernel):
        out = out.addmm(x[:, tap::stride][:, :count].flatten(0, 1), conv.weight[:, :, tap].contiguous().T)
    return out.view(len(x), count, -1)
