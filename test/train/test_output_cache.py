"""A frozen CNN's outputs are kept between epochs, and nothing but the time shows it."""

import json

import pytest
import torch

from framework.encoders.waveform_cnn import WaveformCNN
from framework.layers import output_cache
from framework.layers.output_cache import OutputCache
from helpers import TINY_WAV2VEC2, assert_same_weights, data_flags, last_checkpoint, run

WAVEFORM = ["--encoder", "wav2vec2", "--frontend", "none", "--normalize", "utterance_mvn"]
FROZEN = ["--specaug", "none", "--encoder_conf", "freeze_feature_encoder=true"]


def train_three_epochs(tones, exp, monkeypatch, *flags, task="asr"):
    """Returns how many clips the CNN ran on."""
    real, calls = WaveformCNN.convolve, []
    with monkeypatch.context() as patch:
        patch.setattr(WaveformCNN, "convolve", lambda *args: calls.append(1) or real(*args))
        flags = [*WAVEFORM, "--encoder_conf", json.dumps(TINY_WAV2VEC2), "--max_epoch", 3, "--batch_size", 7, *flags]
        run("train", task, *data_flags(tones, exp), *flags, "--use_tensorboard", "false", "--device", "cpu").check()
    return len(calls)


def test_each_clip_is_convolved_once_and_nothing_is_left(tones, tmp_path, monkeypatch):
    clips = len(list(tones.glob("*/*.wav")))
    assert clips <= train_three_epochs(tones, tmp_path, monkeypatch, *FROZEN) < 1.5 * clips
    assert not list(tmp_path.glob("cache/**/*.safetensors"))


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("asr", [*FROZEN, "--speed_perturb", 0.9, 1.1]),
        ("asr", ["--specaug", "none", "--freeze_param", "cnn", "--unfreeze_step", 8]),
        ("ssl", ["--model", "data2vec", "--model_conf", "ema_decay=0.5", "--model_conf", "mask_length=2"]),
    ],
)
def test_a_run_is_the_same_bit_for_bit_with_no_room_for_it(tones, tmp_path, monkeypatch, task, flags):
    train_three_epochs(tones, tmp_path / "with", monkeypatch, *flags, task=task)
    monkeypatch.setattr(output_cache, "_MOST_BYTES", 0)
    train_three_epochs(tones, tmp_path / "without", monkeypatch, *flags, task=task)
    assert_same_weights(*(last_checkpoint(tmp_path / name)["model"] for name in ("with", "without")))


def test_it_stays_within_its_room_and_stops_growing_once_the_part_changes(tmp_path):
    small, changing = OutputCache(tmp_path / "small", room=1000), OutputCache(tmp_path / "changing")
    for number in range(5):
        x = torch.full((100,), float(number))
        assert torch.equal(small.get(torch.neg, x, b"same"), -x)
        assert torch.equal(changing.get(torch.neg, x, bytes([number])), -x)
    assert [len(list(cache.folder.iterdir())) for cache in (small, changing)] == [2, 1]


def test_a_damaged_file_is_computed_again(tmp_path):
    cache, x = OutputCache(tmp_path), torch.arange(100.0)
    cache.get(torch.neg, x, b"part")
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:200])
    assert torch.equal(cache.get(torch.neg, x, b"part"), -x)
