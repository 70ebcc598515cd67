"""``--lora_rank``: adapters in training, and none in the final model."""

import shutil

import pytest
import torch

from framework import load
from framework.models.lora import add_adapters, merge_adapters
from framework.models.storage import read_model_folder, read_weights
from framework.tasks import ASRTask, SSLTask
from helpers import RATE, assert_same_weights, data_flags, on_ranks, run, tone_speech, write_whisper


@pytest.fixture
def train(tones, small_xlsr, monkeypatch):
    monkeypatch.setattr("framework.train.reporting.Reporter.draw", lambda self: None)
    settings = dict(train_data=tones / "train", valid_data=tones / "valid", device="cpu", use_tensorboard=False)
    settings |= dict(pretrained=small_xlsr, lora_rank=2, batch_size=4, max_steps=4, valid_interval=2, scheduler=None)
    return lambda exp, task=ASRTask, **more: read_model_folder(task.train(output_dir=exp, **settings | more)).weights


def starting_weights(task, *words):
    args = task.parse_args(words)
    args.token_list = ["<blank>", "a"]
    task.initialize_model(args, model := task.build_model(args))
    return model.state_dict()


def assert_only_dense_layers_moved(before, after, prefix, rank=2):
    moved = [name for name in before if name.startswith(prefix) and not torch.equal(before[name], after[name])]
    assert any("query_key_value" in name for name in moved) and any("contract" in name for name in moved)
    for name in moved:
        assert torch.linalg.matrix_rank(after[name] - before[name], atol=1e-5) == rank, name


def test_merged_weights_give_what_the_adapters_did(small_xlsr):
    args = ASRTask.parse_args(["--pretrained", small_xlsr])
    args.token_list = ["<blank>", "a"]
    adapted, plain = (ASRTask.build_model(args).eval() for _ in range(2))
    clip = torch.from_numpy(tone_speech("abc"))[None], torch.tensor([9600])
    before = adapted.logits(*clip)[0]
    add_adapters(adapted, adapted.state_dict(), rank=3)
    assert torch.equal(adapted.logits(*clip)[0], before)
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(std=0.05)
    plain.load_state_dict(merge_adapters(adapted.state_dict()))
    torch.testing.assert_close(plain.logits(*clip), adapted.logits(*clip), rtol=0, atol=1e-5)


def test_checkpoints_hold_what_is_trained_and_the_run_resumes_exactly(train, small_xlsr, tmp_path):
    whole = train(tmp_path / "whole")
    before = starting_weights(ASRTask, "--pretrained", small_xlsr)
    assert whole.keys() == before.keys() and "lora_rank" not in read_model_folder(tmp_path / "whole").config
    assert_only_dense_layers_moved(before, whole, "acoustic.")
    best = read_weights(tmp_path / "whole/checkpoints/best_00000004.safetensors")
    assert {name for name in best if "lora_" not in name and ":" not in name} == {
        "ctc.output.weight",
        "ctc.output.bias",
    }
    train(tmp_path / "exp", max_steps=2)
    assert_same_weights(train(tmp_path / "exp"), whole)


def test_lost_best_weights_come_back_from_the_merged_model(train, tmp_path):
    expected = train(tmp_path, keep_nbest_models=1)
    for path in tmp_path.glob("checkpoints/*.safetensors"):
        path.unlink()
    assert_same_weights(train(tmp_path, keep_nbest_models=1), expected)


def test_pretraining_adapts_too_and_a_teacher_follows(train, small_xlsr, tmp_path):
    after = train(tmp_path, SSLTask, model="data2vec", model_conf={"ema_decay": 0, "ema_end_decay": 0})
    assert_only_dense_layers_moved(starting_weights(SSLTask, "--pretrained", small_xlsr), after, "acoustic.")
    best, name = read_weights(tmp_path / "checkpoints/best_00000004.safetensors"), "layers.0.attention.output.weight"
    torch.testing.assert_close(best[f"teacher.{name}"], after[f"acoustic.encoder.{name}"])


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_whisper_on_two_ranks_matches_one_and_stands_alone(train, tmp_path, parallel):
    write_whisper(source := tmp_path / "whisper")
    settings = dict(pretrained=source, language="fa", precision="fp32", max_steps=2, specaug=None, join_seconds=0)
    settings |= dict(model_conf={"padded_share": 0}, optim="sgd", optim_conf={"lr": 0.01})
    one = train(tmp_path / "one", **settings)
    on_ranks(2, lambda: train(tmp_path / "two", parallel=parallel, **settings))
    assert_same_weights(read_model_folder(tmp_path / "two").weights, one, tolerance=1e-4)
    before = load(source).model.state_dict()
    assert_only_dense_layers_moved(before, one, "decoder.layers.")
    assert torch.equal(one["decoder.embedding.weight"], before["decoder.embedding.weight"])
    shutil.rmtree(source)
    assert load(tmp_path / "two").encode((tone_speech("ab"), RATE)).shape[1] == 24


def test_the_rate_suits_adapters_and_they_need_a_pretrained_model(small_xlsr, tones, tmp_path):
    def rate(*flags):
        return ASRTask.parse_args(["--pretrained", small_xlsr, *flags]).optim_conf["lr"]

    assert (rate(), rate("--lora_rank", 8), rate("--lora_rank", 8, "--optim_conf", "lr=0.5")) == (1e-4, 1e-3, 0.5)
    run("train", "asr", *data_flags(tones, tmp_path), "--lora_rank", 8).refused("--pretrained")
