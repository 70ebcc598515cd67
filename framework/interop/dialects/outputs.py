"""Their decoder, CTC layer and losses."""

from framework.interop.dialects.encoders import attention_sizes
from framework.interop.dialects.section import Flags, Section

_MODELS = ("espnet", "asr", "Conformer", "Transformer", "SANM", "Branchformer", "EBranchformer")
# These come here for their encoder with CTC alone, or to have their decoder refused.
_MODELS_WITH_PREDICTOR = ("Paraformer", "ParaformerStreaming", "paraformer_online", "paraformer_streaming", "SCAMA")
_TRANSFORMERS = ("transformer", "transformerdecoder")


def translate_outputs(config: Section, interctc_layers: list[int]) -> Flags:
    config.choose("model", "espnet", (*_MODELS, *_MODELS_WITH_PREDICTOR))
    config.require(preencoder=None, postencoder=None)
    config.ignore("the part is not in use", "preencoder_conf", "postencoder_conf")
    model = config.section("model_conf")
    model.require(sym_blank="<blank>", sym_space="<space>", sym_sos="<sos/eos>", sym_eos="<sos/eos>")
    model.require(aux_ctc=None, lang_token_id=-1, ignore_id=-1, share_embedding=False)
    model.ignore("error rates are always reported", "report_cer", "report_wer")
    model.ignore("there is no such stage", "extract_feats_in_collect_stats")
    model.ignore("features are always computed in float32", autocast_frontend=False)

    ctc_weight, name = model.take("ctc_weight", 0.5), config.take("decoder", None, str | None)
    if str(name).lower() == "transducer":
        ours = _transducer(config, model, ctc_weight)
    elif str(name).lower() in _TRANSFORMERS and ctc_weight != 1:
        ours = _attention(config, model, ctc_weight)
    else:
        if name and ctc_weight != 1:
            advice = "These are: transformer, transducer. To train the encoder with CTC alone, add --decoder none."
            config.refuse(f"decoder: {name}", advice)
        if ctc_weight != 1:
            config.note(
                "decoder", "there is no decoder, so the model is the encoder with CTC ALONE, and ctc_weight is 1"
            )
        config.ignore("there is no decoder", "decoder_conf", "predictor", "predictor_conf", "joint_net_conf")
        decoder_keys = ("lsm_weight", "length_normalized_loss", "predictor_weight", "predictor_bias", "sampling_ratio")
        model.ignore("there is no decoder", *decoder_keys, "use_1st_decoder_loss")
        ours = {"decoder": None, "model_conf": {}}
    ours["model_conf"] |= translate_interctc(model, interctc_layers)
    return ours | {"ctc_conf": translate_ctc(config.section("ctc_conf"))}


def has_known_decoder(config: Section) -> bool:
    return str(config.unread.get("decoder")).lower() in (*_TRANSFORMERS, "transducer")


def _attention(config: Section, model: Section, ctc_weight: float) -> Flags:
    config.ignore("the decoder is not a transducer", "joint_net_conf")
    conf = model.take_all(lsm_weight=0.0) | {"ctc_weight": ctc_weight}
    if ctc_weight == 0:
        conf["counted_positions"] = False
    conf["loss_reduction"] = "decoder_mean" if model.take("length_normalized_loss", False) else "sum"
    decoder_conf = translate_decoder(config.section("decoder_conf"))
    return {"decoder": "transformer", "decoder_conf": decoder_conf, "model_conf": conf}


def _transducer(config: Section, model: Section, ctc_weight: float) -> Flags:
    model.require(transducer_multi_blank_durations=[])
    model.ignore("a transducer's loss has no such setting", lsm_weight=0.0, length_normalized_loss=False)
    predictor, joint = config.section("decoder_conf"), config.section("joint_net_conf")
    joint.require(lin_dec_bias=True)
    conf = {
        "ctc_weight": ctc_weight,
        "monotonic": False,
        "predictor": predictor.choose("rnn_type", "lstm", ("lstm", "gru")),
        "predictor_size": predictor.take("hidden_size", 320),
        "predictor_layers": predictor.take("num_layers", 1),
        "predictor_dropout_rate": predictor.take("dropout", 0.0),
        "embedding_dropout_rate": predictor.take("dropout_embed", 0.0),
        "joint_size": joint.take("joint_space_size", 256),
        "joint_activation": joint.choose("joint_activation_type", "tanh", ("tanh", "relu", "swish")),
    }
    return {"model": "transducer", "model_conf": conf, "decoder": None}


def translate_interctc(model: Section, interctc_layers: list[int]) -> Flags:
    weight = model.take("interctc_weight", 0.0)
    if weight and interctc_layers:
        return {"interctc_weight": weight, "interctc_layers": interctc_layers}
    if weight or interctc_layers:
        model.note("interctc_weight", "no effect; it and encoder_conf.interctc_layer_idx need each other")
    return {}


def translate_decoder(conf: Section) -> Flags:
    conf.require(input_layer="embed", use_output_layer=True)
    conf.ignore("see --gradient_checkpointing", "gradient_checkpoint_layers")
    rate = conf.take("self_attention_dropout_rate", 0.0)
    conf.ignore("self_attention_dropout_rate is used there too", src_attention_dropout_rate=rate)
    return attention_sizes(conf) | conf.take_all(layer_drop_rate=0.0) | {"attention_dropout_rate": rate}


def translate_ctc(conf: Section) -> Flags:
    conf.ignore("the loss is PyTorch's, averaged over the clips", ctc_type="builtin", reduce=True)
    conf.ignore("a clip whose transcript does not fit is always left out", ignore_nan_grad=True, zero_infinity=True)
    conf.ignore(
        "there is no Bayes-risk CTC", brctc_risk_strategy="exp", brctc_group_strategy="end", brctc_risk_factor=0
    )
    return conf.take_all(dropout_rate=0.0)
