"""The picture of a run's learning curves."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

_COLUMNS = 3
_STYLES: dict[str, dict[str, Any]] = {
    "train": {"color": "tab:blue"},
    "valid": {"color": "tab:orange", "marker": "o", "markersize": 3},
}


def draw_curves(records: Sequence[Mapping[str, Any]], path: Path) -> None:
    """One panel for each statistic in the log, by step."""
    from matplotlib.figure import Figure

    names = {name for record in records for name in record} - {"phase", "step", "epoch"}
    rows = max(math.ceil(len(names) / _COLUMNS), 1)
    figure = Figure(figsize=(4 * _COLUMNS, 2.8 * rows))
    figure.subplots_adjust(left=0.06, right=0.98, top=1 - 0.12 / rows, bottom=0.18 / rows, hspace=0.45, wspace=0.25)
    for position, name in enumerate(sorted(names, key=lambda name: (name != "loss", name)), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, position, title=name, xlabel="step")
        for phase, style in _STYLES.items():
            points = [record for record in records if record["phase"] == phase and record.get(name) is not None]
            if points:
                axes.plot([point["step"] for point in points], [point[name] for point in points], label=phase, **style)
        if axes.lines:
            if name.startswith("loss") and axes.dataLim.ymin > 0:
                axes.set_yscale("log")
            axes.legend()
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=90)
