"""Front ends turn a waveform into features."""

from typing import TYPE_CHECKING

from framework.config.class_choices import ClassChoices
from framework.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from framework.frontends.abs_frontend import AbsFrontend as AbsFrontend

__getattr__ = lazy_exports(AbsFrontend="framework.frontends.abs_frontend")

frontend_choices = ClassChoices(
    "frontend",
    classes=dict(
        log_mel="framework.frontends.log_mel:LogMel",
        kaldi_fbank="framework.frontends.kaldi_fbank:KaldiFbank",
        whisper="framework.frontends.whisper:WhisperLogMel",
    ),
    type_check="framework.frontends.abs_frontend:AbsFrontend",
    default="log_mel",
    optional=True,
    supplied=("sample_rate",),
)
