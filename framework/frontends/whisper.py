"""Whisper's log mel features."""

import torch
from torch import Tensor

from framework.frontends.abs_frontend import AbsFrontend
from framework.frontends.mel_filters import slaney_filters
from framework.layers.padding import valid_mask, zero_padding

_WINDOW = 400
_RANGE = 8  # in decades below the clip's peak


class WhisperLogMel(AbsFrontend):
    """The features that Whisper's encoder was trained on, without padding to 30 seconds."""

    hop_length = 160
    window: Tensor
    filters: Tensor

    def __init__(self, sample_rate: int = 16000, n_mels: int = 80) -> None:
        super().__init__()
        if not 1 <= n_mels <= 1024:
            raise ValueError("n_mels must be from 1 to 1024")
        if sample_rate != 16000:
            raise ValueError("the whisper front end needs --sample_rate 16000")
        filters = slaney_filters(torch.linspace(0, 8000, _WINDOW // 2 + 1), 0, 8000, n_mels, equal_area=True)
        self.register_buffer("window", torch.hann_window(_WINDOW), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def output_size(self) -> int:
        return self.filters.shape[1]

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        # Whisper reflects the start of a clip, and follows its end with silence.
        speech = torch.nn.functional.pad(zero_padding(speech, lengths), (0, _WINDOW // 2))
        speech = torch.cat([speech[:, 1 : _WINDOW // 2 + 1].flip(1), speech], dim=1)
        spectrum = torch.stft(
            speech, _WINDOW, self.hop_length, window=self.window, center=False, return_complex=True
        ).mT
        x = ((spectrum.real.square() + spectrum.imag.square()) @ self.filters).clamp(min=1e-10).log10()
        frames = lengths // self.hop_length + 1
        peak = x.amax(dim=2).masked_fill(~valid_mask(frames, x.shape[1]), -10).amax(dim=1)
        return (torch.maximum(x, peak[:, None, None] - _RANGE) + 4) / 4, frames
