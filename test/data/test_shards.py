"""WebDataset shards, and corpora too large for memory."""

import io
import json
import shutil
import tarfile
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import webdataset
from hypothesis import given
from hypothesis import strategies as st

from framework.data import corpus as corpus_module
from framework.data import indexing
from framework.data.audio import load_audio
from framework.data.batching import CorpusPlan
from framework.data.indexing import Selection, read_corpus
from framework.data.kaldi import iter_data_dir, read_data_dir
from helpers import (
    ROOT,
    TINY,
    assert_same_weights,
    data_flags,
    last_checkpoint,
    peak_megabytes,
    run,
    tone_speech,
    train,
    write_files,
    write_wav,
)


@pytest.fixture(scope="module")
def shards(tones, tmp_path_factory):
    root = tmp_path_factory.mktemp("shards")
    for name in ("train", "valid"):
        run("prepare", tones / name, "--output_dir", root / "first" / name, "--shard_size", 9).check()
    return (root / "first").rename(root / "moved")


def test_webdataset_reads_our_shards(tones, shards):
    paths = sorted(map(str, shards.glob("train/*.tar")))
    samples = list(webdataset.WebDataset(paths, shardshuffle=False))
    theirs = {json.loads(sample["json"])["id"]: (sample["wav"], sample["txt"].decode()) for sample in samples}
    clips = read_data_dir(tones / "train")
    assert len(paths) == 5 and list(theirs) != sorted(theirs)
    assert theirs == {clip.id: ((tones / f"train/{clip.id}.wav").read_bytes(), clip.text) for clip in clips}


def test_we_read_webdatasets_shards_where_they_lie(tmp_path):
    audio = write_wav(tmp_path / "a.flac", tone_speech("abc"), 22050).read_bytes()
    (tmp_path / "tars").mkdir()
    with webdataset.TarWriter(str(tmp_path / "tars/0.tar")) as writer:
        writer.write({"__key__": "day1/my clip", "flac": audio, "txt": "\ufeffhéllo\r\n"})
        writer.write({"__key__": "bad", "flac": b"not audio"})
        writer.write({"__key__": "x", "flac": audio, "json": {"sentence": "two\nlines", "speaker": "ann"}})
    run("prepare", tmp_path / "tars", "--output_dir", tmp_path / "data").refused("bad was left out", status=1)
    clips = read_data_dir(tmp_path / "data")
    assert [(c.id, c.text, c.speaker) for c in clips] == [("day1-my_clip", "héllo", None), ("x", "two lines", "ann")]
    assert all((load_audio(clip.audio, 16000) == load_audio(audio, 16000)).all() for clip in clips)

    whole = (tmp_path / "tars/0.tar").read_bytes()
    for size in (100, 3000, len(whole.rstrip(b"\0")) // 512 * 512):
        (tmp_path / "tars/0.tar").write_bytes(whole[:size])
        run("prepare", tmp_path / "tars", "--output_dir", tmp_path / "other").refused("0.tar is damaged")


def test_names_in_an_archive_lead_nowhere(tmp_path):
    soundfile.write(audio := io.BytesIO(), tone_speech("a"), 16000, format="wav")
    labels = json.dumps({"extra": {"../outside": "x", "text": "x"}}).encode()
    with tarfile.open(tmp_path / "0.tar", "w") as tar:
        for name, content in (("../../up.wav", audio.getvalue()), ("../../up.json", labels)):
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    run("prepare", tmp_path / "0.tar", "--output_dir", tmp_path / "a/b", "--shard_size", 1).check()
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    written = {name for name in written if not name.startswith("a/b/.speechtask-prepare/")}
    assert written == {"0.tar", "a/b/wav.scp", "a/b/utt2spk", "a/b/shard-000000.tar"}


def test_segments_odd_ids_and_further_files_survive_and_nothing_is_overwritten(tmp_path):
    write_wav(tmp_path / "in/rec.wav", np.stack([tone_speech("abcab"), tone_speech("cbacb")], axis=1))
    files = dict(wav_scp="r rec.wav", segments="a.1 r 0 0.4\nb/2 r 0.4 -1", utt2lang="a.1 gl\nb/2 es", README="hello")
    source, words = write_files(tmp_path / "in", **files), ["--output_dir", tmp_path / "out", "--shard_size", 5]
    run("prepare", source, *words).check()
    for old, new in zip(
        *(iter_data_dir(tmp_path / name, extra_files=["utt2lang"]) for name in ("in", "out")), strict=True
    ):
        assert (old.id, old.extra) == (new.id, new.extra)
        assert (load_audio(old.audio, 16000, mono=False) == load_audio(new.audio, 16000, mono=False)).all()
    run("prepare", source, *words).refused("exists", "--overwrite")
    run("prepare", tmp_path / "out", *words, "--overwrite").refused("is one of the inputs")
    run("check", tmp_path / "out").check()


def test_every_task_trains_from_shards_as_from_files(tones, shards, tmp_path):
    for name, data in (("files", tones), ("shards", shards)):
        train(data, tmp_path / name, "--max_steps", 3, "--speed_perturb", 0.9, 1.1).check()
    assert_same_weights(*(last_checkpoint(tmp_path / name)["model"] for name in ("files", "shards")))
    data = shutil.copytree(shards, tmp_path / "data")
    for folder in data.iterdir():
        (folder / "text").write_text("".join(f"{clip.id} ma1\n" for clip in read_data_dir(folder)))
    for task, flags in (("pronunciation", []), ("ssl", ["--crop_seconds", 1])):
        run("train", task, *data_flags(data, tmp_path / task), *TINY, "--max_steps", 1, *flags).check()


def test_a_changed_list_of_shards_is_read_again(shards, tmp_path, monkeypatch):
    data, selection = shutil.copytree(shards / "train", tmp_path / "data"), Selection(0.05, 60)
    first = read_corpus([data], tmp_path / "train.clips", selection)
    with monkeypatch.context() as patch:
        patch.delattr(indexing, "iter_data_dir")
        assert read_corpus([data], tmp_path / "train.clips", selection) == first
    (data / "text").write_text((data / "text").read_text().replace(" a", " b"))
    assert read_corpus([data], tmp_path / "train.clips", selection).fingerprint != first.fingerprint


@pytest.fixture
def pooled(shards, tmp_path, monkeypatch):
    for module in (corpus_module, indexing):
        monkeypatch.setattr(module, "POOL_ROWS", 10)
    return read_corpus([shards / "train"], tmp_path / "train.clips", Selection(0.05, 60))


def test_pools_touch_few_shards_and_an_epoch_resumes_anywhere(pooled):
    plan = CorpusPlan(pooled, 3, None)
    assert [len({clip.audio.location for clip, _ in pooled.read(pool)}) <= 3 for pool in plan.pools] == [True] * 4

    @given(st.integers(0, 9), st.integers(0, len(plan)))
    def check(epoch, skip):
        batches = [rows.tolist() for rows in plan.shuffled(0, epoch)]
        assert len(batches) == len(plan) and sorted(sum(batches, [])) == list(range(40))
        assert [rows.tolist() for rows in plan.shuffled(0, epoch, skip)] == batches[skip:]
        assert batches != [rows.tolist() for rows in plan.shuffled(0, epoch + 1)]

    check()


def test_indexing_needs_no_memory_for_a_row(tmp_path):
    code = f"""
import sys
sys.path.append({str(ROOT)!r})
from pathlib import Path
from framework.data.indexing import Selection, read_corpus
folder = Path({str(tmp_path)!r})
with (folder / "wav.scp").open("w") as scp, (folder / "text").open("w") as text:
    for row in range(ROWS):
        print(row, f"shard.tar:{{row}}:100:5.0", file=scp)
        print(row, "some words " * 20, file=text)
assert len(read_corpus([folder], folder / "train.clips", Selection(1, 9))) == ROWS
"""
    small, large = (peak_megabytes(code.replace("ROWS", str(rows))) for rows in (20_000, 70_000))
    assert (large - small) * 2**20 / 50_000 < 100


@pytest.mark.parametrize("name", ["long.wav", "long.flac"])
def test_a_crop_of_a_long_recording_reads_little_of_its_shard(tmp_path, name):
    path = write_wav(tmp_path / "in" / name, np.random.default_rng(0).uniform(-0.5, 0.5, 120 * 16000))
    run("prepare", path.parent, "--output_dir", tmp_path / "out", "--shard_size", 1).check()
    (clip,), whole = read_data_dir(tmp_path / "out"), load_audio(path, 16000)
    assert (load_audio(clip.audio, 16000) == whole).all()
    tracemalloc.start()
    crop = load_audio(replace(clip.audio, start=100, end=101), 16000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (crop == whole[100 * 16000 : 101 * 16000]).all() and peak < path.stat().st_size / 4


def test_overwriting_shards_spares_what_they_link_to_and_leaves_no_stale_shard(tones, tmp_path):
    words = ["prepare", tones / "valid", "--output_dir", tmp_path / "out", "--overwrite", "--shard_size"]
    run(*words, 3).check()
    link = tmp_path / "out/shard-000000.tar"
    content = link.read_bytes()
    link.symlink_to(link.rename(tmp_path / "kept.tar"))
    shutil.copy(link, tmp_path / "out/shard-000007.tar")
    run(*words, 9).check()
    assert (tmp_path / "kept.tar").read_bytes() == content
    assert sorted(path.name for path in tmp_path.glob("out/*.tar")) == ["shard-000000.tar", "shard-000007.tar"]


def test_a_key_ends_at_the_first_dot(tmp_path):
    audio = write_wav(tmp_path / "a.flac", tone_speech("abc")).read_bytes()
    with webdataset.TarWriter(str(tmp_path / "0.tar")) as writer:
        writer.write({"__key__": "v1.0/a", "audio.flac": audio, "txt": "one"})
        writer.write({"__key__": "b", "flac": audio, "transcript.txt": "two", "meta.json": {"speaker": "ann"}})
        writer.write({"__key__": "c", "1.flac": audio, "1.txt": "three", "2.flac": audio, "2.txt": "four"})
        writer.write({"__key__": "d", "1.flac": audio, "2.txt": "of another clip"})
    run("prepare", tmp_path / "0.tar", "--output_dir", tmp_path / "out", "--shard_size", 9).check()
    expected = {"v1.0-a": "one", "b": "two", "c.1": "three", "c.2": "four", "d": None}
    assert {clip.id: clip.text for clip in read_data_dir(tmp_path / "out")} == expected

    ours = tmp_path / "out/shard-000000.tar"
    assert [set(sample) >= {"flac", "json"} for sample in webdataset.WebDataset(str(ours), shardshuffle=False)] == [
        True
    ] * 5
    run("prepare", ours, "--output_dir", tmp_path / "again").check()
    assert {clip.id: clip.text for clip in read_data_dir(tmp_path / "again")} == expected


def test_an_archive_does_not_take_the_place_of_a_manifest_beside_it(shards, tmp_path):
    shutil.copy(shards / "valid/shard-000000.tar", write_files(tmp_path / "in", **{"list.csv": "path,text\na.wav,a"}))
    run("prepare", tmp_path / "in", "--output_dir", tmp_path / "out").refused("list.csv, shard-000000.tar. Name")


def test_an_empty_segment_and_half_a_character_are_named(tmp_path):
    audio = write_wav(tmp_path / "in/rec.wav", tone_speech("abc")).read_bytes()
    source = write_files(tmp_path / "in", wav_scp="r rec.wav", segments="a r 0 0.4\nb r 0.5 0.50001")
    run("prepare", source, "--output_dir", tmp_path / "out", "--shard_size", 5).refused("b was left out", status=1)
    with webdataset.TarWriter(str(tmp_path / "0.tar")) as writer:
        writer.write({"__key__": "x", "wav": audio, "json": rb'{"text": "\ud83d"}'})
    run("prepare", tmp_path / "0.tar", "--output_dir", tmp_path / "other").refused("x.wav", "UTF-8")
