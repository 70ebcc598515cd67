"""Scoring on made-up posteriors, where the right answer is known."""

import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from framework.data.silence import is_steady, squeeze_silence
from framework.decoders.lattice import Lattice
from framework.metrics.mandarin import group_confusion, paired_syllables, tone_confusion
from framework.pronunciation.calibration import fit_logistic
from framework.pronunciation.evidence import Evidence
from framework.pronunciation.inventory import Inventory
from framework.pronunciation.trials import change_one
from framework.pronunciation.verdicts import judge
from framework.text.mandarin import Mandarin
from framework.text.vocabulary import Vocabulary
from helpers import RATE, tone_speech

MANDARIN = Mandarin()
INVENTORY = Inventory(Vocabulary.from_tokens_seen(MANDARIN.inventory()), MANDARIN)
CALIBRATION = np.array([[1.0, 0.0, -3.0]] * 4)


@given(st.lists(st.integers(1, 3), max_size=4), st.integers(0, 4), st.integers(0, 1), st.integers(0, 999))
def test_the_lattice_agrees_with_one_ctc_pass_for_each_competitor(tokens, start, length, seed):
    log_probs = torch.randn(11, 4, generator=torch.Generator().manual_seed(seed)).double().log_softmax(-1)
    start = min(start, len(tokens))
    end = min(start + length, len(tokens))
    likelihoods = []
    for competitor in ([], [1], [2], [3]):
        text = torch.tensor(tokens[:start] + competitor + tokens[end:], dtype=torch.long)
        likelihoods.append(-torch.nn.functional.ctc_loss(log_probs, text, (11,), (len(text),), reduction="sum"))
    expected = torch.stack(likelihoods).log_softmax(0).numpy()
    np.testing.assert_allclose(Lattice(log_probs.numpy(), tokens, 0).competitors(start, end), expected, atol=1e-6)


def hear(*frames):
    """Each frame is a token or a {token: probability}, and is followed by two blanks unless it ends in +."""
    rows = []
    for frame in frames:
        runs_on = isinstance(frame, str) and frame.endswith("+")
        rows += [
            frame if isinstance(frame, dict) else {frame.rstrip("+"): 1},
            *[{"<blank>": 1}] * (0 if runs_on else 2),
        ]
    probabilities = np.full((len(rows), len(INVENTORY.tokens)), 1e-8)
    for index, row in enumerate(rows):
        probabilities[index, [INVENTORY.id_of(token) for token in row]] = list(row.values())
    return Evidence(np.log(probabilities), INVENTORY)


def verdicts(evidence, text, method="alignments"):
    units = [word.units[0] for word in MANDARIN.read(text)]
    return [
        judge(unit, row, INVENTORY, CALIBRATION, method)
        for unit, row in zip(units, evidence.competitors(units, method), strict=True)
    ]


@pytest.mark.parametrize("method", ["alignments", "frames"])
@pytest.mark.parametrize(
    ("said", "errors"),
    [
        ("shi4", []),
        ("shi2", ["tone"]),
        ("si4", ["initial"]),
        ("she4", ["final"]),
        ("ma1", ["initial", "final", "tone"]),
    ],
)
def test_one_wrong_syllable_flags_that_syllable_only(said, errors, method):
    evidence = hear("ta1", {said: 0.99, "shi4": 0.01} if errors else said, "ren2")
    first, middle, last = verdicts(evidence, "ta1 shi4 ren2", method)
    assert (middle.heard, middle.errors, middle.score > 50) == (said, errors, not errors)
    assert first.label == last.label == "good" and min(first.score, last.score) > 99


@pytest.mark.parametrize("skipped", [[0], [2], [4], [1, 2], [2, 3, 4]])
def test_skipped_syllables_are_omitted_and_the_others_keep_their_scores(skipped):
    text = ["ma1", "ma4", "shi4", "shi2", "ren2"]
    result = verdicts(hear(*(token for index, token in enumerate(text) if index not in skipped)), " ".join(text))
    assert [verdict.errors for verdict in result] == [["omitted"] * (index in skipped) for index in range(5)]
    assert all(verdict.score < 1 if verdict.errors else verdict.score > 99 for verdict in result)


def test_added_syllables_and_a_wavering_tone_cost_nothing():
    result = verdicts(hear("en2", "ta1", "ta1", "shi2+", {"shi4": 0.9, "shi2": 0.1}, "a5", "ren2"), "ta1 shi2 ren2")
    assert [verdict.label for verdict in result] == ["good"] * 3


def test_weak_evidence_gives_no_verdict():
    (verdict,) = verdicts(hear({"ma2": 0.7, "ma1": 0.3}), "ma1")
    assert (verdict.label, verdict.errors, verdict.heard) == ("unsure", [], "ma2")
    assert verdict.score == pytest.approx(30, abs=0.1)


def test_the_baseline_scores_speech_frames_or_else_the_whole_span():
    evidence = hear({"ma1": 0.4, "ma2": 0.1, "<blank>": 0.5}, {"ma4": 0.25, "<blank>": 0.75}, "ta1")
    assert verdicts(evidence, "ma1 ta1", "frames")[0].score == pytest.approx(80, abs=0.1)
    evidence = hear({"ma1": 0.15, "ma2": 0.05, "<blank>": 0.8}, "ta1")
    assert verdicts(evidence, "ma1 ta1", "frames")[0].score == pytest.approx(75, abs=0.1)


def test_calibration_recovers_the_true_log_odds():
    draw = np.random.default_rng(0)  # for unit-variance classes at 2 and 0, they are 2x - 2
    assert fit_logistic(draw.normal(2, 1, 20000), draw.normal(0, 1, 3000)) == pytest.approx((2, -2), abs=0.15)


@pytest.mark.parametrize("level", [0, 0.002])
def test_long_pauses_are_shortened_and_times_map_back(level):
    word, pause = tone_speech("abc"), (level * np.random.default_rng(1).standard_normal(2 * RATE)).astype(np.float32)
    squeezed = squeeze_silence(np.concatenate([pause, word, pause, word, pause]), RATE)
    assert 1.2 <= len(squeezed.samples) / RATE <= (2.3 if level else 1.201)
    last_peak = np.flatnonzero(np.abs(squeezed.samples) > 0.25)[-1] / RATE
    assert squeezed.original_span(last_peak, last_peak)[0] == pytest.approx(5.12, abs=0.01)
    assert is_steady(pause, RATE) and not is_steady(word, RATE)


def test_tone_and_group_confusions():
    pairs = paired_syllables(["zhi1", "nan2", "ma3", "jin4"], ["chi1", "nang2", "ma2", "jin4", "a1"])
    assert tone_confusion(pairs) == [[1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0] * 5]
    rates = {name: group["rate"] for name, group in group_confusion(pairs).items()}
    assert rates == {"zh/ch/sh": 1, "z/c/s": None, "j/q/x": 0, "n/l": 0, "-n/-ng": 0.5}


@pytest.mark.parametrize("error", ["initial", "final", "tone"])
def test_a_simulated_mistake_changes_one_aspect_of_one_unit(error):
    units, choose = [word.units[0] for word in MANDARIN.read("他学中文")], random.Random(0)
    for _ in range(20):
        changed, position = change_one(units, error, INVENTORY, choose)
        assert [old != new for old, new in zip(units, changed, strict=True)] == [
            index == position for index in range(4)
        ]
        parts = zip(MANDARIN.aspects, *(MANDARIN.parts(u[position].token) for u in (units, changed)), strict=True)
        assert [name for name, old, new in parts if old != new] == [error]
