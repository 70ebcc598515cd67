"""Recognition models, a file for each family."""

from framework.models.asr.abs_asr_model import AbsASRModel
from framework.models.asr.ctc_attention import ASRModel

__all__ = ["AbsASRModel", "ASRModel"]
