"""A length that is read from a header is the one that decoding gives."""

from contextlib import suppress

import numpy as np
import pytest

from framework.data.audio import audio_rate, load_audio
from framework.data.decoding.files import open_encoded
from framework.data.decoding.lengths import stated_duration
from framework.data.utterance import AudioRef
from framework.utils.errors import ClipError
from helpers import write_wav
from media import melody, write_media

FORMATS = {
    "wav": ("pcm_s24le", dict(subtype="FLOAT")),
    "flac": ("flac", {}),
    "mp3": ("libmp3lame", {}),
    "opus": ("libopus", dict(format="OGG", subtype="OPUS")),
}


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 1), (24000, 2), (48000, 2)])
def test_the_stated_length_is_exact_and_hides_no_damage(tmp_path, suffix, rate, channels):
    codec, options = FORMATS[suffix]
    samples = np.tile(melody(rate, np.random.default_rng(rate).uniform(0.5, 1.5)), (channels, 1))
    by_ffmpeg = write_media(tmp_path / f"a.{suffix}", codec, rate, samples)
    for path in by_ffmpeg, write_wav(tmp_path / f"b.{suffix}", samples.T, rate, **options):
        audio, content = AudioRef(str(path)), path.read_bytes()
        with open_encoded(audio) as file:
            assert stated_duration(file) == len(load_audio(audio, own_rate := audio_rate(audio))) / own_rate
        with (
            open_encoded(AudioRef("", content=content[: 60 if suffix == "flac" else len(content) // 2])) as file,
            suppress(ClipError),
        ):
            assert stated_duration(file) is None
