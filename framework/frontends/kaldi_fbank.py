"""Kaldi's log mel filter bank, with frame stacking for a low frame rate."""

from typing import Any, Literal

import torch
from torch import Tensor

from framework.config.conf import require_positive
from framework.frontends.abs_frontend import AbsFrontend
from framework.frontends.mel_filters import kaldi_filters
from framework.layers.padding import zero_padding

Window = Literal["povey", "hamming", "hanning"]
_FULL_SCALE = 2**15  # Kaldi reads 16-bit samples as they are
_PREEMPHASIS = 0.97


class KaldiFbank(AbsFrontend):
    """The features of Kaldi's compute-fbank-feats, with neighbouring frames stacked if asked.

    Args:
        window_ms, hop_ms: a frame's length and spacing. Frames lie wholly inside the clip.
        dither: the noise, in 16-bit steps, that lifts digital silence. Its mean power is added, so nothing is random.
        stack_frames, stack_stride: join this many neighbouring frames into one, and keep every so many.
    """

    spectrum: Tensor
    filters: Tensor
    noise: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        n_mels: int = 80,
        window: Window = "povey",
        window_ms: float = 25.0,
        hop_ms: float = 10.0,
        dither: float = 1.0,
        stack_frames: int = 1,
        stack_stride: int = 1,
    ) -> None:
        super().__init__()
        self.width, self.shift = int(sample_rate * window_ms / 1000), int(sample_rate * hop_ms / 1000)
        require_positive(hop_ms=self.shift, stack_frames=stack_frames, stack_stride=stack_stride)
        if not 4 <= n_mels <= 1024 or not 2 <= self.width <= 8192:
            raise ValueError("n_mels must be from 4 to 1024, and window_ms cover 2 to 8192 samples")
        if stack_frames > 1024:
            raise ValueError("the limit for stack_frames is 1024")
        self.stack_frames, self.stack_stride = stack_frames, stack_stride
        self.hop_length = self.shift * stack_stride
        self.reach = (stack_frames - 1) // 2 * self.shift, stack_frames // 2 * self.shift + self.width
        n_fft = 1 << (self.width - 1).bit_length()
        filters = kaldi_filters(n_fft, n_mels, sample_rate).repeat(2, 1)
        spectrum = _spectrum_matrix(self.width, n_fft, window)
        self.register_buffer("spectrum", spectrum * _FULL_SCALE, persistent=False)
        self.register_buffer("filters", filters, persistent=False)
        self.register_buffer("noise", dither**2 * spectrum.square().sum(dim=0) @ filters, persistent=False)

    def output_size(self) -> int:
        return self.filters.shape[1] * self.stack_frames

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        missing: Any = torch.sym_max(self.width - speech.shape[1], 0)
        frames = torch.nn.functional.pad(zero_padding(speech, lengths), (0, missing)).unfold(1, self.width, self.shift)
        energies = (frames.contiguous() @ self.spectrum).square() @ self.filters + self.noise
        x = energies.clamp(min=torch.finfo(torch.float32).eps).log()
        return self._stacked(x, (lengths - self.width).clamp(min=0) // self.shift + 1)

    def _stacked(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, F) to (B, ceil(T / stride), frames * F). A clip's first and last frames stand in beyond its ends."""
        offsets = torch.arange(self.stack_frames, device=x.device) - (self.stack_frames - 1) // 2
        places = torch.arange(0, x.shape[1], self.stack_stride, device=x.device)[:, None] + offsets
        rows = torch.arange(x.shape[0], device=x.device)[:, None, None]
        stacked = x[rows, torch.minimum(places.clamp(min=0), lengths[:, None, None] - 1)]
        return stacked.flatten(2), (lengths + self.stack_stride - 1) // self.stack_stride


def _spectrum_matrix(width: int, n_fft: int, window: Window) -> Tensor:
    """(width, n_fft): a frame to its real and then imaginary parts. Every step is linear, so one matrix does them."""
    x = torch.eye(width, dtype=torch.float64) - 1 / width
    x = x - _PREEMPHASIS * torch.cat([x[:, :1], x[:, :-1]], dim=1)
    taper = (torch.hamming_window if window == "hamming" else torch.hann_window)(width, periodic=False, dtype=x.dtype)
    bins = torch.fft.rfft(x * taper ** (0.85 if window == "povey" else 1), n_fft)[:, :-1]
    return torch.cat([bins.real, bins.imag], dim=1).float()
