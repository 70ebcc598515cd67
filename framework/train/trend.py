"""Telling from a run's log that it has stalled or is getting worse."""

from collections.abc import Mapping, Sequence
from typing import Any

from framework.train.ranking import Criterion

Record = Mapping[str, Any]

_WORSE = 0.15  # a share of the best value
_NOTICEABLE = 0.03  # a share of a loss, or points of a rate
_STALLED_VALIDATIONS, _STALLED_STEPS = 3, 300
_CONVERGED = 0.6  # of the first validation loss: a run that levels off below this has learnt, and is merely done
_GOOD_ENOUGH = 0.1  # an error rate or loss that leaves little to learn


def judge_trend(records: Sequence[Record], criterion: Criterion, total_steps: int) -> tuple[str, str] | None:
    """The kind of trouble that the newest validation shows, with plain words for it."""
    name = criterion.name
    valid = [record for record in records if record["phase"] == "valid"]
    valid = [record for record in valid if record.get(name) is not None and record.get("loss") is not None]
    if len(valid) < 2:
        return None
    sign, last = -1 if criterion.maximize else 1, valid[-1]
    best = min(valid, key=lambda record: sign * record[name])

    def is_worse(record: Record) -> bool:
        lost = sign * (record[name] - best[name])
        is_clear = lost > max(_WORSE * abs(best[name]), _NOTICEABLE)
        return is_clear and record["step"] > best["step"] and record["loss"] >= best["loss"]

    if is_worse(last) and (is_worse(valid[-2]) or last["step"] >= total_steps):
        change = f"validation {name} was {best[name]:.4g} at step {best['step']}, and is now {last[name]:.4g}"
        then, now = (_training_loss(records, record["step"]) for record in (best, last))
        if now < then * (1 - _NOTICEABLE):
            cause = "The training loss still falls, so the model overfits. Try more data, augmentation or dropout"
        else:
            cause = "The training loss does not fall either. Try a lower learning rate (--optim_conf lr=...)"
        return "worse", f"the run is getting worse: {change}. {cause}. The best weights so far are kept."

    span = min(_STALLED_STEPS, total_steps / 2)
    earlier = [record for record in valid[:-_STALLED_VALIDATIONS] if last["step"] - record["step"] >= span]
    if not earlier or (not criterion.maximize and best[name] < _GOOD_ENOUGH):
        return None
    lowest_loss, lowest_earlier_loss = (min(record["loss"] for record in part) for part in (valid, earlier))
    best_earlier = min(sign * record[name] for record in earlier)
    has_improved = lowest_earlier_loss - lowest_loss > _NOTICEABLE * abs(
        lowest_earlier_loss
    ) or best_earlier - sign * best[name] > _NOTICEABLE * abs(best_earlier)
    if has_improved or lowest_loss < _CONVERGED * valid[0]["loss"]:
        return None
    return "stalled", (
        f"the run has stalled: validation has hardly improved since step {earlier[-1]['step']}, and {name} is "
        f"{last[name]:.4g}. Likely causes: a learning rate that is too high or too low (--optim_conf lr=...), labels "
        "that do not match their audio, or too little data."
    )


def _training_loss(records: Sequence[Record], step: int) -> float:
    """The mean of the lines between the validation at this step and the one before."""
    start = max((r["step"] for r in records if r["phase"] == "valid" and r["step"] < step), default=0)
    lines = [r for r in records if r["phase"] == "train" and start < r["step"] <= step and r.get("loss") is not None]
    return sum(line["loss"] for line in lines) / len(lines) if lines else float("nan")
