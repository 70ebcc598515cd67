"""Averaging statistics over batches and ranks."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from framework.train.distributed import World


class Tally:
    """Running sums, which stay on the device until they are read."""

    def __init__(self) -> None:
        self.sums: dict[str, tuple[Any, Any]] = {}
        self.counts: dict[str, float] = {}  # what the means last taken were means of

    def add(self, stats: Mapping[str, Any], weight: Tensor | float = 1.0) -> None:
        for name, value in stats.items():
            if value is None:
                continue
            pair = value if isinstance(value, tuple) else (value * weight, weight)
            numerator, denominator = (part.detach().double() if isinstance(part, Tensor) else part for part in pair)
            old_numerator, old_denominator = self.sums.get(name, (0.0, 0.0))
            self.sums[name] = old_numerator + numerator, old_denominator + denominator

    def take_means(self, world: World) -> dict[str, float]:
        """Return the means over all ranks, and start afresh. Every rank must call it."""
        own = {name: (float(numerator), float(denominator)) for name, (numerator, denominator) in self.sums.items()}
        self.sums = {}
        for sums in world.gather(own):
            self.add(sums)
        totals, self.sums = self.sums, {}
        self.counts = {name: denominator for name, (_, denominator) in totals.items()}
        return {name: numerator / denominator for name, (numerator, denominator) in totals.items() if denominator}
