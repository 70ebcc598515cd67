"""Stored models were trained on torchaudio's filters, so ours must be the same to the last bit."""

import pytest
import torch
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import melscale_fbanks

from framework.frontends.log_mel import LogMel
from framework.frontends.mel_filters import kaldi_filters
from framework.frontends.whisper import WhisperLogMel


@pytest.mark.parametrize(
    ("rate", "n_fft", "n_mels", "fmin", "fmax"),
    [(16000, 512, 80, 0, 8000), (8000, 512, 40, 60, 3800), (11025, 401, 23, 1200, 5512.5), (16000, 512, 8, 0, 900)],
)
def test_log_mel(rate, n_fft, n_mels, fmin, fmax):
    expected = melscale_fbanks(n_fft // 2 + 1, fmin, fmax, n_mels, rate, mel_scale="slaney")
    assert torch.equal(LogMel(rate, n_mels, n_fft=n_fft, fmin=fmin, fmax=fmax).filters, expected)


@pytest.mark.parametrize("n_mels", [80, 128])
def test_whisper(n_mels):
    expected = melscale_fbanks(201, 0, 8000, n_mels, 16000, "slaney", "slaney")
    assert torch.equal(WhisperLogMel(n_mels=n_mels).filters, expected)


@pytest.mark.parametrize(("rate", "n_fft", "n_mels"), [(16000, 512, 80), (8000, 256, 23), (22050, 1024, 40)])
def test_kaldi(rate, n_fft, n_mels):
    expected, _ = get_mel_banks(n_mels, n_fft, rate, 20.0, 0.0, 100.0, -500.0, 1.0)
    assert torch.equal(kaldi_filters(n_fft, n_mels, rate), expected.T)
