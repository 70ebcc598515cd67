"""Several models on several test sets, with bootstrap intervals and paired tests."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.metrics.error_rate import METRIC_NAMES, Evaluation
from framework.utils.files import atomic_path

RESAMPLES = 2000
PERMUTATIONS = 20_000
SIGNIFICANCE_LEVEL = 0.05

# For one model: {"model", "language", "unit", "sets": {name: Estimate}, "average": Estimate}, and in "against"
# its differences from each earlier model: [{"model", "sets": {name: Difference}, "average": Difference}]
Row = dict[str, Any]


def _resampled_rates(evaluation: Evaluation, seed: int) -> np.ndarray:
    """(RESAMPLES,) error rates of sets drawn from the utterances with replacement."""
    counts = np.array([(u.counts.errors, u.counts.reference_length) for u in evaluation.utterances])
    random = np.random.default_rng(seed)
    totals = np.array([counts[random.integers(len(counts), size=len(counts))].sum(axis=0) for _ in range(RESAMPLES)])
    return totals[:, 0] / np.maximum(totals[:, 1], 1)


def _estimate(rate: float, resampled: np.ndarray) -> dict[str, Any]:
    return {"error_rate": rate, "interval": np.percentile(resampled, [2.5, 97.5]).tolist()}


def summarize(model: str, language: str | None, evaluations: Mapping[str, Evaluation]) -> Row:
    """Each set's error rate and their unweighted mean, with 95% intervals. Every model gets the same draws."""
    rates = [evaluation.total.error_rate for evaluation in evaluations.values()]
    resampled = [_resampled_rates(evaluation, seed) for seed, evaluation in enumerate(evaluations.values())]
    return {
        "model": model,
        "language": language,
        "unit": next(iter(evaluations.values())).unit,
        "sets": dict(zip(evaluations, map(_estimate, rates, resampled), strict=True)),
        "average": _estimate(sum(rates) / len(rates), np.mean(resampled, axis=0)),
    }


def paired_p_value(differences: np.ndarray) -> float:
    """The two-sided p-value of a paired permutation test, given the (utterances,) differences between two models.

    If the models were equally good, each difference would be as likely to have the other sign.
    """
    random, sums = np.random.default_rng(0), np.zeros(PERMUTATIONS)
    sizes, counts = np.unique(np.abs(differences), return_counts=True)
    for size, count in zip(sizes, counts, strict=True):  # one draw gives the signs of all differences of a size
        sums += size * (2 * random.binomial(count, 0.5, PERMUTATIONS) - count)
    as_large = np.count_nonzero(np.abs(sums) >= abs(differences.sum()) - 1e-12)
    return (int(as_large) + 1) / (PERMUTATIONS + 1)


def _difference(differences: np.ndarray) -> dict[str, Any]:
    p_value = paired_p_value(differences)
    return {"difference": float(differences.sum()), "p_value": p_value, "significant": p_value < SIGNIFICANCE_LEVEL}


def error_shares(evaluations: Mapping[str, Evaluation]) -> dict[str, np.ndarray]:
    """For each set, what each of its utterances adds to the error rate."""
    return {
        name: np.array([row.counts.errors for row in evaluation.utterances]) / evaluation.total.reference_length
        for name, evaluation in evaluations.items()
    }


def against(model: str, theirs: Mapping[str, np.ndarray], ours: Mapping[str, np.ndarray]) -> Row:
    """Our error rates less another model's, from the ``error_shares`` of both, and whether chance explains that."""
    differences = {name: ours[name] - theirs[name] for name in ours}
    return {
        "model": model,
        "sets": {name: _difference(own) for name, own in differences.items()},
        "average": _difference(np.concatenate(list(differences.values())) / len(differences)),
    }


def _columns(row: Row) -> list[tuple[str, dict[str, Any]]]:
    """Each set's name and figures, and their average if there are several."""
    sets = list(row["sets"].items())
    return [*sets, ("average", row["average"])] if len(sets) > 1 else sets


def _estimates(row: Row) -> list[dict[str, Any]]:
    return [estimate for _, estimate in _columns(row)]


def format_tables(rows: Sequence[Row]) -> str:
    """The error rates, and the difference of each pair of models."""
    metric, columns = METRIC_NAMES[rows[0]["unit"]], [name for name, _ in _columns(rows[0])]
    rates = [[f"{metric} % (95% interval)", *columns]]
    differences = [[f"Difference in {metric} (paired test)", *columns]]
    for row in rows:
        rates.append([row["model"], *map(_format_rate, _estimates(row))])
        for other in row["against"]:
            differences.append([f"{row['model']} - {other['model']}", *map(_format_difference, _estimates(other))])
    return "\n".join(_markdown(table) for table in (rates, differences) if len(table) > 1)


def _format_rate(estimate: dict[str, Any]) -> str:
    return "{:.2f} ({:.2f}-{:.2f})".format(*(100 * np.array([estimate["error_rate"], *estimate["interval"]])))


def _format_difference(test: dict[str, Any]) -> str:
    p_value = "p < 0.001" if test["p_value"] < 0.001 else f"p = {test['p_value']:.3f}"
    return f"{100 * test['difference']:+.2f}, {'' if test['significant'] else 'not '}significant ({p_value})"


def _markdown(table: list[list[str]]) -> str:
    """A table that also lines up in a terminal."""
    table = [[cell.replace("|", "\\|") for cell in line] for line in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in table)


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    names = [name for name, _ in _columns(rows[0])]
    figure = Figure(figsize=(8, 1.5 + 0.35 * len(names) * (len(rows) + 0.5)), layout="constrained")
    axes = figure.add_subplot(xlabel=f"{METRIC_NAMES[rows[0]['unit']]} %, with 95% intervals")
    height = 0.8 / len(rows)
    groups: list[Any] = []
    for index, row in enumerate(rows):
        rates, lows, highs = 100 * np.array([[e["error_rate"], *e["interval"]] for e in _estimates(row)]).T
        errors = np.maximum([rates - lows, highs - rates], 0)
        groups.append(axes.barh(np.arange(len(names)) + index * height, rates, height, xerr=errors, capsize=2))
        axes.bar_label(groups[-1], fmt="%.1f", padding=3)
    # A dollar sign in a name would start a formula.
    axes.set_yticks(np.arange(len(names)) + 0.4 - height / 2, [name.replace("$", r"\$") for name in names])
    axes.invert_yaxis()
    axes.margins(x=0.1)
    figure.legend(handles=groups, labels=[row["model"].replace("$", r"\$") for row in rows], loc="outside upper center")
    with atomic_path(path) as partial:
        figure.savefig(partial, dpi=110)
