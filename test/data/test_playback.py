"""Audio as a player would play it."""

import http.server
import logging
import threading

import av
import numpy as np
import pytest
import soundfile

from framework.data.audio import audio_duration, load_audio
from framework.data.decoding.ffmpeg import FfmpegDecoder
from framework.data.utterance import AudioRef
from framework.utils.errors import ClipError
from helpers import RATE, write_wav
from media import melody, write_media

SECONDS = 24  # long enough for every way of seeking


def gap_at(time, seconds):
    return lambda now: seconds if now >= time else 0


def media(codec, rate, channels=1, **options):
    return lambda path: write_media(path, codec, rate, np.tile(melody(rate, SECONDS), (channels, 1)), **options)


def sndfile(subtype, rate=RATE, **options):
    return lambda path: write_wav(path, melody(rate, SECONDS), rate, subtype=subtype, **options)


def twice(write):
    return lambda path: path.write_bytes(write(path).read_bytes() * 2)


SIZED = {
    "pcm.wav": sndfile("PCM_16", 44100),
    "ima.wav": sndfile("IMA_ADPCM"),
    "gsm.wav": sndfile("GSM610", 8000),
    "g722.wav": media("g722", RATE),
    "mp3.wav": media("libmp3lame", RATE),
    "rf64.wav": sndfile("PCM_16", format="RF64"),
    **{f"a.{suffix}": sndfile("PCM_16") for suffix in ("aiff", "au", "caf", "w64", "flac")},
    "vorbis.ogg": sndfile("VORBIS"),
    "a.opus": media("libopus", RATE),
    "a.mp3": media("libmp3lame", 22050),
    "a.m4a": media("aac", 22050, movflags="faststart"),
    "alac.m4a": media("alac", RATE, movflags="faststart"),
    "aac.mka": media("aac", 22050),
    "a.webm": media("libopus", RATE),
    "a.wma": media("wmav2", 22050),
    "a.wv": media("wavpack", 8000),
    "a.avi": media("mp2", RATE, picture_seconds=SECONDS),
    "late.mkv": media("flac", RATE, shift=gap_at(-1, 1.234), picture_seconds=SECONDS + 5),
    "gap.mka": media("aac", 22050, shift=gap_at(3, 1.234)),
    "gap.opus": media("libopus", RATE, shift=gap_at(3, 1.5)),
    "lost_packet.mka": media("aac", 22050, shift=lambda now: None if 3 < now < 3.04 else 0),
    "jitter.mka": media("aac", 22050, shift=lambda now: 0.008 * np.sin(7 * now) ** 2),
}
UNSIZED = {
    "raw.mp3": media("libmp3lame", RATE, write_xing="0"),
    "a.aac": media("aac", RATE),
    "a.ac3": media("ac3", 32000),
    "a.mpg": media("mp2", RATE),
    "live.webm": media("libopus", RATE, live="1"),
    "joined.mp3": twice(media("libmp3lame", RATE)),
    "joined.ts": twice(media("mp2", RATE)),
    "joined.opus": twice(media("libopus", RATE)),
}


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("media")

    def make(name):
        if not (folder / name).exists():
            (SIZED | UNSIZED)[name](folder / name)
        return folder / name

    return make


@pytest.mark.parametrize("name", SIZED | UNSIZED)
def test_a_segment_is_a_slice_of_the_whole_and_the_duration_is_its_length(file_of, name):
    path = str(file_of(name))
    whole = load_audio(path, RATE)
    seconds = len(whole) / RATE
    assert audio_duration(AudioRef(path)) == pytest.approx(seconds, abs=1 / RATE)
    expected = {"late.mkv": 1.234, "gap.mka": 1.234, "gap.opus": 1.5}.get(name, SECONDS * name.startswith("joined"))
    assert seconds == pytest.approx(SECONDS + expected, abs=0.25)
    random = np.random.default_rng(list(name.encode()))
    for start in [*(np.arange(6) + random.random(6)) * (seconds - 1) / 6, seconds - 0.5]:
        segment = load_audio(AudioRef(path, start, start + 0.5), RATE)
        # A shift of one sample would differ by 0.1. Some codecs make up a little noise afresh.
        np.testing.assert_allclose(segment, whole[round(start * RATE) :][: RATE // 2], rtol=0, atol=0.01)


@pytest.mark.parametrize("name", SIZED)
def test_a_file_that_is_shorter_than_it_says_is_reported(file_of, name):
    content = file_of(name).read_bytes()
    with pytest.raises(ClipError, match="truncated"):
        load_audio(content[: len(content) * 4 // 5 + 1], RATE)


@pytest.mark.parametrize("name", ["a.mp3", "a.m4a", "a.webm", "gsm.wav", "g722.wav", "gap.mka", "joined.ts"])
def test_a_late_segment_does_not_decode_all_that_is_before_it(file_of, name, monkeypatch):
    segment, played, real = AudioRef(str(file_of(name)), 22, 23), [], FfmpegDecoder._play
    first = load_audio(segment, RATE)
    monkeypatch.setattr(FfmpegDecoder, "_play", lambda *args: (played.append(1) or item for item in real(*args)))
    assert np.array_equal(load_audio(segment, RATE), first)
    late = len(played)
    load_audio(segment.location, RATE)
    assert late < (len(played) - late) / 4


def sound_spans(samples):
    """The times at which sound starts and stops, to 10 ms."""
    is_loud = np.abs(samples[: len(samples) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.1
    return np.flatnonzero(np.diff(is_loud, prepend=False, append=False)) / 100


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "flac"), ("a.mp4", "aac"), ("a.ts", "mp2")])
def test_sound_that_starts_after_the_picture_starts_late(tmp_path, name, codec):
    path = write_media(tmp_path / name, codec, RATE, melody(RATE, 1), shift=gap_at(-1, 4), picture_seconds=6)
    start, end = sound_spans(load_audio(path, RATE))
    assert start == pytest.approx(4, abs=0.011) and end == pytest.approx(5, abs=0.04)  # MP2 loses its last 30 ms


@pytest.mark.parametrize(("name", "codec"), [("a.mka", "pcm_s16le"), ("a.webm", "libopus"), ("a.ts", "mp2")])
def test_a_gap_in_the_timestamps_is_silence(tmp_path, name, codec):
    path = write_media(tmp_path / name, codec, RATE, melody(RATE, 2), shift=gap_at(1, 3), pes_payload_size="0")
    assert sound_spans(load_audio(path, RATE)) == pytest.approx([0, 1, 4, 5], abs=0.09)


def test_timestamps_that_drift_are_followed_and_wrong_ones_lose_next_to_nothing(tmp_path):
    def seconds(drift):
        path = write_media(tmp_path / "a.mka", "mp2", RATE, melody(RATE, 60), shift=lambda now: drift * now)
        return len(load_audio(path, RATE)) / RATE

    assert seconds(0.008) == pytest.approx(60.48, abs=0.15)
    assert seconds(-0.008) == pytest.approx(59.52, abs=0.2)
    assert seconds(-0.5) > 59


def test_a_vast_gap_is_refused_before_it_is_filled(tmp_path):
    path = write_media(tmp_path / "a.mka", "pcm_s16le", RATE, melody(RATE, 2), shift=gap_at(1, 1e8))
    with pytest.raises(ClipError, match="hours without audio"):
        load_audio(path, RATE, max_seconds=2)


def test_the_default_track_is_read_unless_another_is_chosen(tmp_path):
    tracks = [melody(RATE, seconds) for seconds in (1, 2, 3)]
    path = str(write_media(tmp_path / "a.mka", "flac", RATE, *tracks, default=1))
    for track, seconds in {None: 2, 0: 1, 1: 2, 2: 3}.items():
        audio = AudioRef(path, track=track)
        assert len(load_audio(audio, RATE)) / RATE == audio_duration(audio) == seconds
    with pytest.raises(ClipError, match=r"no audio track 3; the file has 0, 1 \(default\), 2"):
        load_audio(AudioRef(path, track=3), RATE)
    with pytest.raises(ClipError, match="no audio track 1"):
        load_audio(AudioRef(str(write_wav(tmp_path / "a.wav", tracks[0])), track=1), RATE)


@pytest.mark.parametrize(("suffix", "codec"), [("mp3", "libmp3lame"), ("aac", "aac"), ("opus", "libopus")])
@pytest.mark.parametrize(("rate", "channels"), [(48000, 2), (24000, 1)])
def test_rate_and_channels_may_change(tmp_path, suffix, codec, rate, channels):
    first = write_media(tmp_path / f"1.{suffix}", codec, 24000, np.tile(melody(24000, 2), (2, 1)))
    second = write_media(tmp_path / f"2.{suffix}", codec, rate, np.tile(melody(rate, 3), (channels, 1)))
    content = first.read_bytes() + second.read_bytes()
    samples, alone = load_audio(content, RATE), load_audio(second, RATE)[RATE : 2 * RATE]
    assert len(samples) / RATE == pytest.approx(5, abs=0.2)
    assert np.correlate(samples[3 * RATE - 800 : 4 * RATE + 3200], alone).max() > 0.95 * alone @ alone
    assert load_audio(content, RATE, mono=False).shape == (len(samples), 2)


def test_many_joined_mp3_files_are_not_called_damaged(tmp_path, caplog):
    content = write_media(tmp_path / "a.mp3", "libmp3lame", RATE, melody(RATE, 0.2)).read_bytes()
    assert len(sound_spans(load_audio(content * 20, RATE))) == 2 * 20 and not caplog.text


def test_eight_channels_keep_their_order(tmp_path):
    channels = melody(RATE, 1) * np.linspace(0.2, 1, 8, dtype=np.float32)[:, None]
    path = write_media(tmp_path / "a.wv", "wavpack", RATE, channels)
    np.testing.assert_allclose(load_audio(path, RATE, mono=False), channels.T, atol=0.01)


def test_the_pauses_of_amr_keep_their_length():
    speech = b"\x04" + np.random.default_rng(0).bytes(12)
    pause = b"\x44" + bytes(5) + b"\x7c" * 49  # a description of the noise, and then packets with no data
    samples = load_audio(b"#!AMR\n" + speech * 25 + pause + speech * 25 + pause, 8000)
    first_half = load_audio(b"#!AMR\n" + speech * 25 + pause, 8000)
    assert len(samples) == 3 * 8000 and samples[12000:16000].any() and np.array_equal(samples[:12000], first_half)


def test_a_tag_that_is_not_utf8_does_no_harm(tmp_path):
    path = tmp_path / "tagged.m4a"
    content = write_media(path, "aac", RATE, melody(RATE, 1)).read_bytes()
    assert b"Lavf" in content
    assert np.array_equal(load_audio(content.replace(b"Lavf", "录音".encode("gbk")), RATE), load_audio(path, RATE))


@pytest.mark.parametrize("stated", [0, 6000, 0xFFFFFFFF - 36])
def test_a_wav_whose_sizes_were_never_updated_is_read_whole(tmp_path, stated):
    path = write_wav(tmp_path / "a.wav", melody(RATE, 1))
    expected, content = load_audio(path, RATE), bytearray(path.read_bytes())
    content[4:8], content[40:44] = (stated + 36).to_bytes(4, "little"), stated.to_bytes(4, "little")
    path.write_bytes(content)
    assert np.array_equal(load_audio(path, RATE), expected) and audio_duration(AudioRef(str(path))) == 1


@pytest.mark.parametrize("name", ["pcm.wav", "rf64.wav", "a.opus", "a.m4a", "a.mp3", "ima.wav"])
def test_a_tag_at_the_end_is_neither_audio_nor_damage(file_of, name):
    tag = b"LIST\x10\0\0\0" + b"y" * 16 if name == "pcm.wav" else b"TAG" + b"x" * 125
    segment = AudioRef("", SECONDS - 1, content=file_of(name).read_bytes())
    tagged = AudioRef("", SECONDS - 1, content=segment.content + tag)
    assert np.array_equal(load_audio(tagged, RATE), load_audio(segment, RATE))


def test_an_ogg_file_need_not_mark_its_end(file_of):
    content = file_of("a.opus").read_bytes()
    assert SECONDS - 1.1 < len(load_audio(content[: content.rindex(b"OggS")], RATE)) / RATE <= SECONDS


def test_damaged_packets_keep_their_place_and_are_reported(file_of, caplog):
    with av.open(str(file_of("a.m4a"))) as file:
        packets = [(packet.pos, packet.size) for packet in file.demux(audio=0) if packet.size]

    def damaged(count):
        content = bytearray(file_of("a.m4a").read_bytes())
        for start, size in packets[100 : 100 + count]:
            content[start : start + size] = b"\x3f" * size
        return bytes(content)

    with caplog.at_level(logging.WARNING):
        samples = load_audio(damaged(10), RATE)
    assert "10 damaged packets" in caplog.text
    np.testing.assert_allclose(samples[-RATE:], load_audio(file_of("a.m4a"), RATE)[-RATE:], atol=0.01)
    with pytest.raises(ClipError, match="damaged"):
        load_audio(damaged(200), RATE)


@pytest.mark.parametrize("scale", [2**15, 2**23, 2**31])
def test_floats_at_the_scale_of_integers_give_what_scaled_ones_give(tmp_path, scale):
    samples = np.concatenate([melody(RATE, 11) * 1e-4, melody(RATE, 1)])  # quiet for more than a block
    wav = write_wav(tmp_path / "a.wav", samples * scale, subtype="FLOAT")
    for audio in (wav, write_media(tmp_path / "a.mka", "pcm_f32le", RATE, samples * scale), (samples * scale, RATE)):
        assert np.array_equal(load_audio(audio, RATE), samples)
    assert np.array_equal(load_audio(AudioRef(str(wav), 1, 2), RATE), samples[RATE : 2 * RATE])


def test_a_loud_float_recording_with_a_click_is_left_as_it_is(tmp_path):
    samples = 10 * melody(RATE, 1)
    samples[100] = 5000
    soundfile.write(path := tmp_path / "a.wav", samples, RATE, "FLOAT")
    assert np.array_equal(load_audio(path, RATE), samples)


@pytest.mark.parametrize("name", ["list.m3u8", "list.ffconcat", "song.mp3"])
def test_a_playlist_opens_no_other_file_or_address(tmp_path, monkeypatch, name):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(404)

    requests = []
    monkeypatch.chdir(tmp_path)
    private = write_media(tmp_path / "private.ts", "mp2", RATE, melody(RATE, 1))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        for target in (private.name, private, f"http://127.0.0.1:{server.server_port}/private.ts"):
            hls = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n"
            for text in (hls, f"ffconcat version 1.0\nfile {target}\n"):
                (tmp_path / name).write_text(text)
                with pytest.raises(ClipError, match="not an audio file"):
                    load_audio(name, RATE)
        server.shutdown()
    assert not requests
