import pickle
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from framework.models.storage import read_weights
from helpers import (
    assert_same_weights,
    data_flags,
    last_checkpoint,
    read_log,
    run,
    run_process,
    torchrun,
    train,
    train_words,
    write_tone_data,
    write_wav,
)

# SGD, because Adam would hide a wrongly scaled gradient.
NOTHING_RANDOM = ["--specaug", "none", "--encoder_conf", "dropout_rate=0", "--optim", "sgd", "--grad_clip", 0]
NOTHING_RANDOM += ["--join_seconds", 0]


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Five training batches, the last of one clip, and one validation clip. So a rank sometimes has nothing."""
    root = tmp_path_factory.mktemp("uneven")
    write_tone_data(root / "train", 13, seed=0)
    write_tone_data(root / "valid", 1, seed=1)
    return root


@pytest.fixture(scope="module")
def one_rank(uneven, tmp_path_factory):
    exp = tmp_path_factory.mktemp("one_rank")
    flags = [*NOTHING_RANDOM, "--batch_size", 3, "--max_epoch", 2, "--accum_grad", 2, "--speed_perturb", 0.9, 1.1]
    train(uneven, exp, *flags).check()
    return exp, flags


def assert_like_one_rank(exp, expected):
    assert_same_weights(last_checkpoint(exp)["model"], last_checkpoint(expected)["model"], tolerance=1e-4)
    for ours, theirs in zip(read_log(exp, "valid"), read_log(expected, "valid"), strict=True):
        assert (ours["wer"], ours["cer"]) == (theirs["wer"], theirs["cer"])
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-3)


def test_two_ranks_match_one_process_on_the_same_global_batch(uneven, one_rank, tmp_path):
    outcome = torchrun("-m", "framework", *train_words(uneven, tmp_path, *one_rank[1])).check()
    assert "on 2 x cpu" in outcome.err and "Warning" not in outcome.err
    assert_like_one_rank(tmp_path, one_rank[0])


def test_fsdp_matches_too_and_resumes_on_another_number_of_ranks(uneven, one_rank, tmp_path):
    """Two ranks until the middle of the second epoch, and then one process."""
    flags = [*one_rank[1], "--parallel", "fsdp", "--scheduler", "none", "--optim_conf", "momentum=0.9"]
    flags += ["--freeze_param", "encoder", "--unfreeze_step", 1, "--gradient_checkpointing"]
    train(uneven, tmp_path / "plain", *flags, "--parallel", "ddp").check()
    words = train_words(uneven, tmp_path / "exp", *flags, "--max_steps", 4)
    torchrun("-m", "framework", *words).check()
    assert len(list(tmp_path.glob("exp/checkpoints/step_00000004.dcp/*.distcp"))) == 2
    assert "Resuming after step 4" in train(uneven, tmp_path / "exp", *flags).check().err
    ours, plain = (
        read_weights(tmp_path / f"{name}/checkpoints/best_00000006.safetensors") for name in ("exp", "plain")
    )
    assert_same_weights(ours, plain, tolerance=1e-4)
    assert len(run("transcribe", "--model", tmp_path / "exp", uneven / "valid").check().out.splitlines()) == 1


def test_fsdp_trains_a_recurrent_layer_whose_weights_cudnn_would_move(uneven, tmp_path, monkeypatch):
    @torch.no_grad()
    def flatten_as_cudnn_does(self):
        for weight in self._flat_weights:
            weight.set_(weight.clone())

    monkeypatch.setattr(torch.nn.RNNBase, "flatten_parameters", flatten_as_cudnn_does)
    words = ["train", "asr", "--encoder", "rnn", "--encoder_conf", "{hidden_size: 8, output_size: 8, num_blocks: 2}"]
    words += [*NOTHING_RANDOM, "--max_steps", 3, "--batch_size", 2, "--device", "cpu", "--use_tensorboard", "false"]
    run(*words, *data_flags(uneven, tmp_path / "plain")).check()
    for name, value in dict(
        TORCHELASTIC_RUN_ID=0, RANK=0, WORLD_SIZE=1, MASTER_ADDR="127.0.0.1", MASTER_PORT=0
    ).items():
        monkeypatch.setenv(name, str(value))
    run(*words, *data_flags(uneven, tmp_path / "exp"), "--parallel", "fsdp").check()
    assert_same_weights(*(read_weights(tmp_path / name / "model/model.safetensors") for name in ("exp", "plain")), 1e-5)


def test_validation_data_with_no_usable_clip_is_refused_at_the_start(uneven, tmp_path):
    data = shutil.copytree(uneven, tmp_path / "data")
    write_wav(data / "valid/s1_000.wav", [0.0] * 16000)
    outcome = train(data, tmp_path / "exp").refused("s1_000", "silent", status=1)
    assert "step" not in outcome.err


def test_a_sharded_checkpoint_is_never_unpickled_freely(uneven, tmp_path):
    flags = ["--parallel", "fsdp", "--max_steps", 2, "--save_interval", 1]
    train(uneven, tmp_path, *flags).check()

    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "checkpoints/step_00000002.dcp/.metadata").write_bytes(pickle.dumps(Trap()))
    err = train(uneven, tmp_path, *flags).check().err
    assert "is not allowed" in err and "Resuming after step 1" in err and not (tmp_path / "sprung").exists()


def test_a_script_on_two_nodes_matches_too(uneven, one_rank, tmp_path):
    (tmp_path / "script.py").write_text("from framework.tasks import ASRTask\nASRTask.main()\n")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def node(rank):
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nnodes", 2, "--node_rank", rank]
        words = train_words(uneven, tmp_path / "exp", *one_rank[1])[2:]
        return run_process(
            *launcher, "--master_addr", "127.0.0.1", "--master_port", port, tmp_path / "script.py", *words
        )

    with ThreadPoolExecutor(2) as pool:
        for outcome in pool.map(node, (0, 1)):
            outcome.check()
    assert_like_one_rank(tmp_path / "exp", one_rank[0])


SPY = """
import os, torch
from framework.tasks import ASRTask
from framework.train.engine import Engine
real, history = Engine.train_step, []

def spy(self, batches, step, *rest):
    if step == 5 and self.world.rank == 1:
        batches[0].inputs["speech"][0, 0] = float("nan")
    result = real(self, batches, step, *rest)
    moments = [value.sum() for state in self.optimizer.state.values() for value in state.values()]
    history.append((step, {k: v.clone() for k, v in self.model.state_dict().items()}, moments))
    torch.save(history, f"{self.options.output_dir}/rank{self.world.rank}.pt")
    return result

Engine.train_step = spy
ASRTask.main()
"""


def test_layer_drop_checkpointing_accumulation_unfreezing_nan_and_resume_together(tones, tmp_path):
    (tmp_path / "spy.py").write_text(SPY)
    flags = [
        *("--max_steps", 7, "--accum_grad", 2, "--gradient_checkpointing", "--encoder_conf", "layer_drop_rate=0.5"),
        *("--freeze_param", "encoder", "--unfreeze_step", 3, "--save_interval", 2),
    ]
    outcome = torchrun(tmp_path / "spy.py", *train_words(tones, tmp_path / "exp", *flags)[2:]).check()
    first, second = (torch.load(tmp_path / f"exp/rank{rank}.pt") for rank in (0, 1))
    assert_same_weights(first, second)
    encoder = {step: weights["acoustic.encoder.input_norm.bias"] for step, weights, _ in first}
    assert not encoder[3].any() and encoder[4].any()
    assert "step 5 was skipped" in outcome.err
    assert_same_weights(first[4][1:], first[3][1:])
    assert not torch.equal(encoder[6], encoder[5])

    again = shutil.copytree(tmp_path / "exp", tmp_path / "again")
    (again / "checkpoints/step_00000007.pt").unlink()
    torchrun(tmp_path / "spy.py", *train_words(tones, again, *flags)[2:]).check()
    assert_same_weights(last_checkpoint(again)["model"], first[-1][1])
