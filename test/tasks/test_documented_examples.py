"""The examples in the docs, exactly as they are written there."""

import os
import re
import sys
from functools import partial

import pytest

from framework.data.kaldi import read_values
from helpers import ROOT, read_log, run_process, write_files, write_tone_data


@pytest.fixture
def workplace(tmp_path):
    for seed, name in enumerate(("train", "valid")):
        folder = write_tone_data(tmp_path / "data" / name, 16, seed)
        labels = {uid: "en" if "c" in text else "es" for uid, text in read_values(folder / "text").items()}
        write_files(folder, utt2lang="".join(f"{uid} {label}\n" for uid, label in labels.items()))
    return tmp_path


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def follow(page, file, folder):
    (folder / file).write_text(blocks(page, "python")[0])
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    return run_process("bash", "-ec", blocks(page, "sh")[0], cwd=folder, env=os.environ | {"PATH": path}).check()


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


def test_adding_a_task(workplace):
    follow("add_a_task.md", "language_id.py", workplace)
    records = read_log(workplace / "exp/language_id", "valid")
    assert records[-1]["loss"] < records[0]["loss"] and 0 <= records[-1]["acc"] <= 1
    code = blocks("add_a_task.md", "python")[1] + "print(type(model).__name__)"
    assert run_process(sys.executable, "-c", code, cwd=workplace).check().out == "Classifier\n"
