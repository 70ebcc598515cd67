"""From evidence to what a learner is told about a unit."""

from dataclasses import dataclass

import numpy as np

from framework.pronunciation.inventory import OMITTED, Inventory
from framework.text.phonology import Unit

UNSURE_BELOW = 50.0


@dataclass
class Verdict:
    heard: str | None
    score: float  # 0 to 100
    errors: list[str]
    is_doubtful: bool = False

    @property
    def label(self) -> str:
        """A unit is wrong only on strong evidence. Between that and a good score, the model says that it is unsure."""
        return "wrong" if self.errors else "unsure" if self.is_doubtful or self.score < UNSURE_BELOW else "good"


def judge(unit: Unit, competitors: np.ndarray, inventory: Inventory, calibration: np.ndarray, method: str) -> Verdict:
    """competitors: (vocabulary,) log-posteriors. calibration: (aspects + 1, 3) slopes, intercepts and thresholds."""
    odds = inventory.odds(unit, competitors, method)
    slopes, intercepts, thresholds = calibration.T
    score = float(100 / (1 + np.exp(-(slopes * odds + intercepts).min())))
    flagged = odds < thresholds
    if flagged[-1] or (flagged.any() and odds[-1] < 0):  # wrong somehow, and more likely absent than present
        return Verdict(None, score, [OMITTED])
    errors = [name for name, is_wrong in zip(inventory.error_names, flagged, strict=True) if is_wrong]
    return Verdict(
        likeliest(unit, competitors, inventory, flagged[:-1], is_unsure=not errors and score < UNSURE_BELOW),
        score,
        errors,
    )


def likeliest(unit: Unit, competitors: np.ndarray, inventory: Inventory, wrong: np.ndarray, is_unsure: bool) -> str:
    """The best token that differs from the unit in just the ``wrong`` aspects; when unsure, the best of all."""
    candidates = inventory.is_unit
    if wrong.any():
        differs = ~inventory.right_in(unit)
        exact = candidates & (differs == wrong[:, None]).all(axis=0)
        candidates = exact if exact.any() else candidates & differs.any(axis=0)
    elif not is_unsure:
        candidates = np.isin(np.arange(len(competitors)), inventory.accepted_ids(unit))
    return inventory.tokens[int(np.where(candidates, competitors, -np.inf).argmax())]
