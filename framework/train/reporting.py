"""Where a run's statistics go: the console, a JSON Lines log, a picture, TensorBoard and W&B."""

import json
import logging
import math
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from framework.train.curves import draw_curves
from framework.train.options import TrainOptions
from framework.utils.errors import UserError, first_line
from framework.utils.files import read_lines, read_text, write_file, writing
from framework.utils.lazy import is_installed

logger = logging.getLogger(__name__)


class Reporter:
    """Made on rank 0 only. On a resume it forgets whatever was logged after ``step``, as those steps are redone."""

    def __init__(self, folder: Path, options: TrainOptions, config: Mapping[str, Any], step: int) -> None:
        self.folder = folder
        self.log_path = folder / "log.jsonl"
        self.records = [record for record in _read_log(self.log_path) if record["step"] <= step]
        write_file(self.log_path, "".join(json.dumps(record) + "\n" for record in self.records))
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
        if self.records:
            draw_curves(self.records, self.folder / "curves.png")

    def close(self) -> None:
        self.draw()
        if self.tensorboard:
            self.tensorboard.close()
        if self.wandb:
            self.wandb.finish()


def format_stats(stats: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in sorted(stats.items(), key=lambda item: item[0] != "loss"))


def _read_log(path: Path) -> list[dict[str, Any]]:
    records = []
    for _, line in read_lines(path) if path.exists() else ():
        with suppress(ValueError):  # a kill can cut the last line short
            records.append(json.loads(line))
    return records


def _start_wandb(folder: Path, project: str, config: Mapping[str, Any]) -> Any:
    import wandb

    id_path = folder / "wandb_id"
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
