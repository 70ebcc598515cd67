"""The contract between a model and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

# A value is a number, averaged by the batch's weight, or a (numerator, denominator) pair whose two sides are
# summed separately, as an error rate needs. The key "dropped" maps rows that the model left out to the reason,
# as a dict or a Dropped.
Stats = dict[str, Any]
LossResult = tuple[Tensor, Stats, Tensor | float]


class Dropped(Mapping[int, str]):
    """Rows that a model left out, as a (B,) mask that stays on the device until the trainer asks for it.

    ``reason`` has a ``{}`` for each of the (B,) ``numbers``.
    """

    def __init__(self, rows: Tensor, reason: str, *numbers: Tensor) -> None:
        self.rows, self.reason, self.numbers = rows, reason, numbers

    def __iter__(self) -> Iterator[int]:
        return iter(self.rows.nonzero().flatten().tolist())

    def __len__(self) -> int:
        return int(self.rows.sum())

    def __getitem__(self, row: int) -> str:
        if not self.rows[row]:
            raise KeyError(row)
        return self.reason.format(*(int(number[row]) for number in self.numbers))


class AbsModel(nn.Module, ABC):
    # The validation statistic that picks the best weights, lowest first, or "latest" for the last healthy ones.
    default_criterion = "loss"

    @abstractmethod
    def forward(self, *args: Any, **batch: Any) -> LossResult:
        """Return the batch's mean loss, its statistics, and its weight: the number of things in that mean."""

    def initialize(self, batches: Iterable[dict[str, Any]]) -> None:
        """See a sample of the training data, without augmentation, before the first step of a new run."""

    def after_step(self, step: int, total_steps: int) -> None:
        """Called on every rank after each update of the weights. Keep what it changes in parameters or buffers."""

    def diagnose(self, stats: Mapping[str, float]) -> str | None:
        """Say in plain words what is wrong, if averaged statistics show that the model is not learning."""
        return None
