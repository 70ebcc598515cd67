import os
import shutil
import sys

import numpy as np
import pytest
import torch

from framework.encoders.conformer import ConformerLayer
from framework.models.asr.ctc_attention import ASRModel
from framework.models.storage import read_weights, write_weights
from framework.train import scheduler_choices
from framework.train.ranking import SortKey
from framework.train.trainer import Trainer
from helpers import (
    assert_same_weights,
    last_checkpoint,
    peak_megabytes,
    read_log,
    run,
    run_process,
    tone_speech,
    train,
    train_words,
    write_files,
    write_wav,
)

NOTHING_RANDOM = ["--specaug", "none", "--encoder_conf", "dropout_rate=0", "--optim", "sgd", "--scheduler", "none"]
NOTHING_RANDOM += ["--join_seconds", 0]


def test_a_model_learns_and_leaves_its_records(tone_model):
    assert read_log(tone_model, "valid")[-1]["wer"] == 0
    assert [record["step"] for record in read_log(tone_model, "train")] == [50, 100, 150, 200]
    assert (tone_model / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_accumulation_equals_one_large_batch(tones, tmp_path):
    flags = [*NOTHING_RANDOM, "--max_steps", 2, "--grad_clip", 0]
    train(tones, tmp_path / "whole", *flags, "--batch_size", 40).check()
    train(tones, tmp_path / "parts", *flags, "--batch_size", 17, "--accum_grad", 3).check()
    assert_same_weights(*(last_checkpoint(tmp_path / name)["model"] for name in ("whole", "parts")), tolerance=1e-4)


def test_clipping_bounds_the_step(tones, tone_model, tmp_path):
    flags = ["--init_param", tone_model, "--max_steps", 1, "--optim_conf", "lr=2", "--grad_clip", 0.001]
    train(tones, tmp_path, *NOTHING_RANDOM, *flags).check()
    before, after = read_weights(tone_model / "model/model.safetensors"), last_checkpoint(tmp_path)["model"]
    assert sum((after[name] - before[name]).square().sum() for name in before).sqrt() == pytest.approx(0.002, rel=0.01)


def test_gradient_checkpointing_changes_nothing_but_recomputes(tones, tmp_path, monkeypatch):
    calls, real = [], ConformerLayer.forward
    monkeypatch.setattr(ConformerLayer, "forward", lambda *args: calls.append(1) or real(*args))
    counts = []
    for choice in ("false", "true"):
        train(tones, tmp_path / choice, "--max_steps", 3, "--gradient_checkpointing", choice).check()
        counts.append(len(calls) - sum(counts))
    assert counts[1] == counts[0] + 3 * 2
    assert_same_weights(*(last_checkpoint(tmp_path / choice)["model"] for choice in ("false", "true")))


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_trains(tones, tmp_path, precision, device):
    train(tones, tmp_path, "--max_steps", 20, "--precision", precision, "--device", device).check()
    first, last = read_log(tmp_path, "train")
    assert last["loss"] < first["loss"]


def test_every_optional_part_trains_and_reloads(tones, tmp_path):
    parts = [
        "--encoder",
        "transformer",
        "--normalize",
        "utterance_mvn",
        "--preencoder",
        "linear",
        "--postencoder",
        "linear",
    ]
    rest = ["--decoder", "transformer", "--decoder_conf", "num_blocks=1", "--token_type", "bpe", "--nbpe", 12]
    data = shutil.copytree(tones, tmp_path / "data")
    train(data, tmp_path / "exp", *parts, *rest, "--max_steps", 2, "--optim", "adam", "--batch_seconds", 5).check()
    assert {"loss_ctc", "loss_att", "acc"} <= read_log(tmp_path / "exp", "valid")[0].keys()
    shutil.move(tmp_path / "exp/model", tmp_path / "alone")
    shutil.rmtree(tmp_path / "exp")
    shutil.rmtree(data)
    assert len(run("transcribe", "--model", tmp_path / "alone", tones / "valid").check().out.splitlines()) == 8
    assert str(tmp_path) not in (tmp_path / "alone/config.yaml").read_text()


def test_init_param_and_freezing_by_part(tones, tone_model, tmp_path):
    train(
        tones, tmp_path, "--init_param", f"{tone_model}:encoder", "--freeze_param", "encoder", "--max_steps", 2
    ).check()
    source, result = read_weights(tone_model / "model/model.safetensors"), last_checkpoint(tmp_path)["model"]
    assert all(torch.equal(source[name], result[name]) for name in source if ".encoder." in name)
    assert not torch.allclose(source["ctc.output.weight"], result["ctc.output.weight"], atol=0.01)


def test_a_part_can_have_its_own_learning_rate(tones, tone_model, tmp_path):
    flags = ["--init_param", tone_model, "--max_steps", 1, "--optim", "adam", "--optim_conf", "lr=1e-3"]
    train(tones, tmp_path, *flags, "--lr_scale", "ctc=10").check()
    before, after = read_weights(tone_model / "model/model.safetensors"), last_checkpoint(tmp_path)["model"]
    steps = [
        (after[name] - before[name]).abs().max() for name in ("ctc.output.bias", "acoustic.encoder.input_norm.bias")
    ]
    assert steps == pytest.approx([1e-2, 1e-3], rel=0.01)  # Adam's first step is its learning rate


def test_wrong_parts_and_shapes_are_named(tones, tone_model, tmp_path):
    train(tones, tmp_path, "--freeze_param", "encodr").refused("Did you mean 'encoder'")
    words = ["--token_type", "word", "--max_steps", 1, "--init_param"]
    train(tones, tmp_path, *words, tone_model).refused("another token list", "--pretrained")
    train(tones, tmp_path, "--encoder_conf", "linear_units=8", "--init_param", tone_model).refused("wrong shape")
    train(tones, tmp_path, "--best_model_criterion", "wre").refused("Did you mean 'wer'")
    assert not list(tmp_path.glob("checkpoints/*.pt"))
    train(tones, tmp_path, *words, f"{tone_model}:::ctc").check()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1, 1, 0.8536, 0.5, 0.1464]),
        ("warmuplr", [2**0.5 * min(step**-0.5, step * 2**-1.5) for step in range(1, 7)]),
        ("constant", [0.5, 1, 1, 1, 1, 1]),
    ],
)
def test_schedules(name, expected):
    schedule = scheduler_choices.get_class(name)(total_steps=6, warmup_steps=2)
    assert [schedule(step) for step in range(1, 7)] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("average_score", "published"), [(0.5, [2, 3]), (1.5, [2])])
def test_early_stopping_and_averaging_the_best(tones, tmp_path, monkeypatch, average_score, published):
    scores = iter([5, 1, 2, 3, 4, average_score])  # five validations, then the average
    monkeypatch.setattr(Trainer, "_evaluate", lambda self, _: ({"wer": (score := next(scores))}, SortKey(False, score)))
    outcome = train(tones, tmp_path, "--valid_interval", 1, "--patience", 3, "--keep_nbest_models", 2).check()
    assert "Stopping early" in outcome.err and last_checkpoint(tmp_path)["progress"]["step"] == 5
    best = [read_weights(tmp_path / f"checkpoints/best_{step:08d}.safetensors") for step in published]
    expected = sum(weights["ctc.output.weight"] for weights in best) / len(best)
    assert_same_weights(read_weights(tmp_path / "model/model.safetensors")["ctc.output.weight"], expected, 1e-7)


@pytest.mark.curves
def test_a_long_run_of_non_finite_gradients_stops(tones, tmp_path, monkeypatch):
    real = ASRModel.forward
    monkeypatch.setattr(ASRModel, "forward", lambda *a, **k: (real(*a, **k)[0] * float("nan"), {}, 1))
    train(tones, tmp_path, "--max_bad_steps", 4, "--best_model_criterion", "loss").refused(
        "not finite for 4 steps", status=1
    )


def test_only_blanks_for_long_gets_a_warning(tones, tone_model, tmp_path):
    write_weights(tmp_path / "blank.safetensors", {"ctc.output.bias": torch.tensor([30.0, 0, 0, 0, 0, 0])})
    flags = ["--init_param", tmp_path / "blank.safetensors", "--max_steps", 3, "--valid_interval", 1]
    assert (
        "since step 1, the model emits only blanks. Likely causes" in train(tones, tmp_path / "exp", *flags).check().err
    )


def test_bad_clips_affect_only_themselves(tones, tmp_path):
    data = shutil.copytree(tones, tmp_path / "data")
    folder = data / "train"
    write_wav(folder / "silent.wav", np.zeros(8000))
    write_wav(folder / "nan.wav", np.full(8000, np.nan), subtype="FLOAT")
    write_wav(folder / "short.wav", tone_speech("a")[:99])
    write_wav(folder / "wordy.wav", tone_speech("a"))
    write_wav(folder / "unlabelled.wav", tone_speech("a"))
    (folder / "cut.wav").write_bytes((folder / "wordy.wav").read_bytes()[:3000])
    (folder / "empty.wav").touch()
    names = ["silent", "nan", "short", "wordy", "cut", "empty", "absent", "unlabelled"]
    with (folder / "wav.scp").open("a") as scp, (folder / "text").open("a") as text:
        scp.writelines(f"{name} {name}.wav\n" for name in names)
        text.writelines(f"{name} aaaa\n" for name in names[:-1])  # seven frames, where "wordy" has six
    outcome = train(data, tmp_path / "exp", "--max_epoch", 2, "--batch_size", 1, "--speed_perturb", 1).check()
    assert all(outcome.err.count(f"dropped {name}:") == 1 for name in names) and "dropped 8 of 48" in outcome.err
    assert len((tmp_path / "exp/dropped_train.txt").read_text().splitlines()) == 8
    assert "not finite" not in outcome.err


def test_training_stops_when_most_transcripts_do_not_fit(tones, tmp_path):
    train(tones, tmp_path, "--speed_perturb", 12).refused(
        "most of the training data", "too long for its audio", status=1
    )


def test_digits_are_reported_unless_they_are_spelled_out(tones, tmp_path):
    data = shutil.copytree(tones, tmp_path / "data")
    (data / "train/text").write_text((tones / "train/text").read_text().replace("s0_007 ", "s0_007 2 "))
    assert "keep their digits, such as s0_007" in train(data, tmp_path / "kept", "--max_steps", 1).check().err
    assert "2" in (tmp_path / "kept/model/tokens.txt").read_text()
    spelled = train(data, tmp_path / "spelled", "--max_steps", 1, "--language", "en").check()
    assert "keep their digits" not in spelled.err
    assert "w" in (tmp_path / "spelled/model/tokens.txt").read_text()


def test_without_the_preprocessor_text_is_token_ids(tones, tone_model, tmp_path):
    data, tokens = shutil.copytree(tones, tmp_path / "data"), tone_model / "model/tokens.txt"
    ids = str.maketrans({" ": "2 ", "a": "3 ", "b": "4 ", "c": "5 "})
    for path in data.glob("*/text"):
        path.write_text("".join(line[:7] + line[7:].translate(ids) for line in path.read_text().splitlines(True)))
    train(data, tmp_path / "ids", "--use_preprocessor", "false", "--token_list", tokens, "--max_steps", 2).check()
    train(tones, tmp_path / "text", "--max_steps", 2, "--speed_perturb", 1, "--join_seconds", 0).check()
    assert_same_weights(*(last_checkpoint(tmp_path / name)["model"] for name in ("ids", "text")))


def test_tensorboard_and_offline_wandb(tones, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    words = train_words(tones, tmp_path, "--max_steps", 2, "--use_tensorboard", "none", "--use_wandb")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    run_process(sys.executable, "-m", "framework", *words, env=os.environ | offline).check()
    (event,) = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("valid/loss")
    assert (event.step, event.value) == (2, pytest.approx(read_log(tmp_path, "valid")[0]["loss"]))
    assert b"valid/wer" in next(tmp_path.glob("wandb/offline-run-*/*.wandb")).read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_validation_memory_is_flat_with_5000_tokens(tones, tmp_path):
    clip = write_wav(tmp_path / "clip.wav", tone_speech("abc" * 7))
    (tmp_path / "tokens").write_text("\n".join(["<blank>", "<space>", "a", "b", "c", *map(str, range(4995))]))
    peaks = []
    for count in (20, 300):  # keeping the larger set's log-probabilities would take 630 MB
        lines = [f"u{index} {{}}\n" for index in range(count)]
        valid = write_files(
            tmp_path / f"v{count}",
            wav_scp="".join(lines).replace("{}", str(clip)),
            text="".join(lines).replace("{}", "abc"),
        )
        flags = ["--valid_data", valid, "--token_list", tmp_path / "tokens", "--max_steps", 1]
        words = train_words(tones, tmp_path / f"exp{count}", *flags)[2:]
        peaks.append(peak_megabytes(f"from framework.tasks import ASRTask\nASRTask.main(cmd={words})"))
    assert peaks[1] < peaks[0] + 60
