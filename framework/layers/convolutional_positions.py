"""wav2vec 2.0's positions: a grouped convolution whose kernel is long enough to gain from a Fourier transform."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.layers.convolution import infers_on_a_cpu, learns_on_a_cpu

_FOURIER_KERNEL, _FOURIER_FRAMES = 64, 500  # below these, transforming the weights costs more than it saves


class ConvolutionalPositions(nn.Module):
    """The weight is stored as a direction and, for each tap, a magnitude."""

    def __init__(self, size: int, kernel: int, groups: int) -> None:
        super().__init__()
        require_positive(position_kernel=kernel, position_groups=groups)
        if size % groups:
            raise ValueError(f"output_size must be a multiple of position_groups, {groups}")
        self.kernel, self.groups = kernel, groups
        self.direction = nn.Parameter(torch.randn(size, size // groups, kernel) * 2 / math.sqrt(kernel * size))
        self.magnitude = nn.Parameter(self.direction.detach().norm(dim=(0, 1), keepdim=True))
        self.bias = nn.Parameter(torch.zeros(size))
        self._kept: list[Tensor] = []  # a direction, a magnitude and their response

    def forward(self, x: Tensor) -> Tensor:
        """(B, T, D), with zeros in the padding."""
        is_long = self.kernel >= _FOURIER_KERNEL and x.element_size() >= 4
        if is_long and torch.compiler.is_exporting():  # a runtime works the response out once, as it loads
            x = _convolve_blocks(x, _block_response(self._weight()), self.kernel)
        elif is_long and infers_on_a_cpu(x, self.direction):
            x = _convolve_blocks(x, self._kept_response(), self.kernel)
        elif is_long and learns_on_a_cpu(x, self.direction) and len(x) * x.shape[1] >= _FOURIER_FRAMES:
            x = _convolve_whole(x, self._weight(), self.groups)
        else:
            out = nn.functional.conv1d(x.mT, self._weight(), padding=self.kernel // 2, groups=self.groups)
            x = out.mT[:, : x.shape[1]]
        return nn.functional.gelu(x + self.bias.to(x.dtype))

    def _weight(self) -> Tensor:
        return self.direction * (self.magnitude * self.direction.square().sum(dim=(0, 1), keepdim=True).rsqrt())

    def _kept_response(self) -> Tensor:
        """Kept with a copy of the weights, because a fused optimiser changes them and leaves no sign."""
        kept, weights = self._kept, (self.direction, self.magnitude)
        if not (kept and kept[0].dtype == self.direction.dtype and all(map(torch.equal, kept, weights))):
            kept = self._kept = [*(weight.detach().clone() for weight in weights), _block_response(self._weight())]
        return kept[2]


def _convolve_whole(x: Tensor, weight: Tensor, groups: int) -> Tensor:
    """One FFT for each clip of (B, T, D), which has the quickest gradient. weight: (D, D / groups, kernel)."""
    frames, kernel = x.shape[1], weight.shape[2]
    size = -(-max(frames + kernel // 2, kernel) // 64) * 64  # long enough that only padding wraps round
    signal = torch.fft.rfft(x.mT, size).unflatten(1, (groups, -1)).permute(3, 1, 0, 2)
    response = torch.fft.rfft(weight.flip(2), size).unflatten(0, (groups, -1)).permute(3, 0, 2, 1)
    spectrum = (signal.contiguous() @ response.contiguous()).permute(2, 1, 3, 0).flatten(1, 2)
    return torch.fft.irfft(spectrum, size).narrow(2, (kernel - 1) // 2, frames).mT


def _waves(kernel: int, dtype: torch.dtype) -> Tensor:
    """(N, N) for blocks of one and a half kernels: cosines, then sines. Half a bin up, all of them have one norm."""
    size = kernel * 3 // 4 * 2
    angles = ((2 * torch.arange(size // 2)[:, None] + 1) * torch.arange(size) % (2 * size)).to(dtype) * (math.pi / size)
    return torch.cat([angles.cos(), angles.sin()])


def _block_response(weight: Tensor) -> Tensor:
    """(D, D / groups, kernel) to (N * groups, D / groups, D / groups), which serves clips of any length."""
    _, width, kernel = weight.shape
    return (_waves(kernel, weight.dtype)[:, :kernel] @ weight.flatten(0, 1).T).view(-1, width, width)


def _convolve_blocks(x: Tensor, response: Tensor, kernel: int) -> Tensor:
    """Overlap-save on (B, T, D), in real matrix products, which every runtime has."""
    (batch, frames, channels), waves = x.shape, _waves(kernel, x.dtype)
    size, hop = len(waves), len(waves) - kernel + 1
    fewest = 2 if torch.compiler.is_exporting() else 1  # a trace takes a size of 1 for a constant
    count: Any = torch.sym_max((frames + hop - 1) // hop, fewest)
    places = torch.arange(size)[:, None] + hop * torch.arange(count)
    blocks = nn.functional.pad(x, (0, 0, kernel // 2, size + hop)).index_select(1, places.flatten())
    blocks = blocks.view(batch, size, count, -1, response.shape[2]).permute(1, 3, 0, 2, 4).reshape(size, -1)
    spectra, half = (waves @ blocks).view(len(response), batch * count, -1), len(response) // 2
    cosines, sines, by_cosines, by_sines = spectra[:half], spectra[half:], response[:half].mT, response[half:].mT
    spectra = torch.cat([cosines, sines], dim=1) @ by_cosines + torch.cat([sines, -cosines], dim=1) @ by_sines
    spectra = spectra.view(size // 2, len(response) // size, 2, batch * count, -1).permute(2, 0, 3, 1, 4)
    out = (waves[:, :hop].T * (2 / size)) @ spectra.reshape(size, -1)
    return out.view(hop, batch * count, channels).transpose(0, 1).reshape(batch, -1, channels)[:, :frames]
