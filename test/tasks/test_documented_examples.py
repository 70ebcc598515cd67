"""The examples in the docs, exactly as they are written there."""

import csv
import os
import re
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from framework import UserError, load
from framework.config.plugins import import_user_module
from framework.data.audio import load_audio
from framework.data.kaldi import read_values
from framework.inference import decoding_choices
from framework.models import asr_model_choices
from helpers import RATE, ROOT, read_log, run_process, tone_speech, write_files, write_tone_data, write_wav

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


@pytest.fixture
def workplace(tmp_path):
    for seed, name in enumerate(("train", "valid")):
        write_tone_data(tmp_path / "data" / name, 16, seed)
    return tmp_path


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def run_shell(script, folder):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    return run_process("bash", "-ec", script, cwd=folder, env=os.environ | {"PATH": path}).check()


def follow(page, file, folder):
    (folder / file).write_text(blocks(page, "python")[0])
    return run_shell(blocks(page, "sh")[0], folder)


def test_adding_an_encoder(workplace):
    outcome = follow("add_an_encoder.md", "my_encoder.py", workplace)
    losses = [record["loss"] for record in read_log(workplace / "exp/gru", "valid")]
    transcripts = "".join(outcome.out.splitlines(keepends=True)[:16])
    assert losses[-1] < losses[0]
    exported = run_process(
        sys.executable, "-m", "framework", "transcribe", "--model", "gru-onnx", "data/valid", cwd=workplace
    )
    assert exported.check().out == transcripts

    checked = run_process(sys.executable, "-c", blocks("add_an_encoder.md", "python")[1], cwd=workplace).check()
    without_figures = partial(re.sub, r"by [\d.]+", "")  # the weights are random
    assert without_figures(checked.out) == without_figures(blocks("add_an_encoder.md", "text")[0])

    words = [sys.executable, "-m", "framework", "transcribe", "--model", "exp/gru", "data/valid"]
    run_process(*words, cwd=workplace).refused("unknown encoder 'gru'", "--import_module")
    metadata = {"METADATA": "Name: mine\nVersion: 1\n", "entry_points.txt": "[speechtask.plugins]\nmine = my_encoder\n"}
    write_files(workplace / "mine-1.dist-info", **metadata)
    assert run_process(*words, cwd=workplace).check().out == transcripts


def test_adding_a_task(corpora, tmp_path):
    """From a CSV to predictions, on a third of the takes."""
    (tmp_path / "recordings").symlink_to(corpora / "fsdd/recordings")
    names = sorted(path.name for path in tmp_path.glob("recordings/*") if int(path.stem.split("_")[2]) < 16)
    labels = {name.partition(".")[0]: DIGITS[int(name[0])] for name in names}
    rows = (f"recordings/{name},{label}\n" for name, label in zip(names, labels.values(), strict=True))
    (tmp_path / "digits.csv").write_text("path,label\n" + "".join(rows))

    printed = follow("add_a_task.md", "classify.py", tmp_path).out
    predictions = list(csv.DictReader(printed[printed.index("id,label") :].splitlines()))  # after prepare's summary
    assert len(predictions) == len(read_values(tmp_path / "data/valid/label")) > 80
    assert sum(row["label"] == labels[row["id"]] for row in predictions) > 0.8 * len(predictions)

    exported = list(csv.DictReader(run_shell(blocks("add_a_task.md", "sh")[1], tmp_path).out.splitlines()))
    assert [row["label"] for row in exported] == [row["label"] for row in predictions]
    session = onnxruntime.InferenceSession(tmp_path / "digits-onnx/model.onnx")
    speech = load_audio(next(tmp_path.glob(f"recordings/{predictions[0]['id']}.*")), 16000)
    (logits,) = session.run(["logits"], {"speech": speech[None]})
    assert sorted(DIGITS)[logits.argmax()] == predictions[0]["label"]

    code = blocks("add_a_task.md", "python")[1].replace(".flac", Path(names[0]).suffix)
    assert run_process(sys.executable, "-c", code + "print(classifier.labels[0])", cwd=tmp_path).out == "eight\n"


def test_adding_a_model_family(tmp_path):
    for name, count in (("train", 24), ("valid", 6)):
        words = {f"{name}{index}": "abc"[index % 3] * 2 for index in range(count)}
        for index, (uid, word) in enumerate(words.items()):
            write_wav(tmp_path / f"data/{name}/{uid}.wav", tone_speech("." + word, seed=count + index))
        lines = dict(wav_scp=(f"{uid} {uid}.wav\n" for uid in words), text=(f"{u} {w}\n" for u, w in words.items()))
        write_files(tmp_path / "data" / name, **{file: "".join(content) for file, content in lines.items()})
    assert follow("add_a_model_family.md", "one_word.py", tmp_path).out == (tmp_path / "data/valid/text").read_text()

    import_user_module(str(tmp_path / "one_word.py"))
    try:
        recognizer = load(tmp_path / "exp/one_word", "cpu", window_seconds=1)
    finally:
        del asr_model_choices.classes["one_word"], decoding_choices.classes["one_word"], sys.modules["one_word"]
    result = recognizer.transcribe((tone_speech(".aa..cc..bb"), RATE))
    assert result["text"] == "aa cc bb" and result["words"][-1]["end"] == result["duration"] == 2.2
    assert [word["start"] for word in result["words"]] == pytest.approx([0, 0.8, 1.6], abs=0.15)
    assert recognizer.transcribe((np.zeros(RATE), RATE))["text"] == ""
    with pytest.raises(UserError, match="--beam_size does not apply"):
        recognizer.transcribe((tone_speech("aa"), RATE), beam_size=4)
    aligned = recognizer.align((tone_speech(".aa..cc..bb"), RATE), "Aa, cc bb.")["words"]
    assert [word["start"] for word in aligned] == pytest.approx([0, 0.8, 1.6], abs=0.25)
