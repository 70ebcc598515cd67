"""An experiment that version 0.1.0 wrote, and the figures that it then went on to give."""

import tarfile

import pytest
import torch

from framework import load
from helpers import ROOT, read_log, tone_speech, train

ENCODER = "{num_blocks: 12, output_size: 4, attention_heads: 1, linear_units: 4, cnn_module_kernel: 3, dropout_rate: 0}"


def test_its_model_opens_and_its_run_resumes(tones, tmp_path):
    with tarfile.open(ROOT / "test/stored/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    speech = torch.from_numpy(tone_speech("abc"))
    logits, _ = load(tmp_path, "cpu").model.logits(speech[None], torch.tensor([len(speech)]))
    assert logits[0, 7].tolist() == pytest.approx([0.5776, -0.6788, 0.5739, -0.3385, -1.2184, 0.0204], abs=1e-3)

    flags = ["--encoder_conf", ENCODER, "--specaug", "none", "--optim", "sgd", "--scheduler", "none", "--max_steps", 3]
    assert "Resuming after step 2" in train(tones, tmp_path, *flags).check().err
    losses = [read_log(tmp_path, phase)[-1]["loss"] for phase in ("train", "valid")]
    assert losses == pytest.approx([53.7567, 36.3800], rel=1e-3)
