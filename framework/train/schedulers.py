"""Learning-rate schedules. Each is a function of the step, so there is no state to save."""

import math
from abc import ABC, abstractmethod


class AbsScheduler(ABC):
    """A linear warm-up, by default over a tenth of the run or ``max_warmup_steps``, and then ``after_warmup``."""

    def __init__(self, total_steps: int, warmup_steps: int | None = None, max_warmup_steps: int | None = None) -> None:
        self.total_steps = total_steps
        if warmup_steps is None:
            warmup_steps = min(total_steps // 10, total_steps if max_warmup_steps is None else max_warmup_steps)
        self.warmup_steps = warmup_steps
        if self.warmup_steps < 0:
            raise ValueError("warmup_steps cannot be negative")

    def __call__(self, step: int) -> float:
        """The share of the optimiser's ``lr`` for a step, counted from 1."""
        return step / self.warmup_steps if step <= self.warmup_steps else self.after_warmup(step)

    @abstractmethod
    def after_warmup(self, step: int) -> float: ...

    def remaining(self, step: int) -> float:
        """From 1 just after the warm-up to just above 0 at the last step."""
        return (self.total_steps - step + 1) / (self.total_steps - self.warmup_steps)


class LinearDecay(AbsScheduler):
    def after_warmup(self, step: int) -> float:
        return self.remaining(step)


class CosineDecay(AbsScheduler):
    def after_warmup(self, step: int) -> float:
        return math.sin(self.remaining(step) * math.pi / 2) ** 2


class InverseSquareRoot(AbsScheduler):
    def after_warmup(self, step: int) -> float:
        return math.sqrt(max(self.warmup_steps, 1) / step)


class Constant(AbsScheduler):
    def after_warmup(self, step: int) -> float:
        return 1.0
