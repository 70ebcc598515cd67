"""What returns a loss. Each task has its own registry."""

from typing import TYPE_CHECKING

from framework.config.class_choices import ClassChoices
from framework.encoders import encoder_choices
from framework.frontends import frontend_choices
from framework.layers import normalize_choices, postencoder_choices, preencoder_choices, specaug_choices
from framework.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from framework.models.abs_model import AbsModel as AbsModel

__getattr__ = lazy_exports(AbsModel="framework.models.abs_model")

# The parts of the acoustic model, in the order that they run, and the config keys that describe them.
ACOUSTIC_CHOICES = (
    frontend_choices,
    normalize_choices,
    specaug_choices,
    preencoder_choices,
    encoder_choices,
    postencoder_choices,
)
ACOUSTIC_KEYS = tuple(choices.name + suffix for choices in ACOUSTIC_CHOICES for suffix in ("", "_conf"))
# The other commands' --model takes a trained model.
_PRETRAINED_ADVICE = "To start from a trained model, give it as --pretrained."

asr_model_choices = ClassChoices(
    "model",
    classes=dict(
        ctc_attention="framework.models.asr.ctc_attention:ASRModel",
        transducer="framework.models.asr.transducer:TransducerModel",
        paraformer="framework.models.asr.paraformer:ParaformerModel",
        sensevoice="framework.models.asr.sensevoice:SenseVoiceModel",
        whisper="framework.models.asr.whisper:WhisperModel",
    ),
    type_check="framework.models.asr:AbsASRModel",
    default="ctc_attention",
    supplied=("acoustic", "codec", "ctc", "decoder"),
    advice=_PRETRAINED_ADVICE,
)
ssl_model_choices = ClassChoices(
    "model",
    classes=dict(wav2vec2="framework.models.ssl.wav2vec2:Wav2Vec2", data2vec="framework.models.ssl.data2vec:Data2Vec"),
    type_check="framework.models.abs_model:AbsModel",
    default="wav2vec2",
    supplied=("acoustic",),
    advice=_PRETRAINED_ADVICE,
)
pronunciation_model_choices = ClassChoices(
    "model",
    classes=dict(
        ctc="framework.models.pronunciation.ctc:PronunciationModel", rater="framework.models.pronunciation.rater:Rater"
    ),
    type_check="framework.models.pronunciation.ctc:PronunciationModel",
    default="ctc",
    supplied=("acoustic", "codec", "ctc"),
    advice=_PRETRAINED_ADVICE,
)
