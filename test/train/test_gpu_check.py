import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from framework.encoders import encoder_choices
from framework.models import asr_model_choices
from helpers import ROOT, run_process

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it forks")


@pytest.fixture
def tools(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)


def built_in(choices):
    """Other tests register classes of their own."""
    return [name for name, entry in choices.classes.items() if str(entry).startswith("framework.")]


def test_it_runs_small_on_a_cpu_and_covers_the_registries(tmp_path):
    words = [ROOT / "tools/gpu_check", "--device", "cpu", "--jobs", 1, "--minutes", 30]
    outcome = run_process(*words, cwd=tmp_path, env=os.environ | {"SPEECHTASK_PYTHON": sys.executable})
    report = (tmp_path / "gpu_check.md").read_text()
    assert outcome.status == 0, report
    titles = ["| pronunciation ", "| ssl ", "--compile", "--parallel fsdp", "ratio"]
    titles += [f"asr --encoder {name} | passed" for name in built_in(encoder_choices)]
    titles += [f"asr --model {name} | passed" for name in built_in(asr_model_choices)]
    assert all(title in report for title in titles) and "says nothing about a GPU" in report


def test_what_is_registered_without_a_small_config_fails(tools, monkeypatch, tmp_path):
    from tools.gpu_checks.checks import CheckFailed, check_model
    from tools.gpu_checks.models import registered_models

    monkeypatch.setitem(encoder_choices.classes, "new", "some.module:Encoder")
    monkeypatch.setitem(asr_model_choices.classes, "new", "some.module:Model")
    models = registered_models()
    for title in ("asr --encoder new", "asr --model new"):
        with pytest.raises(CheckFailed, match="no small config"):
            check_model(models[title], None, tmp_path)


def test_it_goes_on_past_an_error_a_crash_and_a_hang_and_keeps_its_time(tools, tmp_path):
    from tools.gpu_checks.isolation import Check, run_checks
    from tools.gpu_checks.main import report

    def hang(folder):
        child = subprocess.Popen(["sleep", "100"], start_new_session=True)
        (tmp_path / "pid").write_text(str(child.pid))
        child.wait()

    checks = [
        Check("error", lambda folder: 1 / 0, 100),
        Check("crash", lambda folder: os.kill(os.getpid(), signal.SIGKILL), 100),
        Check("hang", hang, 2),
        Check("fine", lambda folder: "a | b", 100),
    ]
    outcomes = list(run_checks(checks, tmp_path, 1, time.monotonic() + 100))
    assert [outcome.status for outcome in outcomes] == ["FAILED", "FAILED", "TIMED OUT", "passed"]
    left = int((tmp_path / "pid").read_text())
    assert not psutil.pid_exists(left) or psutil.Process(left).status() == psutil.STATUS_ZOMBIE
    text = report(outcomes, 1, is_complete=True)
    assert "1 of 4 checks passed" in text and "ZeroDivisionError" in text and "Killed" in text and r"a \| b" in text

    late = run_checks([Check("slow", hang, 100), checks[-1]], tmp_path, 1, time.monotonic() + 0.3)
    assert [outcome.status for outcome in late] == ["TIMED OUT", "NOT RUN"]
