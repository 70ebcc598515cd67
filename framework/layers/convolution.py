"""Convolutions over time on (B, T, C) tensors, without copying them to channels-first and back."""

from torch import Tensor, nn


def convolve_frames(x: Tensor, conv: nn.Conv1d) -> Tensor:
    """Apply a Conv1d to (B, T, C). Viewed as a channels-last image, it takes the quick kernels."""
    out = nn.functional.conv2d(
        x.unsqueeze(1).permute(0, 3, 1, 2),
        conv.weight.unsqueeze(2),
        conv.bias,
        stride=(1, conv.stride[0]),
        padding=(0, int(conv.padding[0])),
        groups=conv.groups,
    )
    return out.permute(0, 2, 3, 1).squeeze(1)
