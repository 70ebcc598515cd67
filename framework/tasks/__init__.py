"""Tasks wire data, a model and the trainer together. Importing them does not import torch."""

from framework.config.class_choices import ClassChoices
from framework.tasks.abs_task import AbsTask
from framework.tasks.asr import ASRTask
from framework.tasks.pronunciation import PronunciationTask
from framework.tasks.ssl import SSLTask

__all__ = ["AbsTask", "ASRTask", "PronunciationTask", "SSLTask", "task_choices"]

task_choices = ClassChoices(
    "task", classes=dict(asr=ASRTask, pronunciation=PronunciationTask, ssl=SSLTask), type_check=AbsTask, default="asr"
)
