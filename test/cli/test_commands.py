import io
import shutil
import sys

import numpy as np
import pytest

from framework.cli.main import COMMANDS
from helpers import run, run_process, tone_speech, train, write_files, write_wav


@pytest.mark.parametrize(
    "words",
    [["--help"], ["train", "asr", "--help"], ["train", "asr", "--nope"], *([name, "--help"] for name in COMMANDS)],
    ids=" ".join,
)
def test_help_and_wrong_flags_import_nothing_heavy(words):
    outcome = run_process(sys.executable, "-X", "importtime", "-m", "framework", *words)
    assert "usage:" in outcome.out or "unknown argument --nope" in outcome.err
    assert not {"torch", "numpy"} & {line.split()[-1] for line in outcome.err.splitlines()}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("transcirbe", "Did you mean 'transcribe'"),
        ("train", "name the task"),
        ("train ars", "Did you mean 'asr'"),
        ("train asr --max_epochs 3", "Did you mean '--max_epoch'"),
        ("train asr --output_dir x", "--train_data, --valid_data"),
        ("train asr --config absent.yaml", "absent.yaml"),
        ("train asr --import_module absent.py", "absent.py does not exist"),
        ("train asr --train_data absent --valid_data absent --output_dir x", "absent is not a data directory"),
        ("align a.wav", "--text or --text_file"),
        ("transcribe --model absent a.wav", "neither a folder nor a Hugging Face name"),
        ("transcribe --model . a.wav", "not a model or experiment folder"),
        ("transcribe --model . a.wav b.wav --format srt", "--output_dir"),
        ("evaluate --ref absent --hyp absent", "cannot read absent"),
        ("check absent", "not a data directory"),
    ],
)
def test_a_wrong_call_gets_one_line(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    outcome = run(*words.split()).refused(message)
    assert outcome.err.count("\n") == 1 and not outcome.out


def test_transcribing_a_data_directory_in_any_batch_size(tones, tone_model):
    for size in (1, 5):
        outcome = run("transcribe", "--model", tone_model, tones / "valid", "--batch_size", size).check()
        assert outcome.out == (tones / "valid/text").read_text()


def test_bad_inputs_are_named_and_the_others_are_done(tone_model, tmp_path):
    good = write_wav(tmp_path / "good one.wav", tone_speech("abc"))
    (tmp_path / "cut.wav").write_bytes(good.read_bytes()[:4000])
    (tmp_path / "empty.wav").touch()
    write_wav(tmp_path / "nan.wav", np.full(900, np.nan), subtype="FLOAT")
    write_wav(tmp_path / "short.wav", tone_speech("a")[:10])
    write_wav(tmp_path / "silent.wav", np.zeros(9000))
    outcome = run("transcribe", "--model", tone_model, tmp_path, "absent.wav", "--format", "json")
    outcome.refused("cut: ", "empty: ", "nan: ", "absent: ", "short: the audio is too short", "silent: the", status=1)
    assert {result["id"]: result["text"] for result in outcome.json()} == {"good_one": "abc", "short": "", "silent": ""}


def test_one_file_a_clip_stays_in_its_folder_and_overwrites_nothing(tone_model, tmp_path):
    write_wav(tmp_path / "a.wav", tone_speech("abc"))
    words = ["transcribe", "--model", tone_model, write_files(tmp_path, wav_scp="../up a.wav\nb a.wav\n")]
    words += ["--format", "srt", "--output_dir", tmp_path / "out"]
    run(*words).check()
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["..%2Fup.srt", "b.srt"]
    assert "abc" in (tmp_path / "out/b.srt").read_text()
    run(*words).refused("--overwrite")


def test_arguments_of_the_wrong_kind_are_named(tmp_path):
    first, second = (write_wav(tmp_path / name, tone_speech("a")) for name in ("a.wav", "b.wav"))
    manifest = write_files(tmp_path, **{"m.csv": "path\na.wav"}) / "m.csv"
    run("transcribe", "--model", "m", manifest).refused("is a manifest", "speechtask prepare")
    run("align", "--model", "m", "--text", "a", first, second).refused("one path more")
    run("assess", "--model", "m", "--text", "ni3", "hao3", first).refused("no file hao3", "needs quotes")
    outcome = run("assess", "--model", "mandarin-tutor", "--text", "啊", first, second, "--format", "json").check()
    assert [result["id"] for result in outcome.json()] == ["a", "b"]


def test_control_characters_reach_a_terminal_escaped_and_a_file_exactly(tone_model, tmp_path, monkeypatch):
    name = "a\x1b]0;title\x07\x9b"
    write_wav(tmp_path / f"{name}.wav", tone_speech("abc"))
    write_files(tmp_path, **{f"{name}2.wav": "not audio"})
    words = ["transcribe", "--model", tone_model, tmp_path]
    assert run(*words).out == f"{name} abc\n"
    monkeypatch.setattr(io, "StringIO", type("Terminal", (io.StringIO,), {"isatty": lambda self: True}))
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert run(*words, "--format", "json").json()[0]["id"] == name
    for outcome in (run(*words), run("assess", "--model", "mandarin-tutor", "--text", "啊", tmp_path)):
        assert all("a\\u001b]0;title\\u0007\\u009b" in text for text in (outcome.out, outcome.err))
        assert not any(raw in outcome.out + outcome.err for raw in ("\x1b]", "\x07", "\x9b"))


def test_a_tilde_is_the_home_folder_wherever_it_is_written(tones, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(write_files(tmp_path, **{"c.yaml": "output_dir: ~/data"}))
    run("prepare", tones / "valid", "--config", "c.yaml").check()
    run("evaluate", "--ref=~/data", "--hyp=~/data/text", "--report=~/r.html").check()
    assert (tmp_path / "home/r.html").exists() and not (tmp_path / "~").exists()


def test_a_crash_has_its_own_status(tone_model, monkeypatch):
    monkeypatch.setattr("framework.api.loading.load", lambda *args, **options: 1 / 0)
    assert run("transcribe", "--model", tone_model, "a.wav").status == 70


def test_a_mistyped_file_is_named_before_the_default_model_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr("framework.api.loading.load", lambda *args, **options: 1 / 0)
    run("transcribe", tmp_path / "typo.wav").refused("typo.wav", status=1)


def test_align_from_a_file(tone_model, tmp_path):
    path = write_wav(tmp_path / "a.wav", tone_speech("ab cc a"))
    write_files(tmp_path, text="\ufeffab\r\n25 a\r\n")
    outcome = run("align", "--model", tone_model, "--text_file", tmp_path / "text", path, "--format", "ctm").check()
    assert [line.split()[4] for line in outcome.out.splitlines()] == ["ab", "25", "a"] and "25" in outcome.err


def test_compare(tones, tone_model, tmp_path):
    train(tones, tmp_path / "untrained", "--max_steps", 1).check()
    clip = write_wav(tmp_path / "a.wav", tone_speech("abc"))
    scp, text = (
        "".join(f"u{i} {clip}\n" for i in range(100)),
        "".join(f"u{i} {'abc' if i % 4 else 'b'}\n" for i in range(100)),
    )
    quarter = write_files(tmp_path / "quarter", wav_scp=scp, text=text)
    words = ["compare", "--models", tone_model, tmp_path / "untrained", "--data", tones / "valid", quarter]
    trained, untrained = run(*words, "--format", "json", "--output_dir", tmp_path / "out").check().json()
    assert [estimate["error_rate"] for estimate in trained["sets"].values()] == [0, 0.25]
    assert trained["average"]["error_rate"] == 0.125 and untrained["average"]["error_rate"] > 0.9
    half_width = 1.96 * (0.25 * 0.75 / 100) ** 0.5
    assert trained["sets"][str(quarter)]["interval"] == pytest.approx([0.25 - half_width, 0.25 + half_width], abs=0.015)
    (test,) = untrained["against"]
    assert (trained["against"], test["model"], test["average"]["significant"]) == ([], str(tone_model), True)
    assert test["average"]["difference"] == pytest.approx(untrained["average"]["error_rate"] - 0.125)
    table = (tmp_path / "out/compare.md").read_text()
    assert "| 0.00 (0.00-0.00)" in table and ", significant (p < 0.001)" in table
    assert "| average" in table and "average" not in run(*words[:-1]).check().out
    assert (tmp_path / "out/compare.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.yaml", lambda data: data.replace(b"format_version: 2", b"format_version: 99"), "format 99"),
        ("config.yaml", lambda data: data.replace(b"encoder: conformer", b"encoder: os:system"), "unknown encoder"),
        ("config.yaml", lambda data: data.replace(b"sample_rate: 16000", b"sample_rate: high"), "sample_rate"),
        ("config.yaml", lambda data: data + b"surprise: 1\n", "surprise"),
        ("model.safetensors", lambda data: data[:5000], "damaged"),
        ("tokens.txt", lambda data: data + b"z\n", "wrong shape"),
    ],
)
def test_a_damaged_model_folder_is_named(tone_model, tmp_path, file, change, message):
    path = shutil.copytree(tone_model / "model", tmp_path / "model") / file
    path.write_bytes(change(path.read_bytes()))
    run("transcribe", "--model", path.parent, "a.wav").refused(message)
