"""Several models on several test sets, with bootstrap intervals."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from framework.metrics.error_rate import METRIC_NAMES, Evaluation
from framework.utils.files import atomic_path

RESAMPLES = 2000

# For one model: {"model", "language", "unit", "sets": {name: Estimate}, "average": Estimate}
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


def _estimates(row: Row) -> list[dict[str, Any]]:
    return [*row["sets"].values(), row["average"]]


def format_table(rows: Sequence[Row]) -> str:
    """A Markdown table that also lines up in a terminal."""
    table = [[f"{METRIC_NAMES[rows[0]['unit']]} % (95% interval)", *rows[0]["sets"], "average"]]
    for row in rows:
        cells = (
            "{:.2f} ({:.2f}-{:.2f})".format(*(100 * np.array([e["error_rate"], *e["interval"]])))
            for e in _estimates(row)
        )
        table.append([row["model"], *cells])
    table = [[cell.replace("|", "\\|") for cell in line] for line in table]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in table)


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    from matplotlib.figure import Figure

    names = [*rows[0]["sets"], "average"]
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
