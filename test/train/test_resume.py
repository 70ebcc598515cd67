import errno
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import pytest
import torch

from framework.data import loader
from framework.models.storage import read_weights
from framework.train.engine import Engine
from helpers import assert_same_weights, last_checkpoint, read_log, run, run_process, train, train_words

# Everything random is on. An epoch has seven steps.
FLAGS = [
    *("--max_steps", 10, "--batch_size", 3, "--accum_grad", 2, "--save_interval", 2, "--valid_interval", 3),
    *("--speed_perturb", 0.9, 1.1, "--encoder_conf", "layer_drop_rate=0.2", "--decoder", "transformer"),
    *("--decoder_conf", "{num_blocks: 1, linear_units: 32}", "--keep_nbest_models", 2, "--log_interval", 1),
]
KILL_AT_STEP_5 = """
import os, signal, sys
from framework.cli.main import main
from framework.train.engine import Engine
real = Engine.train_step
Engine.train_step = lambda self, batches, step, *rest: (
    os.killpg(0, signal.SIGKILL) if step == 5 else real(self, batches, step, *rest)
)
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def undisturbed(tones, tmp_path_factory):
    exp = tmp_path_factory.mktemp("undisturbed")
    train(tones, exp, *FLAGS, "--noise_scp", tones / "valid").check()
    return exp


def assert_same_run(exp, expected):
    ours, theirs = last_checkpoint(exp), last_checkpoint(expected)
    assert_same_weights(ours["model"], theirs["model"])
    assert_same_weights(ours["optimizer"]["state"], theirs["optimizer"]["state"])
    assert_same_weights(*(read_weights(folder / "model/model.safetensors") for folder in (exp, expected)))
    assert read_log(exp, "valid") == read_log(expected, "valid")
    assert [r["loss"] for r in read_log(exp, "train")] == [r["loss"] for r in read_log(expected, "train")]


@pytest.mark.parametrize("workers_after", [0, 1])
def test_ten_steps_equal_four_a_kill_and_six_more(tones, undisturbed, tmp_path, workers_after):
    flags = [*FLAGS, "--noise_scp", tones / "valid"]
    words = train_words(tones, tmp_path, *flags, "--num_workers", 2)
    killed = subprocess.run([sys.executable, "-c", KILL_AT_STEP_5, *words], start_new_session=True, timeout=300)
    assert killed.returncode == -signal.SIGKILL
    assert "Resuming after step 4" in train(tones, tmp_path, *flags, "--num_workers", workers_after).check().err
    assert_same_run(tmp_path, undisturbed)


def test_a_finished_run_says_how_to_train_further(tones, undisturbed, tmp_path):
    exp = shutil.copytree(undisturbed, tmp_path / "exp")
    err = train(tones, exp, *FLAGS, "--noise_scp", tones / "valid").check().err
    assert "has had all its steps" in err and "parameters for" not in err
    assert_same_run(exp, undisturbed)


@pytest.mark.parametrize("damage", [lambda data: data[:9000], lambda data: data[:90000] + b"rot" + data[90003:]])
def test_a_damaged_checkpoint_falls_back_and_rereads_no_skipped_audio(
    tones, undisturbed, tmp_path, monkeypatch, damage
):
    exp = shutil.copytree(undisturbed, tmp_path / "exp")
    newest = exp / "checkpoints/step_00000010.pt"
    newest.write_bytes(damage(newest.read_bytes()))
    read, real = [], loader.load_audio
    monkeypatch.setattr(loader, "load_audio", lambda audio, *rest: read.append(audio.location) or real(audio, *rest))
    outcome = train(tones, exp, *FLAGS, "--noise_scp", tones / "valid").check()
    assert "step_00000010.pt is damaged" in outcome.err and "Resuming after step 9" in outcome.err
    assert 0 < sum("/train/" in path for path in read) <= 6
    assert_same_run(exp, undisturbed)


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (zipfile, "_EndRecData", OSError(errno.ESTALE, "Stale file handle")),  # which zipfile calls a bad archive
        (zipfile.ZipFile, "testzip", MemoryError()),
        (torch, "load", OSError(errno.EIO, "Input/output error")),
        (torch, "load", RuntimeError("file read failed")),
    ],
)
def test_a_passing_error_does_not_roll_the_run_back(tones, undisturbed, tmp_path, monkeypatch, owner, name, error):
    exp, flags = shutil.copytree(undisturbed, tmp_path / "exp"), [*FLAGS, "--noise_scp", tones / "valid"]

    def fail_once(*_, **__):
        monkeypatch.undo()
        raise error

    monkeypatch.setattr(owner, name, fail_once)
    outcome = train(tones, exp, *flags).refused("cannot resume", "step_00000010.pt", str(error), status=1)
    assert "damaged" not in outcome.err
    assert_same_run(exp, undisturbed)


def test_pruning_keeps_two_checkpoints_and_their_best_weights(undisturbed):
    names = {path.name for path in (undisturbed / "checkpoints").iterdir()}
    assert {name for name in names if name.startswith("step")} == {"step_00000009.pt", "step_00000010.pt"}
    assert {f"best_{step:08d}.safetensors" for _, step in last_checkpoint(undisturbed)["progress"]["best"]} <= names
    assert sum(name.startswith("best") for name in names) <= 3


def test_another_config_or_other_data_overwrites_nothing(tones, undisturbed, tmp_path):
    exp = shutil.copytree(undisturbed, tmp_path / "exp")
    flags = [*FLAGS, "--noise_scp", tones / "valid"]
    before = {path: path.read_bytes() for path in exp.rglob("*") if path.is_file() and "cache" not in path.parts}
    train(tones, exp, *flags, "--optim_conf", "lr=0.5").refused("optim_conf.lr was 0.003 and is 0.5")
    moved = shutil.copytree(tones, tmp_path / "data")
    (moved / "train/text").write_text((tones / "train/text").read_text().replace(" a", " b"))
    train(moved, exp, *flags).refused("--train_data has changed")
    assert all(path.read_bytes() == content for path, content in before.items())
    shutil.rmtree(exp / "checkpoints")
    train(tones, exp, *flags).refused("no checkpoint to resume from")


def test_a_users_own_config_in_the_output_dir_is_not_overwritten(tones, tmp_path):
    (tmp_path / "config.yaml").write_text("seed: 1  # mine\n")
    train(tones, tmp_path, "--config", tmp_path / "config.yaml").refused("would overwrite")


def test_a_copied_config_that_would_misdescribe_a_new_run_is_refused(tones, undisturbed, tmp_path):
    shutil.copy(undisturbed / "config.yaml", tmp_path)
    train(tones, tmp_path, "--max_steps", 1).refused("config.yaml exists")


def test_an_edited_config_stays_and_an_edited_model_is_not_replaced(tones, undisturbed, tmp_path):
    exp = shutil.copytree(undisturbed, tmp_path / "exp")
    edited = (exp / "config.yaml").read_text().replace("max_steps: 10", "max_steps: 11  # one more")
    (exp / "config.yaml").write_text(edited)
    words = ["train", "asr", "--config", exp / "config.yaml", "--output_dir", exp]
    run(*words).check()
    assert (exp / "config.yaml").read_text() == edited and last_checkpoint(exp)["progress"]["step"] == 11
    (exp / "model/tokens.txt").write_text("mine")
    run(*words).refused("tokens.txt has been changed")


@pytest.mark.parametrize("deleted", [["checkpoints/best_*"], ["checkpoints/best_*", "model/*"]], ids=str)
def test_a_run_goes_on_without_its_best_weights(tones, undisturbed, tmp_path, deleted):
    exp = shutil.copytree(undisturbed, tmp_path / "exp")
    for path in (path for pattern in deleted for path in list(exp.glob(pattern))):
        path.unlink()
    assert "no longer counted" in train(tones, exp, *FLAGS, "--noise_scp", tones / "valid").check().err
    published = read_weights(undisturbed / "model/model.safetensors")
    expected = last_checkpoint(exp)["model"] if "model/*" in deleted else published
    assert_same_weights(read_weights(exp / "model/model.safetensors"), expected)


def test_ctrl_c_saves_first(tones, undisturbed, tmp_path, monkeypatch):
    real, flags = Engine.train_step, [*FLAGS, "--noise_scp", tones / "valid"]

    def interrupt_step_5(self, batches, step, *rest):
        if step == 5:
            signal.raise_signal(signal.SIGINT)
        return real(self, batches, step, *rest)

    monkeypatch.setattr(Engine, "train_step", interrupt_step_5)
    train(tones, tmp_path, *flags).refused("saved step 5", status=130)
    train(tones, tmp_path, *flags).check()
    assert_same_run(tmp_path, undisturbed)


def test_sigterm_to_every_process_saves_first(tones, tmp_path):
    words = train_words(tones, tmp_path, *FLAGS, "--num_workers", 2)
    script = KILL_AT_STEP_5.replace("os.killpg(0, signal.SIGKILL) if step == 5 else", "step == 5 and terminate() or")
    script = "terminate = lambda: os.system('kill -TERM 0') and None\n" + script
    run_process(sys.executable, "-c", script, *words, start_new_session=True).refused("saved step 5", status=130)


def test_two_runs_cannot_share_a_folder(tones, tmp_path):
    words = train_words(tones, tmp_path, "--max_steps", 100_000)
    with subprocess.Popen([sys.executable, "-m", "framework", *words]) as first:
        try:
            while not (tmp_path / "config.yaml").exists() and first.poll() is None:
                time.sleep(0.1)
            train(tones, tmp_path, "--max_steps", 100_000).refused("another run is training")
        finally:
            first.kill()
