"""Training stops when its validation clips are trained on, and only then."""

import shutil

import pytest

from framework.data import overlap
from framework.data.audio import load_audio
from framework.data.indexing import Selection, read_corpus
from helpers import run, tone_speech, train, write_files, write_wav


def shared_ids(root):
    corpora = (read_corpus([root / name], root / f"{name}.clips", Selection(0.05, 60)) for name in ("train", "valid"))
    return [tuple(pair) for pair in overlap.find_shared_clips(*corpora)]


def test_it_stops_unless_told_and_a_run_that_has_begun_resumes(tones, tmp_path):
    flags = ["--valid_data", tones / "train", "--max_steps", 1]
    train(tones, tmp_path, *flags).refused("also in the training data: s0_000", "--allow_valid_in_train")
    train(tones, tmp_path, *flags, "--allow_valid_in_train").check()
    assert "Resuming" in train(tones, tmp_path, *flags, "--allow_valid_in_train", "false").check().err


@pytest.mark.parametrize("name", ["copy.wav", "copy.flac", "copy.mp3"])
@pytest.mark.parametrize("in_shards", [False, True])
def test_a_copy_is_found_among_more_clips_than_are_compared(tones, tmp_path, monkeypatch, name, in_shards):
    monkeypatch.setattr(overlap, "MAX_COMPARED", 3)
    data = shutil.copytree(tones, tmp_path / "data")
    text = dict(line.split(maxsplit=1) for line in (data / "train/text").read_text().splitlines())["s0_031"]
    write_wav(data / "valid" / name, load_audio(data / "train/s0_031.wav", 16000))
    for file, value in (("wav.scp", name), ("text", text.upper())):
        with (data / "valid" / file).open("a") as lines:
            print("z", value, file=lines)
    for part in ("train", "valid") if in_shards else ():
        run("prepare", data / part, "--output_dir", tmp_path / part, "--shard_size", 9).check()
    assert shared_ids(tmp_path if in_shards else data) == [("z", "s0_031")]


def test_equal_ids_names_texts_and_lengths_are_no_overlap(tmp_path):
    for seed, name in enumerate(("train", "valid")):
        write_wav(tmp_path / name / "1.wav", tone_speech("abc", seed))
        write_files(tmp_path / name, wav_scp="1 1.wav", text="1 abc")
    assert shared_ids(tmp_path) == []


@pytest.mark.parametrize(("span", "is_shared"), [("1 2", False), ("0.9 2", False), ("0.3 1.5", True), ("0 -1", True)])
def test_segments_of_one_recording_count_where_they_overlap(tmp_path, span, is_shared):
    (tmp_path / "link.wav").symlink_to(write_wav(tmp_path / "talk.wav", tone_speech("abcab" * 3)))
    write_files(tmp_path / "train", wav_scp="r ../talk.wav", segments="t r 0 1")
    write_files(tmp_path / "valid", wav_scp="r ../link.wav", segments=f"v r {span}")
    assert shared_ids(tmp_path) == ([("v", "t")] if is_shared else [])
