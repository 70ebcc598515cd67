"""Which validations were best."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from framework.utils.errors import UserError, suggest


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

    def rank(self, stats: Mapping[str, float], is_sick: bool, step: int) -> list[float]:
        """A key that sorts the best first. The loss breaks ties, and a model that is not learning comes last."""
        if self.name == "latest":
            return [float(is_sick or not math.isfinite(stats.get("loss", math.inf))), -step]
        if self.name not in stats:
            raise UserError(f"--best_model_criterion: validation gives no '{self.name}'. {suggest(self.name, stats)}")
        values = [-stats[self.name] if self.maximize else stats[self.name], stats.get("loss", math.inf)]
        is_sick = is_sick or not all(map(math.isfinite, values))
        return [float(is_sick), *(value if math.isfinite(value) else math.inf for value in values)]
