"""The default front end: log mel energies."""

from typing import Any

import torch
from torch import Tensor

from framework.config.conf import require_positive
from framework.frontends.abs_frontend import AbsFrontend
from framework.frontends.mel_filters import slaney_filters
from framework.layers.padding import zero_padding


class LogMel(AbsFrontend):
    """Log mel energies. Lengths are in samples; the defaults are a 25 ms window every 10 ms at any rate.

    Args:
        dynamic_range: energies are taken relative to the clip's own level, so that volume changes nothing, and white
            noise this many dB below it is added. None, the default if classic, leaves them as they are.
        floor: added before the logarithm where there is no dynamic range. It lies near the noise of 16-bit audio, so
            digital silence is no outlier.
        classic: the floor is a lower limit, filters have equal area, and the clip is reflected beyond each end.
    """

    window: Tensor
    filters: Tensor

    def __init__(
        self,
        sample_rate: int = 16000,
        n_mels: int = 80,
        win_length: int | None = None,
        hop_length: int | None = None,
        n_fft: int | None = None,
        fmin: float = 0.0,
        fmax: float | None = None,
        floor: float = 1e-7,
        classic: bool = False,
        dynamic_range: float | None = 50.0,
    ) -> None:
        super().__init__()
        win_length = min(sample_rate // 40, n_fft or sample_rate) if win_length is None else win_length
        self.hop_length = sample_rate // 100 if hop_length is None else hop_length
        self.n_fft = max(512, 1 << (win_length - 1).bit_length()) if n_fft is None else n_fft
        fmax = sample_rate / 2 if fmax is None else fmax
        require_positive(n_mels=n_mels, win_length=win_length, hop_length=self.hop_length, floor=floor)
        if win_length > self.n_fft or not 0 <= fmin < fmax <= sample_rate / 2:
            raise ValueError("win_length must fit in n_fft, and fmin and fmax lie between 0 and half the sample rate")
        if self.n_fft > 16384 or n_mels > 1024 or self.hop_length > 16384:
            raise ValueError("the limits are 16384 for n_fft and hop_length, and 1024 for n_mels")
        if dynamic_range is not None and not 10 <= dynamic_range <= 200:
            raise ValueError("dynamic_range must be from 10 to 200 dB, or none")
        self.floor = floor
        self.dynamic_range = dynamic_range
        self.classic = classic
        self.margins = self.n_fft // 2, (self.n_fft + 1) // 2
        self.reach = None if dynamic_range else self.margins
        if classic:
            bins = torch.fft.rfftfreq(self.n_fft, 1 / sample_rate, dtype=torch.float64)
        else:
            bins = torch.linspace(0, sample_rate // 2, self.n_fft // 2 + 1)
        filters = slaney_filters(bins, fmin, fmax, n_mels, equal_area=classic).float()
        self.register_buffer("window", torch.hann_window(win_length), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    @staticmethod
    def implied_conf(conf: dict[str, Any]) -> dict[str, Any]:
        return {"dynamic_range": None} if conf.get("classic") else {}

    @classmethod
    def depends_on_volume(cls, conf: dict[str, Any]) -> bool:
        return not conf["dynamic_range"]

    def output_size(self) -> int:
        return self.filters.shape[1]

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        if self.classic:
            speech = _reflected(speech, lengths, *self.margins)
        else:
            speech = torch.nn.functional.pad(zero_padding(speech, lengths), self.margins)
        spectrum = torch.stft(
            speech, self.n_fft, self.hop_length, len(self.window), self.window, center=False, return_complex=True
        ).transpose(1, 2)
        energies = (spectrum.real.square() + spectrum.imag.square()) @ self.filters
        frames = lengths // self.hop_length + 1
        if self.dynamic_range:
            white_noise = self.filters.sum(dim=0) / self.filters.sum()
            energies = energies / _level(energies, frames) + white_noise * 10 ** (-self.dynamic_range / 10)
            return energies.log(), frames
        energies = energies.clamp(min=self.floor) if self.classic else energies + self.floor
        return energies.log(), frames


def _level(energies: Tensor, lengths: Tensor) -> Tensor:
    """(B, T, bands) to (B, 1, 1): a mean energy of each clip's frames, weighted so that its pauses hardly count."""
    totals = energies.sum(dim=2, keepdim=True).clamp(min=1e-20)
    weights = zero_padding(totals.sqrt(), lengths)
    return ((weights * totals.log()).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)).exp()


def _reflected(speech: Tensor, lengths: Tensor, before: int, after: int) -> Tensor:
    """(B, samples) to (B, before + samples + after), mirrored at each clip's own ends."""
    last = lengths[:, None] - 1
    places = torch.arange(-before, speech.shape[1] + after, device=speech.device).abs()
    return speech.gather(1, torch.minimum(places, 2 * last - places).clamp(min=0))
