"""The ways in which audio reaches the commands and the Python API."""

import functools
import io
import logging
import os
import traceback

import numpy as np
import pytest

from framework import UserError, load
from framework.data import CommonCollateFn
from framework.data.audio import load_audio
from framework.data.audio_files import list_audio_files
from framework.data.indexing import Selection, read_corpus
from framework.data.kaldi import read_data_dir
from framework.data.loader import BatchLoader, Job
from helpers import RATE, run, tone_speech, write_files, write_tone_data, write_wav
from media import melody, write_media


@pytest.fixture(scope="module")
def tutor():
    return load("mandarin-tutor")


@pytest.fixture
def two_tracks(tmp_path):
    (tmp_path / "in").mkdir()
    return write_media(tmp_path / "in/film.mkv", "flac", RATE, tone_speech("abc"), tone_speech("cabca"), default=1)


@pytest.mark.parametrize(("method", "text"), [("transcribe", []), ("align", ["ma1"]), ("assess", ["ma1"])])
def test_every_form_of_a_clip_gives_one_result(tutor, tmp_path, monkeypatch, method, text):
    monkeypatch.setenv("HOME", str(tmp_path))
    samples = tone_speech("ab", rate=8000)
    path = write_wav(tmp_path / "take.wav", samples, 8000, subtype="FLOAT")
    written = io.BytesIO()
    written.write(path.read_bytes())
    call = functools.partial(tutor.align, verbatim=True) if method == "align" else getattr(tutor, method)
    expected = call(path, *text)
    with path.open("rb") as file:
        named = ["~/take.wav", file, {"array": samples, "sampling_rate": 8000, "path": "take.mp3"}]
        assert [call(clip, *text) for clip in named] == [expected] * 3
    unnamed = [written, (8000, samples), {"array": list(samples), "sampling_rate": 8000}, {"bytes": path.read_bytes()}]
    assert [call(clip, *text) for clip in unnamed] == [expected | {"id": "audio"}] * 4
    assert call((clip for clip in [path, "~/take.wav"]), *text) == call((path, path), *text) == [expected] * 2
    assert call(iter([]), *text) == []


def test_a_generator_may_close_each_file_that_it_has_given(tutor, tmp_path):
    def files():
        for text in ("a", "abc"):
            with write_wav(tmp_path / f"{text}.wav", tone_speech(text)).open("rb") as file:
                yield file

    assert [(result["id"], result["duration"]) for result in tutor.transcribe(files())] == [("a", 0.2), ("abc", 0.6)]


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        ({"array": np.zeros(9)}, "needs its sample rate"),
        ([0.1, 0.2, 0.3], "needs its sample rate"),
        (None, "audio is a path"),
        (io.StringIO("RIFF"), "mode 'rb'"),
    ],
)
def test_what_is_not_audio_is_named(tutor, audio, message):
    with pytest.raises(UserError, match=message):
        tutor.transcribe(audio)


@pytest.mark.parametrize(
    "words", [["transcribe"], ["align", "--text", "ma1", "--verbatim"], ["assess", "--text", "ma1"]]
)
def test_a_track_is_chosen_alike_by_flag_and_by_keyword(tutor, two_tracks, words):
    command = [*words, "--model", "mandarin-tutor", "--format", "json", two_tracks]
    assert run(*command).json()[0]["duration"] == 1
    assert run(*command, "--audio_track", 0).json()[0]["duration"] == 0.6
    keywords = {"verbatim": True} if words[0] == "align" else {}
    assert getattr(tutor, words[0])(two_tracks.read_bytes(), *words[2:3], audio_track=0, **keywords)["duration"] == 0.6
    run(*command, "--audio_track", 2).refused("no audio track 2", status=1)


@pytest.mark.parametrize("flags", [[], ["--shard_size", 5]])
def test_a_data_directory_keeps_the_track_that_was_chosen(two_tracks, tmp_path, flags):
    run("prepare", two_tracks.parent, "--output_dir", tmp_path / "data", "--audio_track", 0, *flags).check()
    corpus = read_corpus([tmp_path / "data"], tmp_path / "cache/train.clips", Selection(0, 60))
    for (clip,) in (read_data_dir(tmp_path / "data"), corpus.utterances):
        assert len(load_audio(clip.audio, RATE)) / RATE == corpus.seconds == 0.6


def test_a_folder_names_what_it_skips(tmp_path, caplog):
    found = ["a.M4V", "b.m4b", "c.ts", "d.mpg", "e.wmv"]
    write_files(tmp_path, **dict.fromkeys([*found, "a.txt", "._a.wav", ".DS_Store", ".secret.wav", "f.xyz", "g"], ""))
    with caplog.at_level(logging.WARNING):
        assert [path.name for path in list_audio_files(tmp_path)] == found
    assert "audio: .secret.wav, f.xyz, g. " in caplog.text


def test_an_unreadable_folder_fails_by_name_and_the_rest_is_done(tmp_path, monkeypatch):
    for name in ("open/a.wav", "sub/locked/b.wav"):
        write_wav(tmp_path / "in" / name, melody(RATE, 0.3))
    real = os.scandir

    def scandir(path):  # permissions would not stop root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    outcome = run("transcribe", "--model", "mandarin-tutor", tmp_path / "in").refused("sub/locked", status=1)
    assert outcome.out.split()[0] == "a"
    run("prepare", tmp_path / "in", "--output_dir", tmp_path / "data").refused("sub/locked", status=1)


def faulty_preprocess(uid, data):
    return data["absent"] if uid == "s0_001" else data


@pytest.mark.parametrize("workers", [0, 1])
def test_an_error_in_a_preprocess_function_names_the_clip_and_the_line(tmp_path, workers):
    corpus = read_corpus([write_tone_data(tmp_path / "d", 3, 0)], tmp_path / "cache/train.clips", Selection(0, 60))
    loader = BatchLoader(corpus, RATE, faulty_preprocess, CommonCollateFn(), num_workers=workers)
    with pytest.raises(RuntimeError, match=r"clip 's0_001' \(.*wav.scp:2\): KeyError: 'absent'") as caught:
        list(loader.batches([Job(0, np.arange(3))]))
    assert 'return data["absent"]' in "".join(traceback.format_exception(caught.value))
