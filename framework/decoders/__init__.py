"""What turns encoder frames into tokens: CTC output layers and attention decoders."""

from typing import TYPE_CHECKING

from framework.config.class_choices import ClassChoices
from framework.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from framework.decoders.abs_decoder import AbsDecoder as AbsDecoder
    from framework.decoders.ctc import AbsCTC as AbsCTC

__getattr__ = lazy_exports(AbsDecoder="framework.decoders.abs_decoder", AbsCTC="framework.decoders.ctc")

decoder_choices = ClassChoices(
    "decoder",
    classes=dict(
        transformer="framework.decoders.transformer:TransformerDecoder",
        sanm="framework.decoders.sanm:SANMDecoder",
        whisper="framework.decoders.whisper:WhisperDecoder",
    ),
    type_check="framework.decoders.abs_decoder:AbsDecoder",
    supplied=("vocab_size", "encoder_output_size"),
)
ctc_choices = ClassChoices(
    "ctc",
    classes=dict(
        linear="framework.decoders.ctc:LinearCTC",
        syllable="framework.decoders.syllable_ctc:SyllableCTC",
        pitch="framework.decoders.pitch_ctc:PitchCTC",
    ),
    type_check="framework.decoders.ctc:AbsCTC",
    default="linear",
    supplied=("vocabulary", "encoder_output_size", "pitch_size"),
)
