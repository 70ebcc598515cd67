"""Recognition models, a file for each family."""

from framework.models.asr.ctc_attention import ASRModel

__all__ = ["ASRModel"]
