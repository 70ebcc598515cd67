"""Experiments that earlier versions wrote, and the figures that they then went on to give."""

import tarfile

import pytest
import torch

from framework import load
from framework.config.yaml_io import read_yaml_mapping
from framework.interop.frozen_frontend import FrozenFrontend
from framework.layers.former_names import with_present_names
from framework.models.storage import read_weights
from framework.train.checkpoints import Checkpoints
from helpers import ROOT, TINY, assert_same_weights, data_flags, read_log, run, tone_speech, train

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


SHARDED = "format_1_sharded_from_0.2.0"  # two ranks, with a decoder. Its layers' norms are numbered, not named.
NUMBERED_NORMS = {
    "acoustic.encoder.layers.0": ["first_feed_forward", "attention", "convolution", "last_feed_forward", "final"],
    "decoder.layers.0": ["self_attention", "cross_attention", "feed_forward"],
}


def old_norms(path):
    """The norms' weights in a file of that run, under today's names."""
    weights = read_weights(path)
    return {
        f"{layer}.{part}_norm.{kind}": weights[f"{layer}.norms.{number}.{kind}"]
        for layer, parts in NUMBERED_NORMS.items()
        for number, part in enumerate(parts)
        for kind in ("weight", "bias")
    }


def test_a_sharded_run_resumes_and_averages_its_old_best_weights_with_new_ones(tones, tmp_path):
    unpack(SHARDED, tmp_path)
    assert "Resuming after step 2" in run("train", "asr", *data_flags(tones, tmp_path), "--max_steps", 3).check().err
    assert last_losses(tmp_path) == pytest.approx([20.7334, 12.7428], rel=1e-4)
    first, second = (old_norms(tmp_path / f"checkpoints/best_0000000{step}.safetensors") for step in (1, 2))
    third = read_weights(tmp_path / "checkpoints/best_00000003.safetensors")
    checkpoints = Checkpoints(tmp_path / "checkpoints", outputs=None)
    model = load(tmp_path, "cpu").model
    average = dict(checkpoints.average([1, 2, 3], model))
    assert average.keys() == model.state_dict().keys()
    for name in first:
        torch.testing.assert_close(average[name], (first[name] + second[name] + third[name]) / 3)


@pytest.mark.parametrize("flag", ["--pretrained", "--init_param"])
def test_a_new_run_starts_from_a_model_with_numbered_norms(tones, tmp_path, flag):
    unpack(SHARDED, tmp_path / "old")
    expected = old_norms(tmp_path / "old/model/model.safetensors")
    flags = ["--config", tmp_path / "old/config.yaml"] if flag == "--init_param" else ["--use_tensorboard", "false"]
    flags += [flag, tmp_path / "old", "--max_steps", 1, "--optim_conf", "lr=1e-9", "--parallel", "ddp"]
    run("train", "asr", *data_flags(tones, tmp_path / "new"), *flags, "--device", "cpu").check()
    weights = read_weights(tmp_path / "new/model/model.safetensors")
    assert_same_weights({name: weights[name] for name in expected}, expected, 1e-6)


def test_such_a_model_serves_as_a_frozen_front_end(tmp_path):
    unpack(SHARDED, tmp_path)
    speech = torch.from_numpy(tone_speech("abc"))[None]
    batch = speech, torch.tensor([speech.shape[1]])
    frames, _ = load(tmp_path, "cpu").model.acoustic(*batch)
    features, _ = FrozenFrontend(model=str(tmp_path), layers=(1,))(*batch)
    torch.testing.assert_close(features, torch.nn.functional.layer_norm(frames, (4,)), rtol=0, atol=0.1)  # in bf16


def test_a_users_own_numbered_norms_keep_their_names():
    layer = torch.nn.ModuleDict({"norms": torch.nn.ModuleList([torch.nn.LayerNorm(2)])})
    assert list(with_present_names(layer.state_dict(), layer)) == ["norms.0.weight", "norms.0.bias"]
