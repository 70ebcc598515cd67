"""The convolutional gating MLP (cgMLP) of the Branchformers and the Multi-Convformer."""

import torch
from torch import Tensor, nn

from framework.layers.convolution import convolve_frames, depthwise_convolution
from framework.layers.dropout import Dropout


class ConvolutionalGatingMLP(nn.Module):
    """Half of the hidden units go through a depthwise convolution over time, and gate the other half.

    Args:
        first_kernels: as in the Multi-Convformer (arXiv:2407.03718), convolutions of these sizes each give a share of
            the gate first, and the depthwise one adds to that.
    """

    def __init__(
        self, size: int, hidden_size: int, kernel_size: int, dropout_rate: float, first_kernels: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        multiple = 2 * max(len(first_kernels), 1)
        if hidden_size < multiple or hidden_size % multiple:
            raise ValueError(f"cgmlp_linear_units must be a multiple of {multiple} above 0, got {hidden_size}")
        if any(kernel < 1 or kernel % 2 == 0 for kernel in first_kernels):
            raise ValueError(f"cgmlp_kernels must be odd, got {list(first_kernels)}")
        half, share = hidden_size // 2, hidden_size // multiple
        self.content = nn.Linear(size, half)
        self.gate = nn.Linear(size, half)
        self.gate_norm = nn.LayerNorm(half)
        self.first = nn.ModuleList(nn.Conv1d(half, share, k, padding=k // 2, groups=share) for k in first_kernels)
        self.depthwise = depthwise_convolution(
            half, kernel_size, "cnn_module_kernel" if first_kernels else "cgmlp_conv_kernel"
        )
        self.dropout = Dropout(dropout_rate)
        self.output = nn.Linear(half, size)

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        """x: (B, T, D). valid: (B, T), or None where there is no padding."""
        gate = self.gate_norm(nn.functional.gelu(self.gate(x)))
        if self.first:
            gate = torch.cat([convolve_frames(gate, conv, valid) for conv in self.first], dim=2)  # type: ignore[arg-type]
            gate = gate + convolve_frames(gate, self.depthwise, valid)
        else:
            gate = convolve_frames(gate, self.depthwise, valid)
        return self.output(self.dropout(nn.functional.gelu(self.content(x)) * gate))
