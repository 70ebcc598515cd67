"""An ESPnet config takes as many steps as it does there. ESPnet's samplers are the oracle."""

import itertools

import pytest
import soundfile
import yaml
from espnet2.samplers.build_batch_sampler import build_batch_sampler

from framework.config.stored import RUN_CONFIG_HEADER
from framework.tasks import ASRTask
from framework.tasks.training import open_run
from helpers import assert_same_weights, data_flags, last_checkpoint, run

SPEEDS = (0.9, 1.0, 1.1)
MODEL = dict(encoder="transformer", encoder_conf=dict(output_size=8, linear_units=8, num_blocks=1), token_type="char")
MODEL |= dict(model_conf=dict(ctc_weight=1.0), frontend_conf=dict(n_mels=20), use_tensorboard=False, max_epoch=2)
TOKENS = ["<blank>", "<unk>", "<space>", "a", "b", "c", *map(chr, range(0x4E00, 0x4E00 + 3000))]


def flags_for(tones, folder, **config):
    (folder / "tokens.txt").write_text("\n".join(TOKENS) + "\n", "utf-8")
    (folder / "theirs.yaml").write_text(yaml.dump(MODEL | config))
    flags = ["--config_dialect", "espnet", "--config", folder / "theirs.yaml", "--token_list", folder / "tokens.txt"]
    return [*flags, *data_flags(tones, folder / "exp"), "--device", "cpu", "--speed_perturb", *SPEEDS]


def shapes_at_each_speed(data):
    """Each copy's id, samples and tokens, as asr.sh would find them."""
    for line, speed in itertools.product((data / "text").read_text().splitlines(), SPEEDS):
        uid, text = line.split(maxsplit=1)
        yield f"sp{speed}-{uid}", round(soundfile.info(data / f"{uid}.wav").frames / speed), len(text)


@pytest.mark.parametrize(
    "config",
    [
        dict(batch_type="numel", batch_bins=150_000),
        dict(batch_type="numel", batch_bins=150_000, accum_grad=7),
        dict(batch_type="length", batch_bins=150_000),
        dict(batch_type="folded", batch_size=12, fold_length=[16000, 150]),
        dict(batch_type="folded", batch_size=12, fold_length=[80000, 4]),
        dict(batch_type="sorted", batch_size=25),
        dict(batch_type="unsorted", batch_size=7, accum_grad=2),
    ],
    ids=lambda config: "-".join(map(str, config.values())),
)
def test_an_epoch_has_espnets_steps_and_every_clip_at_each_speed(tones, tmp_path, config):
    shapes = list(shapes_at_each_speed(tones / "train"))
    (tmp_path / "speech").write_text("".join(f"{uid} {samples}\n" for uid, samples, _ in shapes))
    (tmp_path / "text").write_text("".join(f"{uid} {tokens},{len(TOKENS)}\n" for uid, _, tokens in shapes))
    theirs = build_batch_sampler(
        config["batch_type"],
        config.get("batch_size", 20),
        config.get("batch_bins", 1),
        [str(tmp_path / "speech"), str(tmp_path / "text")],
        fold_lengths=config.get("fold_length", ()),
    )
    accumulation = config.get("accum_grad", 1)
    steps = len(theirs) // accumulation  # their trainer steps at each multiple of accum_grad

    with open_run(ASRTask, ASRTask.parse_args(flags_for(tones, tmp_path, **config))) as trainer:
        assert trainer.total_steps == 2 * steps
        second_epoch = itertools.islice(trainer.train.steps(steps, accumulation), steps)
        batches = [batch.inputs for step in second_epoch for batch in step]
        assert sum(len(batch.ids) for batch in trainer.valid.in_order()) == 8
    assert sorted(len(batch["speech"]) for batch in batches) == sorted(map(len, theirs))
    lengths = sorted(length for batch in batches for length in batch["speech_lengths"].tolist())
    assert lengths == pytest.approx(sorted(samples for _, samples, _ in shapes), abs=1)


def test_a_run_resumes_exactly_within_an_epoch_of_copies(tones, tmp_path):
    for name, stops in (("whole", [3]), ("parts", [1, 3])):
        (tmp_path / name).mkdir()
        flags = flags_for(tones, tmp_path / name, batch_type="sorted", batch_size=24, accum_grad=2)
        for stop in stops:
            run("train", "asr", *flags, "--max_steps", stop).check()
    assert_same_weights(*(last_checkpoint(tmp_path / name / "exp")["model"] for name in ("whole", "parts")))


def test_a_run_of_version_0_2_keeps_its_batches(tones, tmp_path):
    flags = flags_for(tones, tmp_path, batch_type="numel", batch_bins=480_000)
    config = yaml.safe_load(run("train", "asr", *flags, "--print_config").check().out)
    later_keys = ("batch_type", "batch_bins", "fold_length", "speed_perturb_factors")
    earlier = {key: value for key, value in config.items() if key not in later_keys}
    earlier |= dict(batch_seconds=30.0, speed_perturb=list(SPEEDS))
    (tmp_path / "earlier.yaml").write_text(yaml.dump(earlier))
    earlier_run = ["train", "asr", "--config", tmp_path / "earlier.yaml", "--max_steps"]
    run(*earlier_run, 3, "--output_dir", tmp_path / "whole").check()
    run(*earlier_run, 1).check()
    (tmp_path / "exp/config.yaml").write_text(RUN_CONFIG_HEADER + yaml.dump(earlier))

    for stop in (2, 3):
        assert "keeps the batches that it began with" in run("train", "asr", *flags, "--max_steps", stop).check().err
    assert_same_weights(*(last_checkpoint(tmp_path / name)["model"] for name in ("whole", "exp")))
    run(*earlier_run, 4, "--speed_perturb_factors", 0.9, 1).refused("speed_perturb_factors was []")


def test_batch_seconds_takes_the_samplers_place(tones, tmp_path):
    flags = [*flags_for(tones, tmp_path, batch_type="numel", batch_bins=1), "--batch_seconds", 1000]
    with open_run(ASRTask, ASRTask.parse_args(flags)) as trainer:
        assert trainer.total_steps == 2


def test_epochs_of_a_fixed_length_become_steps(tones, tmp_path):
    args = ASRTask.parse_args(flags_for(tones, tmp_path, num_iters_per_epoch=1000, accum_grad=4))
    assert (args.max_epoch, args.max_steps, args.valid_interval) == (None, 500, 250)
