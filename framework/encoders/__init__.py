"""The one encoder registry, shared by every task."""

from typing import TYPE_CHECKING

from framework.config.class_choices import ClassChoices
from framework.utils.lazy import lazy_exports

if TYPE_CHECKING:
    from framework.encoders.abs_encoder import AbsEncoder as AbsEncoder
    from framework.encoders.padding_contract import PaddingContractError as PaddingContractError
    from framework.encoders.padding_contract import check_padding_contract as check_padding_contract

__getattr__ = lazy_exports(
    AbsEncoder="framework.encoders.abs_encoder",
    PaddingContractError="framework.encoders.padding_contract",
    check_padding_contract="framework.encoders.padding_contract",
)

# The normalize_conf of utterance_mvn that encoders of the waveform are trained with.
WAVEFORM_NORM = {"norm_vars": True, "eps": 1e-7}

encoder_choices = ClassChoices(
    "encoder",
    classes=dict(
        conformer="framework.encoders.conformer:ConformerEncoder",
        streaming_conformer="framework.encoders.streaming_conformer:StreamingConformerEncoder",
        e_branchformer="framework.encoders.branchformer:EBranchformerEncoder",
        branchformer="framework.encoders.branchformer:BranchformerEncoder",
        rnn="framework.encoders.rnn:RNNEncoder",
        sanm="framework.encoders.sanm:SANMEncoder",
        sanm_chunk_opt="framework.encoders.sanm_chunk:SANMChunkEncoder",
        sensevoice="framework.encoders.sensevoice:SenseVoiceEncoder",
        transformer="framework.encoders.transformer:TransformerEncoder",
        wav2vec2="framework.encoders.wav2vec2:Wav2Vec2Encoder",
        mfcca_enc="framework.encoders.mfcca:MFCCAEncoder",
        data2vec_encoder="framework.encoders.data2vec:Data2VecEncoder",
        whisper="framework.encoders.whisper:WhisperEncoder",
    ),
    type_check="framework.encoders.abs_encoder:AbsEncoder",
    default="conformer",
    supplied=("input_size",),
)
