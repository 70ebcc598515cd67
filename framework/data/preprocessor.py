"""The preprocess function that the built-in tasks share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.data.audio import load_audio
from framework.data.augment import (
    SoundBank,
    add_noise,
    change_speed,
    coloured_noise,
    drift_gain,
    narrow_band,
    reverberate,
    synthetic_response,
)
from framework.text.codec import FileOrList, TextCodec
from framework.utils.errors import ClipError


class CommonPreprocessor:
    """Resamples and augments ``speech``, and turns ``text`` into token ids. Other keys pass through.

    ``speech`` is (samples,) or (samples, channels) at ``sample_rate``, or anything that the audio loader takes.
    Augmentation applies only with ``train``. Without a ``token_list``, text stays text. With ``reference_name``,
    the transcript is also kept under that key, for scoring. A ``codec`` takes the place of the text's settings.
    """

    def __init__(
        self,
        train: bool,
        token_type: str = "char",
        token_list: FileOrList | None = None,
        bpemodel: str | Path | None = None,
        non_linguistic_symbols: FileOrList | None = None,
        cleaner: str | None = "default",
        language: str | None = None,
        sample_rate: int = 16000,
        speed_perturb: Sequence[float] = (),
        gain_db_range: Sequence[float] = (0.0, 0.0),
        rir_scp: str | Path | None = None,
        rir_apply_prob: float = 0.5,
        noise_scp: str | Path | None = None,
        noise_apply_prob: float = 0.5,
        noise_db_range: Sequence[float] = (5.0, 20.0),
        reference_name: str | None = None,
        synthetic_rir_prob: float = 0.0,
        synthetic_noise_prob: float = 0.0,
        gain_drift_db: float = 0.0,
        codec: TextCodec | None = None,
        narrow_band_prob: float = 0.0,
    ) -> None:
        self.train = train
        self.codec = codec
        if codec is None and token_list is not None:
            self.codec = TextCodec(token_list, token_type, bpemodel, non_linguistic_symbols, cleaner, language)
        self.sample_rate = sample_rate
        self.speeds = list(speed_perturb) if train else []
        self.gain_db_range = gain_db_range if train else ()
        self.responses = SoundBank(rir_scp, sample_rate) if train and rir_scp else None
        self.rir_apply_prob = rir_apply_prob
        self.noises = SoundBank(noise_scp, sample_rate) if train and noise_scp else None
        self.noise_apply_prob = noise_apply_prob
        self.noise_db_range = noise_db_range
        self.reference_name = reference_name
        self.synthetic_rir_prob = synthetic_rir_prob if train else 0.0
        self.synthetic_noise_prob = synthetic_noise_prob if train else 0.0
        self.narrow_band_prob = narrow_band_prob if train else 0.0
        self.gain_drift_db = gain_drift_db if train else 0.0

    def __call__(self, uid: str, data: dict[str, Any]) -> dict[str, Any]:
        data = dict(data)
        if "speech" in data:
            speech = data["speech"]
            data["speech"] = self._augment(
                speech if isinstance(speech, np.ndarray) else load_audio(speech, self.sample_rate)
            )
        if "text" in data and self.codec is not None:
            if self.train and not self.codec.writes_any_text:
                _require_writable_numbers(data["text"], self.codec)
            if self.reference_name:
                data[self.reference_name] = data["text"]
            data["text"] = np.array(self.codec.encode(data["text"]), dtype=np.int64)
        return data

    def _augment(self, speech: np.ndarray) -> np.ndarray:
        if self.speeds:
            speech = change_speed(speech, float(np.random.choice(self.speeds)))
        if self.responses and np.random.random() < self.rir_apply_prob:
            speech = np.apply_along_axis(reverberate, 0, speech, self.responses.draw())
        elif self.synthetic_rir_prob and np.random.random() < self.synthetic_rir_prob:
            speech = np.apply_along_axis(reverberate, 0, speech, synthetic_response(self.sample_rate))
        if self.noises and np.random.random() < self.noise_apply_prob:
            speech = self._with_noise(speech, self.noises.draw)
        elif self.synthetic_noise_prob and np.random.random() < self.synthetic_noise_prob:
            speech = self._with_noise(speech, coloured_noise)
        if self.narrow_band_prob and np.random.random() < self.narrow_band_prob:
            speech = np.apply_along_axis(narrow_band, 0, speech, self.sample_rate)
        if self.gain_drift_db:
            speech = drift_gain(speech, self.sample_rate, self.gain_drift_db)
        if any(self.gain_db_range):
            speech = speech * 10 ** (np.random.uniform(min(self.gain_db_range), max(self.gain_db_range)) / 20)
        return speech

    def _with_noise(self, speech: np.ndarray, draw: Callable[[int], np.ndarray]) -> np.ndarray:
        """Each channel gets a noise of its own, at one signal-to-noise ratio."""
        snr_db = np.random.uniform(min(self.noise_db_range), max(self.noise_db_range))
        return np.apply_along_axis(lambda channel: add_noise(channel, draw(len(channel)), snr_db), 0, speech)


def _require_writable_numbers(text: str, codec: TextCodec) -> None:
    """A number that stays as written must not become a target of unknown tokens."""
    if numbers := codec.cleaner.unread_numbers(text):
        lacking = (
            token for token in codec.tokenizer.tokenize(codec.cleaner(text)) if codec.vocabulary.find(token) is None
        )
        if not set("".join(numbers)).isdisjoint("".join(lacking)):
            raise ClipError(f"the token list cannot write the number {codec.cleaner.describe_unread(numbers)}")
