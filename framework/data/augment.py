"""Waveform augmentation. Randomness comes from NumPy's global stream, which the loader seeds for each clip."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import soxr

from framework.data.audio import audio_duration, is_silent, load_audio
from framework.data.inputs import list_inputs
from framework.utils.errors import ClipError, UserError

_REVERBERATION_SECONDS = 0.1, 0.6  # to fall by 60 dB
_DIRECT_TO_REVERBERANT_DB = -3, 12
_DRIFT_SECONDS = 0.5
_LOW_CUT_HZ, _HIGH_CUT_HZ, _HIGH_CUT_WIDTH_HZ = (20, 350), (3600, 7500), 400


def change_speed(speech: np.ndarray, factor: float) -> np.ndarray:
    """Play ``factor`` times as fast, which raises the pitch too."""
    return speech if factor == 1 else soxr.resample(speech, factor, 1.0)


def add_noise(speech: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Mix in noise, repeated to the speech's length, at a signal-to-noise ratio."""
    noise = np.resize(noise, len(speech))
    if is_silent(noise):
        return speech
    return speech + noise * np.float32(np.sqrt(mean_power(speech) / mean_power(noise) / 10 ** (snr_db / 10)))


def coloured_noise(samples: int) -> np.ndarray:
    """Noise of power 1, with a random slope from white to brown. It repeats after a second or two."""
    spectrum = np.fft.rfft(np.random.standard_normal(1 << 14))
    noise = np.fft.irfft(spectrum * np.arange(32, 32 + len(spectrum)) ** -np.random.random())
    return np.resize((noise / noise.std()).astype(np.float32), samples)


def reverberate(speech: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Convolve with a room impulse response, keeping the speech's timing, length and power."""
    size = 1 << (len(speech) + len(response)).bit_length()
    wet = np.fft.irfft(np.fft.rfft(speech, size) * np.fft.rfft(response, size), size)
    direct_path = int(np.abs(response).argmax())
    wet = wet[direct_path : direct_path + len(speech)]
    return speech if is_silent(response) else (wet * np.sqrt(mean_power(speech) / mean_power(wet))).astype(np.float32)


def synthetic_response(sample_rate: int) -> np.ndarray:
    """The impulse response of a random room: the direct sound, then noise that decays exponentially."""
    samples = int(sample_rate * np.random.uniform(*_REVERBERATION_SECONDS))
    tail = np.random.standard_normal(samples) * np.logspace(0, -3, samples)
    tail *= 10 ** (-np.random.uniform(*_DIRECT_TO_REVERBERANT_DB) / 20) / np.linalg.norm(tail)
    return np.append(1.0, tail).astype(np.float32)


def narrow_band(speech: np.ndarray, sample_rate: int) -> np.ndarray:
    """Cut the lowest and the highest frequencies at random, as a telephone, a headset or a small microphone does."""
    size = 1 << len(speech).bit_length()
    hertz = np.fft.rfftfreq(size, 1 / sample_rate).astype(np.float32)
    low, high = np.random.uniform(*_LOW_CUT_HZ), np.random.uniform(*_HIGH_CUT_HZ)
    gains = hertz**2 / (hertz**2 + low**2) * ((high - hertz) / _HIGH_CUT_WIDTH_HZ).clip(0, 1)
    return np.fft.irfft(np.fft.rfft(speech, size) * gains, size)[: len(speech)].astype(np.float32)


def drift_gain(speech: np.ndarray, sample_rate: int, max_db: float) -> np.ndarray:
    """Let the volume wander by up to ``max_db`` either way, from word to word. All channels move together."""
    knots = int(len(speech) / sample_rate / _DRIFT_SECONDS) + 2
    gains = 10 ** (np.random.uniform(-max_db, max_db, knots) / 20)
    curve = np.interp(np.linspace(0, knots - 1, len(speech)), np.arange(knots), gains)
    return (speech.T * curve.astype(np.float32)).T


def mean_power(samples: np.ndarray) -> float:
    return float(np.mean(np.square(samples, dtype=np.float64))) + 1e-20


class SoundBank:
    """Noises or impulse responses, from a folder, a data directory or an ``.scp`` list."""

    def __init__(self, source: str | Path, sample_rate: int) -> None:
        self.sounds = list_inputs([Path(source)])
        self.sample_rate = sample_rate

    def draw(self, max_samples: int | None = None) -> np.ndarray:
        """A random sound, or a random stretch of one that is longer than ``max_samples``."""
        sound = self.sounds[np.random.randint(len(self.sounds))]
        audio = sound.audio
        try:
            if max_samples is not None and (spare := audio_duration(audio) - max_samples / self.sample_rate) > 0:
                start = audio.start + np.random.uniform(0, spare)
                audio = replace(audio, start=start, end=start + max_samples / self.sample_rate)
            return load_audio(audio, self.sample_rate)
        except ClipError as error:  # not the fault of the clip being augmented
            raise UserError(f"{sound.origin}: {error}") from None
