"""Which validations were best."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from framework.utils.errors import UserError, suggest

ERROR_RATES = ("wer", "cer", "mer", "ter")
# While nearly every word is wrong, fewer words give a lower WER, so there the CER decides.
_SATURATED_WER = 0.9
# No sign test finds a difference of so few errors significant. The share bounds it on a tiny validation set.
_CHANCE_ERRORS, _LARGEST_CHANCE_SHARE = 5, 0.03


class SortKey(NamedTuple):
    """Sorts the best validation first. A model that is not learning comes last."""

    is_unhealthy: bool
    value: float
    tie_breaker: float = 0.0


class Validation(NamedTuple):
    key: SortKey
    step: int


@dataclass(frozen=True)
class Criterion:
    name: str
    maximize: bool

    @classmethod
    def parse(cls, text: str) -> "Criterion":
        name, _, direction = text.partition(":")
        if direction not in ("", "min", "max"):
            raise UserError(f"--best_model_criterion takes STAT, STAT:min or STAT:max, got '{text}'")
        return cls(name, direction == "max" if direction else name in ("acc", "accuracy"))

    def check(self, stats: Mapping[str, object]) -> None:
        if self.name != "latest" and self.name not in stats:
            raise UserError(f"--best_model_criterion: validation gives no '{self.name}'. {suggest(self.name, stats)}")

    def cost(self, stats: Mapping[str, float]) -> float:
        """The statistic, with the sign that makes lower better."""
        return -stats[self.name] if self.maximize else stats[self.name]

    def describe(self, stats: Mapping[str, float]) -> str:
        """What ranks a validation with these statistics."""
        return f"wer, and by cer while wer is {_SATURATED_WER:g} or more" if self._is_saturated(stats) else self.name

    def _is_saturated(self, stats: Mapping[str, float]) -> bool:
        return self.name == "wer" and _finite_or_worst(self.cost(stats)) >= _SATURATED_WER

    def chance_margin(self, counts: Mapping[str, float]) -> float:
        """How much of an error rate may be luck, given how many units each statistic was measured on."""
        if self.name not in ERROR_RATES or not counts.get(self.name):
            return 0.0
        return min(_CHANCE_ERRORS / counts[self.name], _LARGEST_CHANCE_SHARE)

    def sort_key(self, stats: Mapping[str, float], has_diagnosis: bool, step: int, head_start: float = 0.0) -> SortKey:
        self.check(stats)
        loss = _finite_or_worst(stats.get("loss", math.inf))
        if self.name == "latest":
            return SortKey(has_diagnosis or loss == math.inf, -step)
        value = _finite_or_worst(self.cost(stats))
        is_unhealthy = has_diagnosis or math.inf in (value, loss)
        if self._is_saturated(stats):
            return SortKey(is_unhealthy, _SATURATED_WER, stats.get("cer", loss))
        return SortKey(is_unhealthy, value - head_start, loss)


def _finite_or_worst(value: float) -> float:
    return value if math.isfinite(value) else math.inf
