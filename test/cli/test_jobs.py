"""`transcribe` and `assess` over ranks, and after an interruption."""

import shutil

import pytest

from framework.cli.jobs import Job
from helpers import run, tone_speech, torchrun, write_files, write_wav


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
    words = ["transcribe", "--model", tone_model, data, "--device", "cpu"]
    expected = run(*words).refused("s1_006", status=1).out
    request.getfixturevalue("delivered")
    run(*words, "--output_file", tmp_path / "hyp").refused(status=130)
    assert not (tmp_path / "hyp").exists()
    err = torchrun("-m", "framework", *words, "--output_file", tmp_path / "hyp").err
    assert "3 of 8 clips are done" in err and "s1_006" in err
    assert (tmp_path / "hyp").read_text() == expected and sorted(tmp_path.iterdir()) == [data, tmp_path / "hyp"]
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
