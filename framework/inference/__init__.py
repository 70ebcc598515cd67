"""Using a trained model. What all families share is here, and each family's decoding in a package of its own."""

from typing import TYPE_CHECKING

from framework.config.class_choices import ClassChoices
from framework.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from framework.inference.decoding import AbsDecoding as AbsDecoding
    from framework.inference.decoding import UtteranceDecoding as UtteranceDecoding

__getattr__ = lazy_exports(AbsDecoding="framework.inference.decoding", UtteranceDecoding="framework.inference.decoding")

# A model's ``decoding`` attribute is one of these names.
decoding_choices = ClassChoices(
    "decoding",
    classes=dict(
        ctc="framework.inference.ctc.decoding:CTCDecoding",
        attention="framework.inference.attention.decoding:AttentionDecoding",
        transducer="framework.inference.transducer.decoding:TransducerDecoding",
        paraformer="framework.inference.paraformer:ParaformerDecoding",
        sensevoice="framework.inference.ctc.sensevoice:SenseVoiceDecoding",
        whisper="framework.inference.whisper.decoding:WhisperDecoding",
    ),
    type_check="framework.inference.decoding:AbsDecoding",
    default="ctc",
)
