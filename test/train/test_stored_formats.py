"""Experiments that earlier versions wrote, and the figures that they then went on to give."""

import tarfile

import pytest
import torch

from framework import load
from framework.config.yaml_io import read_yaml_mapping
from helpers import ROOT, TINY, data_flags, read_log, run, tone_speech, train

ENCODER = "{num_blocks: 12, output_size: 4, attention_heads: 1, linear_units: 4, cnn_module_kernel: 3, dropout_rate: 0}"


def unpack(name, folder):
    with tarfile.open(ROOT / f"test/stored/{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def some_logits(folder):
    speech = torch.from_numpy(tone_speech("abc"))
    return load(folder, "cpu").model.logits(speech[None], torch.tensor([len(speech)]))[0][0, 7].tolist()


def last_losses(folder):
    return [read_log(folder, phase)[-1]["loss"] for phase in ("train", "valid")]


def test_a_model_of_the_first_version_opens_and_its_run_resumes(tones, tmp_path):
    unpack("format_1", tmp_path)
    assert some_logits(tmp_path) == pytest.approx([0.5776, -0.6788, 0.5739, -0.3385, -1.2184, 0.0204], abs=1e-3)

    flags = ["--encoder_conf", ENCODER, "--specaug", "none", "--optim", "sgd", "--scheduler", "none", "--max_steps", 3]
    assert "Resuming after step 2" in train(tones, tmp_path, *flags).check().err
    assert last_losses(tmp_path) == pytest.approx([53.7567, 36.3800], rel=1e-3)


@pytest.mark.parametrize("way", ["its command", "its config", "the length alone"])
def test_a_run_begun_under_other_defaults_goes_on_as_it_would_have(tones, tmp_path, way):
    """Version 0.2.0 trained with AdamW, and put eight of twelve layers at half the rate without storing that."""
    unpack("format_1_from_0.2.0", tmp_path)
    assert some_logits(tmp_path) == pytest.approx([0.5101, -0.6231, 0.8916, -0.2631, 0.5399, 0.3559], abs=1e-3)
    flags = {
        "its command": [*TINY, "--encoder_conf", ENCODER, "--keep_nbest_models", 1],
        "its config": ["--config", tmp_path / "config.yaml"],
        "the length alone": [],
    }[way]
    outcome = run("train", "asr", *data_flags(tones, tmp_path), *flags, "--max_steps", 3).check()
    assert "Resuming after step 1" in outcome.err and "in float32" in outcome.err
    assert last_losses(tmp_path) == pytest.approx([46.0368, 43.8666], rel=1e-4)
    assert read_yaml_mapping(tmp_path / "model/config.yaml")["encoder_conf"]["half_rate_blocks"] == 8
