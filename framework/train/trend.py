"""Telling from a run's log that it has stalled or is getting worse."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from framework.train.ranking import ERROR_RATES, Criterion

Record = Mapping[str, Any]

_WORSE = 0.15  # a share of the best value
_LOSS_SOARS = 1.5  # times the best validation's, which shows a collapse where an error rate was already near 1
_NOTICEABLE = 0.03  # a share of a loss, or points of a rate
_STALLED_VALIDATIONS, _STALLED_STEPS = 3, 300
_CONVERGED = 0.6  # of the first validation loss: a run that levels off below this has learnt, and is merely done
_MOSTLY_WRONG = 0.5  # an error rate at which a level loss is a plateau, however far it fell before
_GOOD_ENOUGH = 0.1  # an error rate or loss that leaves little to learn


class Trouble(NamedTuple):
    kind: str
    message: str


def judge_trend(records: Sequence[Record], criterion: Criterion, total_steps: int) -> Trouble | None:
    """What the newest validation shows to be wrong, if anything."""
    valid = [record for record in _of_phase(records, "valid") if record.get(criterion.name) is not None]
    if len(valid) < 2:
        return None
    return _getting_worse(records, valid, criterion, total_steps) or _stalled(valid, criterion, total_steps)


def _getting_worse(
    records: Sequence[Record], valid: Sequence[Record], criterion: Criterion, total_steps: int
) -> Trouble | None:
    name, (previous, last) = criterion.name, valid[-2:]
    best = min(valid, key=criterion.cost)

    def is_worse(record: Record) -> bool:
        lost = criterion.cost(record) - criterion.cost(best)
        is_large = lost > _WORSE * abs(best[name]) or record["loss"] > _LOSS_SOARS * best["loss"]
        is_clear = is_large and lost > _NOTICEABLE
        return is_clear and record["step"] > best["step"] and record["loss"] >= best["loss"]

    if not (is_worse(last) and (is_worse(previous) or last["step"] >= total_steps)):
        return None
    change = f"validation {name} was {best[name]:.4g} at step {best['step']}, and is now {last[name]:.4g}"
    if _training_loss(records, last["step"]) < _training_loss(records, best["step"]) * (1 - _NOTICEABLE):
        cause = "The training loss still falls, so the model overfits. Try more data, augmentation or dropout"
    else:
        cause = "The training loss does not fall either. Try a lower learning rate (--optim_conf lr=...)"
    return Trouble("worse", f"the run is getting worse: {change}. {cause}. The best weights so far are kept.")


def _stalled(valid: Sequence[Record], criterion: Criterion, total_steps: int) -> Trouble | None:
    name, last = criterion.name, valid[-1]
    span = min(_STALLED_STEPS, total_steps / 2)
    earlier = [record for record in valid[:-_STALLED_VALIDATIONS] if last["step"] - record["step"] >= span]
    if not earlier:
        return None

    def has_improved(cost: Callable[[Record], float]) -> bool:
        lowest, lowest_earlier = min(map(cost, valid)), min(map(cost, earlier))
        return lowest_earlier - lowest > _NOTICEABLE * abs(lowest_earlier)

    loss = itemgetter("loss")
    is_good_enough = not criterion.maximize and min(map(criterion.cost, valid)) < _GOOD_ENOUGH
    rates = [record[rate] for record in valid for rate in ERROR_RATES if record.get(rate) is not None]
    has_converged = min(map(loss, valid)) < _CONVERGED * loss(valid[0]) and min(rates, default=0) < _MOSTLY_WRONG
    if is_good_enough or has_converged or has_improved(loss) or has_improved(criterion.cost):
        return None
    return Trouble(
        "stalled",
        f"the run has stalled: validation has hardly improved since step {earlier[-1]['step']}, and {name} is "
        f"{last[name]:.4g}. Likely causes: a learning rate that is too high or too low (--optim_conf lr=...), labels "
        "that do not match their audio, or too little data.",
    )


def _of_phase(records: Sequence[Record], phase: str) -> list[Record]:
    """Those whose loss was finite."""
    return [record for record in records if record["phase"] == phase and record.get("loss") is not None]


def _training_loss(records: Sequence[Record], step: int) -> float:
    """The mean of the lines between the validation at this step and the one before."""
    validated_steps = [record["step"] for record in records if record["phase"] == "valid"]
    start = max((validated for validated in validated_steps if validated < step), default=0)
    losses = [record["loss"] for record in _of_phase(records, "train") if start < record["step"] <= step]
    return sum(losses) / len(losses) if losses else float("nan")
