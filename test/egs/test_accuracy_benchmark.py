"""The report of `tools/benchmark accuracy`, from curves that are known."""

import json
import shutil
import sys
from dataclasses import asdict

from framework.data.kaldi import read_values
from helpers import ROOT, run_process


def test_the_ratio_is_of_the_first_model_that_is_as_good_as_the_peers_best(tones, tone_model, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from tools.benchmarks.works import Clip, Contest

    texts = read_values(tones / "valid/text")
    test = [Clip(path=str(tones / f"valid/{uid}.wav"), text=text, seconds=1.0) for uid, text in texts.items()]
    (tmp_path / "contest.json").write_text(json.dumps(asdict(Contest([], [], test, 120.0))))
    nothing, all_but_one = [""] * len(test), ["", *list(texts.values())[1:]]
    points = {"15": dict(minutes=60, texts=all_but_one), "30": dict(minutes=120, texts=nothing)}
    (tmp_path / "espnet.json").write_text(json.dumps(dict(trials={"0.001": 5.0}, points=points)))
    for minutes in ("2.0", "8.0", "10.0"):
        shutil.copytree(tone_model / "model", tmp_path / "snapshots" / minutes)
    (tmp_path / "snapshots/2.0/texts.json").write_text(json.dumps(nothing))

    code = f"from pathlib import Path; from tools.benchmarks.accuracy import report; report(Path('{tmp_path}'))"
    out = run_process(sys.executable, "-c", code, cwd=ROOT).check().out
    letters = [len(text) for text in texts.values()]
    assert f"ESPnet: CER {100 * letters[0] / sum(letters):.1f}% in 120.0 CPU minutes" in out
    assert "speechtask: CER 0.0% in 8.0 CPU minutes, 15.0 times sooner" in out
    assert (tmp_path / "time_to_accuracy.png").read_bytes().startswith(b"\x89PNG")
