"""`transcribe` and `assess` over ranks, and after an interruption."""

import os
import shutil

import pytest

from framework.cli.jobs import Job
from helpers import run, tone_speech, torchrun, write_files, write_wav

# Rank 1 has its own copy of the files, with other times.
ANOTHER_NODE = """
import os
from framework.cli import jobs
if os.environ.get("RANK") == "1":
    jobs._stamp = lambda name: None
"""


@pytest.fixture
def delivered(monkeypatch):
    """The ids that are done. The command is interrupted as it comes to its fourth."""
    ids, real = [], Job.deliver

    def deliver(self, clip, output):
        ids.append(clip.id)
        if len(ids) == 4:
            raise KeyboardInterrupt
        real(self, clip, output)

    monkeypatch.setattr(Job, "deliver", deliver)
    return ids


def test_two_ranks_continue_what_one_process_began(tones, tone_model, tmp_path, request):
    data = shutil.copytree(tones / "valid", tmp_path / "data")
    (data / "s1_006.wav").write_text("not audio")
    (data / "another_node.py").write_text(ANOTHER_NODE)
    words = ["transcribe", "--model", tone_model, data, "--device", "cpu", "--import_module", data / "another_node.py"]
    expected = run(*words).refused("s1_006", status=1).out
    request.getfixturevalue("delivered")
    run(*words, "--output_file", tmp_path / "hyp").refused(status=130)
    assert not (tmp_path / "hyp").exists()
    err = torchrun("-m", "framework", *words, "--output_file", tmp_path / "hyp").err
    assert "3 of 8 clips are done" in err and "s1_006" in err
    assert (tmp_path / "hyp").read_text() == expected
    shutil.copy(tones / "valid/s1_006.wav", data)
    assert "7 of 8 clips are done" in run(*words, "--output_file", tmp_path / "hyp").check().err
    assert (tmp_path / "hyp").read_text() == run(*words).check().out
    assert sorted(tmp_path.iterdir()) == [data, tmp_path / "hyp"]
    run(*words, "--output_file", tmp_path / "hyp").refused("exists", "--overwrite")


def test_only_what_is_missing_or_has_changed_is_done_again(tones, tone_model, tmp_path, delivered):
    data, out = shutil.copytree(tones / "valid", tmp_path / "data"), tmp_path / "out"
    words = ["transcribe", "--model", tone_model, data, "--output_dir", out]
    run(*words).refused(status=130)
    write_wav(data / "s1_001.wav", tone_speech("cab"))
    (out / "s1_002.txt").unlink()
    run(*words).check()
    assert delivered[4:] == [f"s1_00{number}" for number in (1, 3, 4, 5, 6, 7)]
    assert len(list(out.iterdir())) == 8 and (out / "s1_001.txt").read_text() == "s1_001 cab\n"


def test_a_corrected_result_is_never_reverted(tones, tone_model, tmp_path, delivered):
    words = ["transcribe", "--model", tone_model, tones / "valid", "--output_dir", tmp_path, "--format", "srt"]
    run(*words).refused(status=130)
    write_files(tmp_path, **{"s1_000.srt": "corrected", "s1_001.txt": "typed"})
    run(*words, "--format", "text").refused("s1_001.txt exists")
    run(*words, "--pad_seconds", 1).refused("s1_000.srt has been changed")
    assert "are kept" in run(*words).check().err
    assert [(tmp_path / name).read_text() for name in ("s1_000.srt", "s1_001.txt")] == ["corrected", "typed"]


def test_overwrite_spares_inputs_and_a_file_that_has_no_successor(tones, tone_model, tmp_path):
    data, model = (
        shutil.copytree(tones / "valid", tmp_path / "d"),
        shutil.copytree(tone_model / "model", tmp_path / "m"),
    )
    words, good = ["transcribe", "--model", model, "--overwrite", "--output_file"], tmp_path / "good.txt"
    good.write_text("mine")
    run(*words, good, "typo.wav").refused("was not written", status=1)
    assert good.read_text() == "mine"
    os.link(data / "s1_000.wav", tmp_path / "link")
    for path in (data / "s1_000.wav", tmp_path / "link", data / "wav.scp", data / "text", model / "tokens.txt"):
        run(*words, path, data).refused("is one of the inputs")


def test_jobs_share_a_folder_at_once_and_each_can_continue(tone_model, tmp_path, monkeypatch):
    first, second, third = (write_wav(tmp_path / f"{name}.wav", tone_speech(name)) for name in "abc")
    words = ["transcribe", "--model", tone_model, "--output_dir", tmp_path / "out"]
    finish = Job.finish

    def finish_after_another_job(job):
        monkeypatch.setattr(Job, "finish", finish)
        run(*words, third).check()
        return finish(job)

    monkeypatch.setattr(Job, "finish", finish_after_another_job)
    run(*words, tmp_path / "0.wav", first, second).refused("0.wav", status=1)
    run(*words, first).check()
    assert "1 of 1 clips are done" in run(*words, second).check().err
    assert sorted(os.listdir(tmp_path / "out")) == ["a.txt", "b.txt", "c.txt"]


def test_a_file_named_like_the_format_is_no_input(tones, tone_model, tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, text="old"))
    run("transcribe", "--model", tone_model, tones / "valid/s1_000.wav", "--output_file", "text", "--overwrite").check()
    assert (tmp_path / "text").read_text().startswith("s1_000")


def test_other_settings_reuse_nothing(tones, tone_model, tmp_path, delivered):
    words = ["transcribe", "--model", tone_model, tones / "valid", "--output_file", tmp_path / "hyp"]
    run(*words).refused(status=130)
    run(*words, "--format", "json").check()
    assert [line[0] for line in (tmp_path / "hyp").read_text().splitlines()] == ["{"] * 8


def test_assess_prints_the_same_on_two_ranks(tones, tmp_path):
    names = [f"s1_00{number}" for number in range(3)]
    scp = "".join(f"{name} {tones}/valid/{name}.wav\n" for name in names)
    data = write_files(tmp_path, wav_scp=scp, text="".join(f"{name} 你好\n" for name in names))
    words = ["assess", "--model", "mandarin-tutor", data, "--format", "json", "--device", "cpu"]
    assert torchrun("-m", "framework", *words).check().json() == run(*words).check().json()


def test_only_the_models_own_files_count_as_a_change(tones, tone_model, tmp_path, delivered, monkeypatch):
    exp = shutil.copytree(tone_model / "model", tmp_path / "exp/model").parent
    monkeypatch.chdir(tmp_path)
    words = ["transcribe", "--model", exp, tones / "valid", "--format", "srt", "--output_dir", "srt"]
    run(*words).refused(status=130)
    (exp / "decode.log").write_text("interrupted")
    changed = shutil.copytree(tmp_path / "srt", tmp_path / "changed")
    assert "3 of 8 clips are done" in run(*words).check().err
    os.utime(exp / "model/model.safetensors", (0, 0))
    assert "clips are done" not in run(*words, "--output_dir", changed).check().err


def test_a_file_name_that_is_not_utf8_is_not_lost(tone_model, tmp_path):
    (tmp_path / "in").mkdir()
    write_wav(tmp_path / "a.wav", tone_speech("cab")).rename(tmp_path / "in" / os.fsdecode(b"caf\xe9.wav"))
    words = ["transcribe", "--model", tone_model, tmp_path / "in"]
    run(*words, "--output_file", tmp_path / "hyp").check()
    run(*words, "--output_dir", tmp_path / "out").check()
    assert [path.read_text() for path in (tmp_path / "hyp", *tmp_path.glob("out/*"))] == ["caf\\udce9 cab\n"] * 2


def test_a_folder_is_refused_as_the_output_file_before_any_work(tones, tmp_path):
    words = ["transcribe", "--model", "absent", tones / "valid", "--output_file", tmp_path, "--overwrite"]
    run(*words).refused("not an ordinary file")
