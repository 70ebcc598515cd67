import shutil

import pytest
import torch
from torch import nn

from framework import UserError
from framework.data import CommonCollateFn
from framework.models import AbsModel
from framework.models.storage import read_weights, write_weights
from framework.tasks import AbsTask
from framework.train.engine import Engine
from helpers import assert_same_weights, last_checkpoint, on_ranks

WIDTH = 200
MATRIX_BYTES = 4 * WIDTH * WIDTH


class Distilled(AbsModel):
    """Four large matrices that no optimiser changes, each for another reason, and a small head."""

    def __init__(self):
        super().__init__()
        self.base = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH))  # frozen by the flag
        self.teacher = nn.Linear(WIDTH, WIDTH).requires_grad_(False)
        self.without_gradient = nn.Linear(WIDTH, WIDTH)
        self.follower = nn.Linear(WIDTH, WIDTH).requires_grad_(False)  # changed by after_step, from step 3
        self.head = nn.Linear(WIDTH, 1)

    def after_step(self, step, total_steps):
        if step >= 3:
            self.follower.weight.data.lerp_(self.teacher.weight, 0.1)

    def forward(self, speech, speech_lengths):
        frames = speech[:, : 10 * WIDTH].reshape(-1, WIDTH)
        with torch.no_grad():
            target = self.follower(self.without_gradient(self.teacher(frames))).mean(dim=1, keepdim=True)
        return nn.functional.mse_loss(self.head(self.base(frames)), target), {}, len(speech)


class Task(AbsTask):
    reads_text = False
    add_task_arguments = classmethod(lambda cls, parser: None)
    build_preprocess_fn = classmethod(lambda cls, args, train: None)
    build_collate_fn = classmethod(lambda cls, args, train: CommonCollateFn())
    build_model = classmethod(lambda cls, args: Distilled())


@pytest.fixture
def train(tones, monkeypatch):
    monkeypatch.setattr("framework.train.reporting.Reporter.draw", lambda self: None)
    settings = dict(train_data=tones / "train", valid_data=tones / "valid", device="cpu", use_tensorboard=False)
    settings |= dict(batch_size=4, valid_interval=1, scheduler=None, optim="adamw", freeze_param="base", max_steps=6)
    return lambda exp, **more: read_weights(Task.train(output_dir=exp, **settings | more) / "model.safetensors")


def sizes(exp, pattern):
    """In whole matrices."""
    files = sorted(exp.glob(f"checkpoints/{pattern}"))
    return [sum(file.stat().st_size for file in [path, *path.glob("*.distcp")]) // MATRIX_BYTES for path in files]


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
@pytest.mark.parametrize("unfreeze_step", [None, 4])
def test_they_are_stored_once_and_the_result_is_the_same(train, tmp_path, monkeypatch, parallel, unfreeze_step):
    flags = dict(parallel=parallel, unfreeze_step=unfreeze_step, keep_nbest_models=6)
    exp = tmp_path / "exp"
    train(exp, **flags, max_steps=2)
    written = (exp / "checkpoints/frozen.safetensors").stat().st_mtime_ns
    assert sizes(exp, "frozen*") == [4] and sizes(exp, "step_*") == sizes(exp, "best_*") == [0, 0]
    resumed = train(exp, **flags)
    assert (exp / "checkpoints/frozen.safetensors").stat().st_mtime_ns == written
    assert sizes(exp, "best_*") == ([0, 0, 1, 1, 2, 2] if unfreeze_step else [0, 0, 1, 1, 1, 1])

    monkeypatch.setattr("framework.train.frozen._SMALLEST_SHARE", 2)  # so that every file holds everything
    expected = train(tmp_path / "whole", **flags)
    assert sizes(tmp_path / "whole", "best_*") == [4] * 6 and not sizes(tmp_path / "whole", "frozen*")
    assert_same_weights(resumed, expected)
    assert resumed["base.1.num_batches_tracked"] > 0


@pytest.mark.parametrize(("parallel", "ranks"), [("ddp", 3), ("fsdp", 2)])
def test_several_ranks_store_them_once_and_resume_bit_for_bit(train, tmp_path, parallel, ranks):
    """With three ranks, the order of DDP's sum shows in the rounding."""
    flags = dict(parallel=parallel, unfreeze_step=1 if parallel == "ddp" else 3, max_steps=5, keep_nbest_models=5)

    def work():
        train(tmp_path / "whole", **flags)
        train(tmp_path / "exp", **flags | dict(max_steps=2))

    on_ranks(ranks, work)
    on_ranks(ranks, lambda: train(tmp_path / "exp", **flags))
    assert sizes(tmp_path / "exp", "frozen*") == [4] and sizes(tmp_path / "exp", "best_*")[0] == 0
    assert sizes(tmp_path / "exp", "step_*") == [4, 4]  # the follower, and the base with AdamW's two moments
    resumed, expected = (read_weights(tmp_path / name / "model/model.safetensors") for name in ("exp", "whole"))
    assert_same_weights(resumed, expected)
    start = train(tmp_path / "start", max_steps=1)
    assert torch.equal(resumed["without_gradient.weight"], start["without_gradient.weight"])  # no weight decay


def test_an_average_spans_weights_from_before_and_after_a_change(train, tmp_path, monkeypatch):
    history, real = [], Engine.train_step

    def remember(self, *rest):
        history.append(self.model.follower.weight.clone())  # as the step before has left it
        return real(self, *rest)

    monkeypatch.setattr(Engine, "train_step", remember)
    keys = iter(range(0, -100, -1))  # each validation is better than the last, and so is the average
    monkeypatch.setattr("framework.train.ranking._finite_or_worst", lambda value: next(keys))
    averaged = train(tmp_path, max_steps=4)["follower.weight"]
    history = [*history[1:], last_checkpoint(tmp_path)["model"]["follower.weight"]]
    assert_same_weights(averaged, torch.stack(history).mean(dim=0), 1e-7)
    assert not torch.equal(history[0], history[-1])


def test_a_run_that_stored_everything_stops_doing_so(train, tmp_path, monkeypatch):
    with monkeypatch.context() as earlier_version:
        earlier_version.setattr("framework.train.frozen._SMALLEST_SHARE", 2)
        earlier_version.setattr("framework.train.checkpoints.FORMAT_VERSION", 1)
        train(tmp_path / "exp", max_steps=3)
    assert_same_weights(train(tmp_path / "exp"), train(tmp_path / "new"))
    assert sizes(tmp_path / "exp", "step_*") == [1, 1]


@pytest.mark.parametrize("file", ["step_00000002.pt", "best_00000002.safetensors"])
def test_init_param_takes_the_whole_model_from_a_checkpoint(train, tmp_path, file):
    train(tmp_path / "first", max_steps=2, seed=1)
    expected, path = last_checkpoint(tmp_path / "first")["model"], tmp_path / "first/checkpoints" / file
    started = train(tmp_path / "second", init_param=path, max_steps=1, optim_conf=dict(lr=0))
    assert all(torch.equal(started[name], expected[name]) for name in expected if name.endswith(("weight", "bias")))
    with pytest.raises(UserError, match="needs the run's frozen weights"):
        train(tmp_path / "third", init_param=shutil.copy(path, tmp_path))


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:9000]),
    "rotten": lambda path: path.write_bytes(path.read_bytes()[:90000] + b"rot" + path.read_bytes()[90003:]),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("has_model_folder", [True, False])
def test_damaged_frozen_weights_are_rebuilt(train, tmp_path, caplog, damage, has_model_folder):
    train(tmp_path / "exp", max_steps=4)
    DAMAGE[damage](tmp_path / "exp/checkpoints/frozen.safetensors")
    if not has_model_folder:
        shutil.rmtree(tmp_path / "exp/model")
    assert_same_weights(train(tmp_path / "exp"), train(tmp_path / "whole"))
    assert "have been put back" in caplog.text and "falling back" not in caplog.text


def test_frozen_weights_that_cannot_be_rebuilt_stop_the_run_and_cost_no_checkpoint(train, tmp_path):
    start, exp = tmp_path / "start.safetensors", tmp_path / "exp"
    write_weights(start, {"teacher.weight": torch.eye(WIDTH)})
    train(exp, init_param=start, max_steps=2)
    for path in (exp / "checkpoints/frozen.safetensors", exp / "model/model.safetensors"):
        path.unlink()
    start.rename(tmp_path / "away")
    with pytest.raises(UserError, match="frozen.safetensors is missing or damaged"):
        train(exp, init_param=start)
    (tmp_path / "away").rename(start)
    assert torch.equal(train(exp, init_param=start)["teacher.weight"], torch.eye(WIDTH))


def test_frozen_weights_that_are_deleted_during_the_run_are_written_again(train, tmp_path, monkeypatch):
    expected, real = train(tmp_path / "whole", max_steps=2), Engine.train_step

    def delete(*args):
        (tmp_path / "exp/checkpoints/frozen.safetensors").unlink(missing_ok=True)
        return real(*args)

    monkeypatch.setattr(Engine, "train_step", delete)
    assert_same_weights(train(tmp_path / "exp", max_steps=2), expected)
