import av
import numpy as np
import pytest
import torch

from framework import UserError
from framework.data.audio import audio_duration, load_audio, stream_audio
from framework.data.utterance import AudioRef
from framework.utils.errors import ClipError
from helpers import write_wav

SNDFILE = [("wav", 8000, "PCM_16"), ("wav", 22050, "PCM_24"), ("wav", 48000, "FLOAT"), ("flac", 44100, "PCM_24")]
FFMPEG = [("m4a", 44100, "aac"), ("webm", 48000, "libopus"), ("mp3", 22050, "libmp3lame"), ("opus", 48000, "libopus")]


def chirp(rate, seconds=3):
    time = np.arange(seconds * rate) / rate
    return (0.4 * np.sin(2 * np.pi * (200 * time + 100 * time**2))).astype(np.float32)


def write_stereo(folder, extension, rate, codec, seconds=3):
    path, stereo = folder / f"clip.{extension}", np.stack([1.5 * chirp(rate, seconds), 0.5 * chirp(rate, seconds)])
    if (extension, rate, codec) in SNDFILE:
        return write_wav(path, stereo.T, rate, subtype=codec)
    if extension == "mp3":  # PyAV 19 writes a header that states too little of the encoder's delay
        return write_wav(path, stereo.T, rate, subtype="MPEG_LAYER_III")
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(stereo, format="fltp", layout="stereo")
        frame.rate, frame.pts = rate, 0
        for packet in [*stream.encode(frame), *stream.encode(None)]:
            container.mux(packet)
    return path


@pytest.mark.parametrize("kind", SNDFILE + FFMPEG, ids=str)
def test_every_format_gives_the_same_signal(tmp_path, kind):
    path = write_stereo(tmp_path, *kind)
    samples, expected = load_audio(path, 16000), chirp(16000)
    assert samples.dtype == np.float32 and abs(len(samples) - len(expected)) < 500
    assert np.abs(samples[800:47000] - expected[800:47000]).mean() < (1e-3 if kind in SNDFILE else 0.03)
    assert np.array_equal(load_audio(path.read_bytes(), 16000), samples)
    assert audio_duration(AudioRef(str(path))) == pytest.approx(3, abs=0.1)
    segment = load_audio(AudioRef(str(path), 1.0, 2.0), 16000)
    assert len(segment) == 16000 and np.abs(segment - samples[16000:32000])[200:-200].mean() < 0.01


@pytest.mark.parametrize("kind", SNDFILE + FFMPEG, ids=str)
def test_a_truncated_file_is_noticed(tmp_path, kind):
    content = write_stereo(tmp_path, *kind).read_bytes()
    with pytest.raises(ClipError, match="damaged"):
        load_audio(content[: len(content) // 2], 16000)


def test_padded_and_joined_mp3_files_are_read_whole(tmp_path):
    content = write_stereo(tmp_path, "mp3", 22050, "libmp3lame").read_bytes()
    assert len(load_audio(content + bytes(2000), 16000)) / 16000 == pytest.approx(3, abs=0.1)
    assert len(load_audio(content + content, 16000)) / 16000 == pytest.approx(6, abs=0.2)


def test_a_wav_written_to_a_pipe_is_not_truncated(tmp_path):
    content = bytearray(write_wav(tmp_path / "a.wav", chirp(16000)).read_bytes())
    content[4:8] = content[40:44] = b"\xff\xff\xff\xff"
    assert len(load_audio(bytes(content), 16000)) == 48000


def test_a_path_and_an_array_give_one_result(tmp_path):
    stereo = (np.stack([chirp(44100, 25), -0.5 * chirp(44100, 25)], axis=1) * 32767).astype(np.int16)
    expected = load_audio(write_wav(tmp_path / "a.wav", stereo, 44100), 16000)
    for array in (stereo, stereo.T, stereo / 32768, torch.from_numpy(stereo.T / 32768)):
        assert np.array_equal(load_audio((array, 44100), 16000), expected)
    assert max(map(len, stream_audio(tmp_path / "a.wav", 16000))) < 11 * 16000


def test_an_inverted_channel_does_not_cancel_the_other():
    signal = chirp(16000).astype(np.float32)
    assert np.array_equal(load_audio((np.stack([signal, -signal], axis=1), 16000), 16000), signal)


def test_an_array_without_a_rate_is_refused():
    with pytest.raises(UserError, match="needs its sample rate"):
        load_audio(chirp(16000), 16000)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (b"", "empty"),
        (b"just some text" * 50, "not an audio file"),
        ((np.zeros(0), 16000), "no samples"),
        ((np.array([0, np.nan]), 16000), "NaN"),
        ((np.zeros(10), 16), "sample rate"),
        ("/no/such.wav", "cannot read"),
    ],
    ids=range(6),
)
def test_bad_audio_is_named(audio, message):
    with pytest.raises(ClipError, match=message):
        load_audio(audio, 16000)
