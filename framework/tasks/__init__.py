"""Tasks wire data, a model and the trainer together. Importing them does not import torch."""

from framework.config.class_choices import ClassChoices
from framework.tasks.abs_task import AbsTask
from framework.tasks.asr import ASRTask

__all__ = ["AbsTask", "ASRTask", "task_choices"]

task_choices = ClassChoices("task", classes=dict(asr=ASRTask), type_check=AbsTask, default="asr")
