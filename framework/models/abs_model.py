"""The contract between a model and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from torch import Tensor, nn

# A value is a number, averaged by the batch's weight, or a (numerator, denominator) pair whose two sides are
# summed separately, as an error rate needs. The key "dropped" maps rows that the model left out to the reason.
Stats = dict[str, Any]
LossResult = tuple[Tensor, Stats, Tensor | float]


class AbsModel(nn.Module, ABC):
    # The validation statistic that picks the best weights, lowest first.
    default_criterion = "loss"

    @abstractmethod
    def forward(self, *args: Any, **batch: Any) -> LossResult:
        """Return the batch's mean loss, its statistics, and its weight: the number of things in that mean."""

    def initialize(self, batches: Iterable[dict[str, Any]]) -> None:
        """See a sample of the training data, without augmentation, before the first step of a new run."""

    def diagnose(self, stats: Mapping[str, float]) -> str | None:
        """Say in plain words what is wrong, if averaged statistics show that the model is not learning."""
        return None
