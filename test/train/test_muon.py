import pytest
import torch

from framework.models.storage import read_weights
from framework.train.muon import Muon, orthogonalize
from helpers import assert_same_weights, last_checkpoint, torchrun, train, train_words, write_tone_data


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(40, 96), (96, 40), (48, 48)])
def test_singular_vectors_stay_and_singular_values_come_near_one(shape, dtype):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, *shape), full_matrices=False)
    values = torch.logspace(0, -1.5, min(shape)) * torch.tensor([1e-9, 1, 1e6])[:, None]
    result = orthogonalize(left * values[:, None] @ right, dtype).float()
    in_own_basis = left.mT @ result @ right.mT
    diagonal = in_own_basis.diagonal(dim1=1, dim2=2)
    assert diagonal.min() > 0.65 and diagonal.max() < 1.35
    assert (in_own_basis - diagonal.diag_embed()).abs().max() < (1e-3 if dtype is torch.float32 else 0.2)
    assert not orthogonalize(torch.zeros(1, *shape), dtype).any()


def take_steps(optimizer_class, shapes, **settings):
    torch.manual_seed(0)
    parameters = [torch.nn.Parameter(torch.randn(shape)) for shape in shapes]
    start, optimizer = [parameter.detach().clone() for parameter in parameters], optimizer_class(parameters, **settings)
    for _ in range(4):
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        optimizer.step()
    return [parameter.detach() - first for parameter, first in zip(parameters, start, strict=True)]


def test_thin_parameters_get_adamw():
    shapes, settings = [(50,), (6, 50), (50, 1, 15)], dict(lr=0.01, betas=(0.8, 0.9), weight_decay=0.1)
    assert_same_weights(take_steps(Muon, shapes, **settings), take_steps(torch.optim.AdamW, shapes, **settings), 1e-6)


def test_matrices_move_as_under_pytorchs_muon():
    shapes, settings = [(64, 160), (64, 160), (160, 64)], dict(lr=0.01, momentum=0.9, weight_decay=0.1)
    expected = take_steps(torch.optim.Muon, shapes, **settings, adjust_lr_fn="match_rms_adamw")
    for ours, theirs in zip(take_steps(Muon, shapes, **settings), expected, strict=True):
        # The two use other polynomials.
        assert torch.cosine_similarity(ours.flatten(), theirs.flatten(), dim=0) > 0.96
        assert float(ours.norm() / theirs.norm()) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_two_ranks_and_a_resume_match_one_process_with_joined_clips(tmp_path, parallel):
    write_tone_data(tmp_path / "train", 16, seed=0)
    write_tone_data(tmp_path / "valid", 1, seed=1)
    flags = ["--specaug", "none", "--encoder_conf", "dropout_rate=0", "--accum_grad", 2]
    # A large eps, since Adam would blow up the rounding of a gradient that is zero in theory.
    flags += ["--optim_conf", "eps=1e-3", "--scheduler", "none", "--join_seconds", 6, "--max_steps", 5]
    train(tmp_path, tmp_path / "plain", *flags).check()
    words = train_words(tmp_path, tmp_path / "exp", *flags, "--parallel", parallel, "--max_steps", 4)
    torchrun("-m", "framework", *words).check()
    assert "Resuming after step 4" in train(tmp_path, tmp_path / "exp", "--max_steps", 5).check().err
    ours = read_weights(tmp_path / "exp/checkpoints/best_00000005.safetensors")
    assert_same_weights(ours, last_checkpoint(tmp_path / "plain")["model"], tolerance=2e-4)
    assert any(
        "momentum_buffer" in state for state in last_checkpoint(tmp_path / "plain")["optimizer"]["state"].values()
    )
