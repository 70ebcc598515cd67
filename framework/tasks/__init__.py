"""Tasks wire data, a model and the trainer together. Importing them does not import torch."""

from framework.config.class_choices import ClassChoices
from framework.tasks.abs_task import AbsTask
from framework.tasks.asr import ASRTask
from framework.tasks.pronunciation import PronunciationTask

__all__ = ["AbsTask", "ASRTask", "PronunciationTask", "task_choices"]

task_choices = ClassChoices(
    "task", classes=dict(asr=ASRTask, pronunciation=PronunciationTask), type_check=AbsTask, default="asr"
)
