"""Tracking the voice's pitch, in operations that an export keeps."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from framework.layers import PITCH_RATE
from framework.layers.padding import valid_mask, zero_padding

FRAMES_A_SECOND = 100
REFERENCE_HZ = 160  # pitch is in semitones above this
FEATURES = 7
POINTS_A_FRAME = 4  # at which an encoder's frame takes those features

_FFT, _WINDOW = 256, 208
_LOWEST, _HIGHEST, _STEP = -17, 23, 0.25  # the candidates, in semitones: 60 to 600 Hz
_HARMONICS = 1, 2, 3, 5, 7, 11, 13, 17, 19, 23
_SHARPNESS = 40.0
_NEIGHBOURS = 6  # frames on either side
_LEVEL_RANGE_DB = 50


class PitchTrack(NamedTuple):
    """Each is (B, frames), with a frame every 10 ms from the first sample."""

    semitones: Tensor
    strength: Tensor  # how well the harmonics of that pitch fit the spectrum
    decibels: Tensor  # of the low band, where the clip's loudest frame has 0
    voicing: Tensor  # from 0 to 1
    valid: Tensor  # False on padding


class PitchTracker(nn.Module):
    """Matches each frame's spectrum against combs of prime harmonics, as SWIPE' does (Camacho and Harris, 2008).

    Soft votes of the neighbouring frames and of the whole clip settle the octave. No step picks a winner, so a
    rounding error in another runtime cannot make the track jump.
    """

    low_pass: Tensor
    window: Tensor
    emphasis: Tensor
    combs: Tensor
    candidates: Tensor

    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        self.decimation = sample_rate // PITCH_RATE
        self.hop_length = sample_rate // FRAMES_A_SECOND
        taps = torch.arange(-6 * self.decimation, 6 * self.decimation + 1)
        candidates = torch.arange(_LOWEST, _HIGHEST, _STEP)
        hertz = torch.linspace(0, PITCH_RATE / 2, _FFT // 2 + 1)
        emphasis = (hertz / 60).clamp(max=1) / (1 + hertz / 400).sqrt()
        buffers = dict(
            low_pass=torch.sinc(0.9 * taps / self.decimation) * torch.hann_window(len(taps), periodic=False),
            window=torch.hann_window(_WINDOW),
            emphasis=emphasis,
            combs=_combs(hertz, REFERENCE_HZ * 2 ** (candidates / 12), emphasis),
            candidates=candidates,
        )
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, speech: Tensor, lengths: Tensor) -> PitchTrack:
        """(B, samples) to its track."""
        power = self._power_spectrum(zero_padding(speech, lengths))
        valid = valid_mask(lengths // self.hop_length + 1, power.shape[1])
        energy = (power * self.emphasis**4).sum(dim=2) * valid
        peak = energy.amax(dim=1, keepdim=True) + 1e-12
        decibels = (10 * (energy / peak + 1e-9).log10()).clamp(min=-_LEVEL_RANGE_DB)
        loudness = (power / peak[:, :, None] + 1e-9).sqrt().sqrt() * self.emphasis
        fits = loudness @ self.combs / loudness.square().sum(dim=2, keepdim=True).sqrt()

        votes = (_SHARPNESS * fits).softmax(dim=2) * _voicing(fits.amax(dim=2), decibels)[:, :, None]
        nearby = nn.functional.avg_pool1d(votes.mT, 2 * _NEIGHBOURS + 1, 1, _NEIGHBOURS).mT
        overall = votes.sum(dim=1, keepdim=True)
        overall = overall / (overall.sum(dim=2, keepdim=True) + 1e-3)
        support = (self._spread(nearby, 2) + 0.01) * (self._spread(overall, 5) + 0.003)
        posterior = (_SHARPNESS * fits + 2 * support.log()).softmax(dim=2)

        semitones, strength = (posterior * self.candidates).sum(dim=2), (posterior * fits).sum(dim=2)
        variance = (posterior * (self.candidates - semitones[:, :, None]).square()).sum(dim=2)
        return PitchTrack(semitones, strength, decibels, _voicing(strength, decibels) / (1 + variance / 4), valid)

    def features(self, speech: Tensor, lengths: Tensor) -> Tensor:
        """(B, frames, FEATURES), which say how the pitch and the loudness move, and nothing of the timbre.

        The last is 1 on a clip's own frames. All are 0 on padding.
        """
        semitones, strength, decibels, voicing, valid = self(speech, lengths)
        mean = (semitones * voicing).sum(dim=1, keepdim=True) / (voicing.sum(dim=1, keepdim=True) + 1e-3)
        earlier, earlier_voicing = (nn.functional.pad(x, (1, 0))[:, :-1] for x in (semitones, voicing))
        height = ((semitones - mean) / 4).clamp(-3, 3) * voicing
        slope = (2 * (semitones - earlier)).clamp(-2, 2) * voicing * earlier_voicing
        level = 1 + decibels / _LEVEL_RANGE_DB
        features = height, slope, semitones / 12 * voicing, voicing, 3 * strength, 2 * level, torch.ones_like(level)
        return torch.stack(features, dim=2) * valid[:, :, None]

    def _power_spectrum(self, speech: Tensor) -> Tensor:
        margin = _FFT // 2 * self.decimation + len(self.low_pass) // 2
        padded = nn.functional.pad(speech, (margin, margin))
        slow = nn.functional.conv1d(padded[:, None], self.low_pass[None, None], stride=self.decimation)[:, 0]
        hop = PITCH_RATE // FRAMES_A_SECOND
        spectrum = torch.stft(slow, _FFT, hop, _WINDOW, window=self.window, center=False, return_complex=True).mT
        return spectrum.real.square() + spectrum.imag.square()

    def _spread(self, votes: Tensor, semitones: float) -> Tensor:
        """Lets each vote count for the candidates within about that distance too."""
        return votes @ (-0.5 * ((self.candidates[:, None] - self.candidates) / semitones).square()).clamp(min=-30).exp()


def _voicing(strength: Tensor, decibels: Tensor) -> Tensor:
    return ((strength - 0.1) / 0.15).clamp(0, 1) * ((decibels + 38) / 10).clamp(0, 1)


def _combs(hertz: Tensor, pitches: Tensor, emphasis: Tensor) -> Tensor:
    """(bins, candidates): a peak at each harmonic, between two valleys. A smooth spectrum scores about 0."""
    ratios = hertz[:, None] / pitches
    distances = (ratios[:, :, None] - torch.tensor(_HARMONICS)).abs()
    lobes = (distances < 0.25) + 0.5 * ((distances >= 0.25) & (distances < 0.75))
    combs = torch.cos(2 * math.pi * ratios) * lobes.sum(dim=2) * emphasis[:, None]
    return combs / combs.clamp(min=0).norm(dim=0)
