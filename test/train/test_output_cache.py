"""A frozen CNN's outputs are kept between epochs, and nothing but the time shows it."""

import json

import pytest
import torch

from framework.encoders.waveform_cnn import WaveformCNN
from framework.interop.frozen_frontend import FrozenFrontend
from framework.layers import output_cache
from framework.layers.output_cache import OutputCache, caching_outputs
from helpers import TINY_WAV2VEC2, assert_same_weights, data_flags, last_checkpoint, run, torchrun

WAVEFORM = ["--encoder", "wav2vec2", "--encoder_conf", json.dumps(TINY_WAV2VEC2), "--batch_size", 7, "--device", "cpu"]
WAVEFORM += ["--speed_perturb", 1]
FROZEN = ["--encoder_conf", "freeze_feature_encoder=true", "--join_seconds", 0]


def train_three_epochs(tones, exp, monkeypatch, *flags, task="asr"):
    """Returns how many clips the CNN ran on."""
    real, calls = WaveformCNN.convolve, []
    with monkeypatch.context() as patch:
        patch.setattr(WaveformCNN, "convolve", lambda *args: calls.append(1) or real(*args))
        flags = [*WAVEFORM, "--max_epoch", 3, *flags]
        run("train", task, *data_flags(tones, exp), *flags, "--use_tensorboard", "false").check()
    return len(calls)


def test_each_clip_is_convolved_once_and_nothing_is_left(tones, tmp_path, monkeypatch):
    clips = len(list(tones.glob("*/*.wav")))
    assert clips <= train_three_epochs(tones, tmp_path, monkeypatch, *FROZEN) < 1.5 * clips
    assert not list(tmp_path.glob("cache/**/*.safetensors"))


@pytest.mark.parametrize(
    ("task", "flags"),
    [
        ("asr", [*FROZEN, "--speed_perturb", 0.9, 1.1]),
        ("asr", ["--freeze_param", "cnn", "--unfreeze_step", 8]),
        ("ssl", ["--model", "data2vec", "--model_conf", "ema_decay=0.5", "--model_conf", "mask_length=2"]),
    ],
)
def test_a_run_is_the_same_bit_for_bit_with_no_room_for_it(tones, tmp_path, monkeypatch, task, flags):
    train_three_epochs(tones, tmp_path / "with", monkeypatch, *flags, task=task)
    monkeypatch.setattr(output_cache, "_MOST_BYTES", 0)
    train_three_epochs(tones, tmp_path / "without", monkeypatch, *flags, task=task)
    assert_same_weights(*(last_checkpoint(tmp_path / name)["model"] for name in ("with", "without")))


def test_nothing_is_kept_of_clips_that_never_repeat(tones, tmp_path, monkeypatch):
    monkeypatch.setattr(OutputCache, "get", lambda *_: pytest.fail("the cache was used"))
    train_three_epochs(tones, tmp_path, monkeypatch, *FROZEN, "--gain_db_range", -5, 5, "--max_steps", 2)


def test_it_works_with_a_sharded_model(tones, tmp_path):
    flags = [*WAVEFORM, *FROZEN, "--parallel", "fsdp", "--max_steps", 2]
    torchrun("-m", "framework", "train", "asr", *data_flags(tones, tmp_path), *flags).check()


def test_outputs_of_other_weights_or_another_precision_are_not_taken(tmp_path):
    cnn, clip = WaveformCNN([8, 8], [10, 3], [5, 2], True, "layer").requires_grad_(False), torch.randn(1, 900)
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        for _ in range(2):
            outputs = []
            for cnn.output_cache in (OutputCache(tmp_path), None):
                with torch.autocast("cpu", dtype, enabled=dtype is not torch.float32):
                    outputs.append(cnn(clip, torch.tensor([900]))[0])
            assert torch.equal(*outputs)
            cnn.convs[1].weight.neg_()


@pytest.mark.parametrize("is_lasting", [False, True])
def test_a_frozen_front_end_shares_the_mechanism_and_keeps_a_lasting_cache(small_xlsr, tmp_path, is_lasting):
    frontend, batch = FrozenFrontend(model=str(small_xlsr), layers=(1,)), (torch.randn(1, 900), torch.tensor([900]))
    expected, _ = frontend(*batch)
    if is_lasting:
        frontend.output_cache = OutputCache(tmp_path / "lasting", is_lasting=True)
    with caching_outputs(frontend, tmp_path / "run", ranks=1):
        frontend(*batch)
        frontend._compute = lambda _: pytest.fail("computed again")
        assert torch.equal(frontend(*batch)[0], expected)
    assert len(list(tmp_path.glob("*/*.safetensors"))) == is_lasting


def test_a_folder_that_cannot_be_written_costs_only_time(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert OutputCache(tmp_path / "file").get(torch.neg, torch.ones(1), b"part") == -1
    assert "no more outputs are kept" in caplog.text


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
