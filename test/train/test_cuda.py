"""What only a GPU can show."""

import pytest
import torch

from framework import load
from framework.train.engine import Engine
from helpers import (
    TINY,
    TINY_WAV2VEC2,
    assert_same_weights,
    data_flags,
    last_checkpoint,
    read_log,
    run,
    torchrun,
    train,
    train_words,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
CUDA = ["--device", "cuda", "--num_workers", 0]
NOTHING_RANDOM = ["--specaug", "none", "--encoder_conf", "dropout_rate=0", "--max_steps", 6]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_learns_and_the_model_runs_on_either_device(tones, tmp_path, precision):
    flags = ["--max_steps", 200, "--valid_interval", 100, "--batch_size", 8, "--optim_conf", "lr=5e-3"]
    train(tones, tmp_path, *flags, "--specaug", "none", "--device", "cuda", "--precision", precision).check()
    assert read_log(tmp_path, "valid")[-1]["cer"] < 0.1
    clips = sorted((tones / "valid").glob("*.wav"))
    on_cpu, on_gpu = ([r["text"] for r in load(tmp_path, device).transcribe(clips)] for device in ("cpu", "cuda"))
    assert on_cpu == on_gpu


def test_the_fused_update_clips_and_skips_as_the_cpus_does(tones, tmp_path, monkeypatch):
    real = Engine.train_step

    def spoil_step_3(self, batches, step, *rest):
        batches[0].inputs["speech"][0, 0] += float("nan") if step == 3 else 0
        return real(self, batches, step, *rest)

    monkeypatch.setattr(Engine, "train_step", spoil_step_3)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    moments = []
    for device in ("cpu", "cuda"):
        flags = [*NOTHING_RANDOM, *CUDA, "--device", device, "--precision", "fp32", "--optim_conf", "lr=1e-6"]
        assert "step 3 was skipped" in train(tones, tmp_path / device, *flags, "--grad_clip", 0.5).check().err
        states = last_checkpoint(tmp_path / device)["optimizer"]["state"].values()
        moments.append([(state["step"].cpu(), state["exp_avg"].cpu()) for state in states])
    assert_same_weights(*moments, tolerance=1e-4)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_nccl(tones, tmp_path, parallel):
    flags = [*NOTHING_RANDOM, *CUDA, "--log_interval", 1]
    train(tones, tmp_path / "plain", *flags).check()
    for steps in (3, 6):
        words = train_words(tones, tmp_path / "exp", *flags, "--parallel", parallel, "--max_steps", steps)
        torchrun("-m", "framework", *words, ranks=min(torch.cuda.device_count(), 2)).check()
    ours, plain = ([record["loss"] for record in read_log(tmp_path / name, "train")] for name in ("exp", "plain"))
    assert ours == pytest.approx(plain, rel=0.05)


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("asr", [*TINY, "--decoder", "transformer"]),
        ("ssl", [*TINY, "--model", "data2vec"]),
        ("ssl", ["--encoder", "wav2vec2", "--encoder_conf", TINY_WAV2VEC2]),
    ],
)
def test_in_a_step_the_host_waits_only_to_learn_of_padding(tones, tmp_path, monkeypatch, task, flags):
    real_step, real_ctc = Engine.train_step, torch.nn.functional.ctc_loss
    # Read once for a stack of layers, as test_attention.py checks.
    monkeypatch.setattr("framework.layers.padding._any_is_shorter", lambda lengths, size: True)

    def watched_step(self, batches, step, *rest):
        torch.cuda.set_sync_debug_mode("error" if step > 1 else "default")
        try:
            return real_step(self, batches, step, *rest)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    # PyTorch's CTC loss itself reads the lengths on the host, so a loss of the same shape stands in for it.
    def ctc_without_lengths(log_probs, *rest, **options):
        return -log_probs.mean(dim=(0, 2)) if log_probs.requires_grad else real_ctc(log_probs, *rest, **options)

    monkeypatch.setattr(Engine, "train_step", watched_step)
    monkeypatch.setattr(torch.nn.functional, "ctc_loss", ctc_without_lengths)
    run("train", task, *data_flags(tones, tmp_path), *flags, *CUDA, "--max_steps", 3).check()


def test_compiled_layers_take_every_length_without_compiling_again(tones, tmp_path):
    from torch._dynamo.utils import counters

    counters.clear()
    train(tones, tmp_path, *CUDA, "--compile", "--batch_size", 2, "--max_epoch", 1).check()
    assert 0 < counters["stats"]["unique_graphs"] <= 3  # training, validation, and a batch of one


def test_running_out_of_memory_names_the_setting(tones, tmp_path, monkeypatch):
    monkeypatch.setattr("framework.models.asr.ctc_attention.ctc_losses", lambda *_: torch.empty(1 << 42, device="cuda"))
    train(tones, tmp_path, *CUDA).refused("Lower --batch_seconds", status=1)
