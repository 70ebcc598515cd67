"""Fitting scores and thresholds on validation speech that is taken to be well pronounced."""

import logging
import random
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from framework.models.pronunciation.ctc import METHODS, PronunciationModel
from framework.pronunciation.evidence import Evidence
from framework.pronunciation.inventory import OMITTED, Inventory
from framework.pronunciation.trials import change_one
from framework.text.phonology import Unit, all_units
from framework.utils.console import progress
from framework.utils.errors import ClipError

logger = logging.getLogger(__name__)

# The share of well-said units that may be flagged for each kind of error.
FALSE_ALARMS = {"initial": 0.01, "final": 0.01, "tone": 0.02, "substituted": 0.04, OMITTED: 0.003}
_TRIALS_PER_CLIP = 4
_MIN_CLIPS = 20
_MIN_UNITS_FOR_MISMATCH = 4


@torch.no_grad()
def calibrate(model: PronunciationModel, batches: Iterable[dict[str, Any]]) -> None:
    inventory, choose = Inventory(model.codec.vocabulary, model.phonology), random.Random(0)
    kinds = range(len(inventory.error_names))
    good: list[list[np.ndarray]] = [[] for _ in METHODS]
    bad: list[list[list[float]]] = [[[] for _ in kinds] for _ in METHODS]
    texts: list[list[Unit]] = []
    own_agreements, other_agreements = [], []
    for batch in progress(batches, "Calibrating", unit="batch"):
        logits, frames = model.logits(batch["speech"], batch["speech_lengths"])
        for row, count, text in zip(logits.float().log_softmax(-1).cpu(), frames, batch["reference"], strict=True):
            units = all_units(model.phonology.read(text))
            if not units:
                continue
            evidence = Evidence(row[:count].numpy(), inventory)
            for index, method in enumerate(METHODS):
                with suppress(ClipError):  # more units than frames
                    good[index] += [
                        inventory.odds(*pair, method)
                        for pair in zip(units, evidence.competitors(units, method), strict=True)
                    ]
                    for kind in [*kinds] * _TRIALS_PER_CLIP:
                        if trial := change_one(units, inventory.error_names[kind], inventory, choose):
                            changed, position = trial
                            odds = inventory.odds(
                                changed[position], evidence.competitors(changed, method)[position], method
                            )
                            bad[index][kind].append(odds[kind])
            if len(units) >= _MIN_UNITS_FOR_MISMATCH:
                own_agreements.append(evidence.match(units)[1])
                # Batches hold clips of like length, so the last texts are the hardest other sentences.
                other_agreements += [evidence.match(other)[1] for other in texts[-3:] if other != units]
            texts.append(units)

    if len(texts) < _MIN_CLIPS or not all(good):
        logger.warning("calibration needs %d validation clips with text; the scores are not calibrated", _MIN_CLIPS)
        return
    for index in range(len(METHODS)):
        for kind, name in enumerate(inventory.error_names):
            right = np.array(good[index])[:, kind]
            slope, intercept = fit_logistic(right, np.array(bad[index][kind]))
            # Never flag what the model itself finds likelier right than wrong, or what scores 50 or more.
            threshold = min(float(np.quantile(right, FALSE_ALARMS[name])), 0.0, -intercept / slope)
            model.calibration[index, kind] = torch.tensor([slope, intercept, threshold])
    if len(other_agreements) >= _MIN_CLIPS:
        model.mismatch_below.fill_(_mismatch_threshold(np.array(own_agreements), np.array(other_agreements)))


def fit_logistic(right: np.ndarray, wrong: np.ndarray) -> tuple[float, float]:
    """The slope and intercept of P(right | log-odds), with both classes weighted equally."""
    if not len(wrong) or right.mean() < wrong.mean() + 0.1:  # no evidence either way: leave the log-odds as they are
        return 1.0, 0.0
    inputs = np.stack([np.concatenate([right, wrong]), np.ones(len(right) + len(wrong))], axis=1)
    labels = np.arange(len(inputs)) < len(right)
    weights = np.where(labels, 0.5 / len(right), 0.5 / len(wrong))
    fitted, ridge = np.zeros(2), 1e-3
    for _ in range(30):  # Newton's method
        predicted = 1 / (1 + np.exp(-inputs @ fitted))
        curvature = (inputs.T * (weights * predicted * (1 - predicted))) @ inputs + ridge * np.eye(2)
        fitted -= np.linalg.solve(curvature, inputs.T @ (weights * (predicted - labels)) + ridge * fitted)
    return float(fitted[0]), float(fitted[1])


def _mismatch_threshold(own: np.ndarray, other: np.ndarray) -> float:
    """Just above nearly all other sentences, unless that would refuse real attempts, which is worse."""
    return float(min(np.quantile(other, 0.9) + 0.07, np.quantile(own, 0.005)))
