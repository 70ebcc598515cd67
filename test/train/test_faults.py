import shutil
import signal
import sys

import pytest
import torch

from framework.decoders.ctc import AbsCTC
from framework.models.asr.ctc_attention import ASRModel
from framework.train.engine import Engine
from helpers import (
    ROOT,
    assert_same_weights,
    last_checkpoint,
    read_log,
    run,
    run_process,
    tone_speech,
    train,
    write_wav,
)


@pytest.mark.skipif(sys.platform != "linux", reason="the campaign needs Linux")
def test_the_short_campaign():
    out = run_process(sys.executable, ROOT / "tools/fault_campaign.py", "--kills", 6).check().out
    assert "6 kills" in out and out.count("as it should be") == 8


def test_an_interrupt_does_not_wait_for_validation_and_loses_none(tones, tmp_path, monkeypatch):
    flags, real, seen = ["--max_steps", 4, "--valid_interval", 2, "--batch_size", 2], Engine.evaluate, []
    train(tones, tmp_path / "whole", *flags).check()

    def interrupt_the_second_batch(self, *rest, **more):
        seen.append(1)
        if len(seen) == 2:
            signal.raise_signal(signal.SIGTERM)
        real(self, *rest, **more)

    monkeypatch.setattr(Engine, "evaluate", interrupt_the_second_batch)
    train(tones, tmp_path / "exp", *flags).refused("saved step 2", status=130)
    assert len(seen) == 2
    train(tones, tmp_path / "exp", *flags).check()
    assert read_log(tmp_path / "exp", "valid") == read_log(tmp_path / "whole", "valid")
    assert_same_weights(*(last_checkpoint(tmp_path / name)["model"] for name in ("exp", "whole")))


def test_out_of_gpu_memory_names_the_setting_to_lower(tones, tone_model, tmp_path, monkeypatch):
    def run_out(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(ASRModel, "losses", run_out)
    train(tones, tmp_path).refused("Lower --batch_seconds", status=1)
    monkeypatch.setattr(AbsCTC, "__call__", run_out)
    run("transcribe", "--model", tone_model, tones / "valid").refused("Lower --window_seconds")
    monkeypatch.setattr(ASRModel, "initialize", run_out)  # before the first step too
    train(tones, tmp_path).refused("out of memory", status=1)


def test_a_clip_that_grows_during_the_run_is_dropped(tones, tmp_path, monkeypatch):
    data, real = shutil.copytree(tones, tmp_path / "data"), Engine.train_step

    def grow(*args):
        write_wav(data / "train/s0_007.wav", tone_speech("abc" * 50))
        return real(*args)

    monkeypatch.setattr(Engine, "train_step", grow)
    err = train(data, tmp_path / "exp", "--max_epoch", 2, "--batch_size", 20).check().err
    assert "dropped s0_007: the audio is longer than it should be" in err
