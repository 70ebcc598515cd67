"""Where a run's statistics go: the console, a JSON Lines log, a picture, TensorBoard and W&B."""

import json
import logging
import math
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from framework.train.options import TrainOptions
from framework.utils.errors import UserError, first_line
from framework.utils.files import read_text, write_file, writing
from framework.utils.lazy import is_installed
from framework.utils.outputs import Outputs

logger = logging.getLogger(__name__)

LOG_FILE, PICTURE_FILE, WANDB_ID_FILE = "log.jsonl", "curves.png", "wandb_id"
_RECORD_START = b'{"phase"'
_COLUMNS = 3
_STYLES: dict[str, dict[str, Any]] = {
    "train": {"color": "tab:blue"},
    "valid": {"color": "tab:orange", "marker": "o", "markersize": 3},
}


class Reporter:
    """Made on rank 0 only. On a resume it forgets whatever was logged after ``step``, as those steps are redone."""

    def __init__(self, outputs: Outputs, options: TrainOptions, config: Mapping[str, Any], step: int) -> None:
        self.outputs, folder = outputs, outputs.folder
        self.log_path = folder / LOG_FILE
        self.records = _rewind_log(self.log_path, step)
        self.picture_path = folder / PICTURE_FILE
        if obstacle := outputs.obstacle(self.picture_path):
            logger.warning("the learning curves are not drawn: %s", obstacle)
        self.tensorboard = None
        if options.use_tensorboard or (options.use_tensorboard is None and is_installed("tensorboard")):
            from torch.utils.tensorboard import SummaryWriter

            self.tensorboard = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
        self.wandb = _start_wandb(folder, options.wandb_project, config) if options.use_wandb else None

    def report(self, phase: str, step: int, epoch: int, stats: Mapping[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in stats.items()}  # JSON has no NaN
        self.records.append({"phase": phase, "step": step, "epoch": epoch, **finite})
        with writing(self.log_path), self.log_path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(self.records[-1]) + "\n")
        logger.info("epoch %d step %d %s: %s", epoch, step, phase, format_stats(stats))
        scalars = {f"{phase}/{name}": value for name, value in stats.items()}
        if self.tensorboard:
            for name, value in scalars.items():
                self.tensorboard.add_scalar(name, value, step)
        if self.wandb:
            self.wandb.log({**scalars, "step": step})

    def draw(self) -> None:
        if self.records and not self.outputs.obstacle(self.picture_path):
            with self.outputs.replacing(self.picture_path) as partial:
                draw_curves(self.records, partial)

    def close(self) -> None:
        self.draw()
        if self.tensorboard:
            self.tensorboard.close()
        if self.wandb:
            self.wandb.finish()


def format_stats(stats: Mapping[str, float]) -> str:
    loss_first = sorted(stats, key=lambda name: name != "loss")
    return ", ".join(f"{name} {stats[name]:.4g}" for name in loss_first)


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


def _rewind_log(path: Path, step: int) -> list[dict[str, Any]]:
    """Take out the records after a step, and return the others. Lines that someone has added stay."""
    records, kept = [], []
    for line in path.read_bytes().splitlines(keepends=True) if path.exists() else ():
        try:
            record = json.loads(line)
            is_record = {"phase", "epoch"} <= record.keys() and isinstance(record["step"], int)
        except (ValueError, LookupError, AttributeError):
            is_record = False
        begins_like_a_record = line.startswith(_RECORD_START) or _RECORD_START.startswith(line)
        is_cut_short = begins_like_a_record and not (is_record or line.endswith(b"\n"))
        if is_cut_short or (is_record and record["step"] > step):
            continue
        kept.append(line.removesuffix(b"\n") + b"\n")
        if is_record:
            records.append(record)
    write_file(path, b"".join(kept))
    return records


def _start_wandb(folder: Path, project: str, config: Mapping[str, Any]) -> Any:
    import wandb

    id_path = folder / WANDB_ID_FILE
    if not id_path.exists():
        write_file(id_path, uuid.uuid4().hex[:12])
    try:
        run = wandb.init(
            project=project, name=folder.name, id=read_text(id_path), resume="allow", dir=folder, config=dict(config)
        )
    except wandb.errors.Error as error:
        raise UserError(f"W&B: {first_line(error)} To log without an account, set WANDB_MODE=offline.") from None
    run.define_metric("*", step_metric="step")
    return run
