"""Which validations were best."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from framework.utils.errors import UserError, suggest


class SortKey(NamedTuple):
    """Sorts the best validation first. A model that is not learning comes last, and the loss breaks ties."""

    is_unhealthy: bool
    value: float
    loss: float = 0.0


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

    def sort_key(self, stats: Mapping[str, float], has_diagnosis: bool, step: int) -> SortKey:
        self.check(stats)
        loss = _finite_or_worst(stats.get("loss", math.inf))
        if self.name == "latest":
            return SortKey(has_diagnosis or loss == math.inf, -step)
        value = _finite_or_worst(self.cost(stats))
        return SortKey(has_diagnosis or math.inf in (value, loss), value, loss)


def _finite_or_worst(value: float) -> float:
    return value if math.isfinite(value) else math.inf
