import pytest

from framework.train.ranking import Criterion
from framework.train.trend import judge_trend
from helpers import train


def verdicts(errors, valid_losses, train_losses=None, criterion="cer"):
    """What is said after each validation of a run with 500 steps in an epoch."""
    records, said = [], []
    for epoch, (error, loss) in enumerate(zip(errors, valid_losses, strict=True)):
        step = 500 * (epoch + 1)
        records.append({"phase": "train", "step": step, "loss": (train_losses or valid_losses)[epoch]})
        records.append({"phase": "valid", "step": step, "loss": loss, criterion: error})
        said.append(judge_trend(records, Criterion.parse(criterion), 500 * len(errors)))
    return [words for _, words in filter(None, said)]


def test_a_collapse_and_overfitting_are_told_apart():
    assert "lower learning rate" in verdicts([0.70, 0.72, 0.84, 1.0], [250, 260, 280, 300])[0]
    assert "overfits" in verdicts([0.3, 0.2, 0.25, 0.27], [90, 60, 80, 95], [90, 50, 20, 5])[0]
    assert "was 0.9 at step 1000" in verdicts([0.8, 0.9, 0.6], [0.5, 0.3, 0.9], criterion="acc")[0]


def test_a_plateau_on_which_the_model_emits_letters_is_a_stall():
    (words,) = verdicts([0.73, 0.72, 0.74, 0.72], [266, 265, 264, 265])
    assert "has stalled" in words and "since step 500" in words


def test_trouble_is_seen_while_nearly_every_word_is_wrong():
    collapse = verdicts([0.97, 0.93, 0.89, 1.0, 1.0], [180, 140, 115, 400, 400], criterion="wer")
    assert "getting worse" in collapse[0]
    plateau = verdicts([1.0] * 6, [450, 256, 255, 255, 255, 255], criterion="wer")
    assert "has stalled" in plateau[0]


@pytest.mark.parametrize(
    ("errors", "losses"),
    [
        ([1.0, 1.0, 1.01, 0.99, 0.9], [250, 200, 160, 130, 110]),  # words are still wrong while letters are learnt
        ([0.6, 0.3, 0.22, 0.22, 0.22, 0.22, 0.22], [200, 110, 80, 80, 81, 80, 80]),  # converged
        ([0.23, 0.026, 0.03, 0.04, 0.04, 0.02], [1.1, 0.17, 0.19, 0.3, 0.2, 0.17]),  # noise about a good result
        ([0.6, 0.4, 0.55, 0.35], [200, 150, 190, 120]),  # one bad validation
        ([0.02, 0.02, 0.02, 0.02, 0.02], [3, 3, 3, 3, 3]),  # good from the start
    ],
)
def test_healthy_runs_are_left_in_peace(errors, losses):
    assert verdicts(errors, losses) == []


def test_a_run_that_learns_nothing_is_told_so_once(tones, tmp_path):
    flags = ["--optim_conf", "lr=1e-9", "--max_steps", 6, "--valid_interval", 1]
    err = train(tones, tmp_path, *flags).check().err
    assert err.count("warning: the run has stalled") == 1 and "only blanks" not in err
