"""Their decoder, CTC layer and losses."""

from framework.interop.dialects.encoders import attention_sizes
from framework.interop.dialects.section import Flags, Section

_HYBRID_MODELS = ("espnet", "asr", "Conformer", "Transformer", "SANM")
_PREDICTOR_MODELS = ("Paraformer", "ParaformerStreaming", "paraformer_online", "paraformer_streaming", "SCAMA")


def translate_outputs(config: Section, interctc_layers: list[int]) -> Flags:
    has_predictor = config.choose(
        "model", "espnet", dict.fromkeys(_HYBRID_MODELS, False) | dict.fromkeys(_PREDICTOR_MODELS, True)
    )
    config.require(preencoder=None, postencoder=None)
    config.ignore("the part is not in use", "preencoder_conf", "postencoder_conf")
    model = config.section("model_conf")
    model.require(sym_blank="<blank>", sym_space="<space>", sym_sos="<sos/eos>", sym_eos="<sos/eos>")
    model.require(aux_ctc=None, lang_token_id=-1, ignore_id=-1, share_embedding=False)
    model.ignore("error rates are always reported", "report_cer", "report_wer")
    model.ignore("there is no such stage", "extract_feats_in_collect_stats")
    model.ignore("features are always computed in float32", autocast_frontend=False)

    ctc_weight, name = model.take("ctc_weight", 0.5), config.take("decoder", None, str | None)
    ours: Flags = {"decoder": None, "model_conf": {}}
    if not has_predictor and str(name).lower() in ("transformer", "transformerdecoder") and ctc_weight != 1:
        if ctc_weight == 0:
            model.refuse("ctc_weight: 0", "Every model here has a CTC layer; train with --model_conf ctc_weight=0.3.")
        per_token = model.take("length_normalized_loss", False)
        ours["decoder"], ours["decoder_conf"] = "transformer", _decoder(config.section("decoder_conf"))
        ours["model_conf"] = model.take_all(lsm_weight=0.0) | {"ctc_weight": ctc_weight}
        ours["model_conf"]["loss_reduction"] = "decoder_mean" if per_token else "sum"
    else:
        if ctc_weight != 1:
            missing = "Paraformer's predictor and decoder are" if has_predictor else f"the decoder '{name}' is"
            reason = f"{missing} not supported" if name or has_predictor else "there is no decoder"
            config.note("decoder", f"{reason}, so the model is the encoder with CTC ALONE, and ctc_weight is 1")
        config.ignore("there is no decoder", "decoder_conf", "predictor", "predictor_conf", "joint_net_conf")
        decoder_keys = ("lsm_weight", "length_normalized_loss", "predictor_weight", "predictor_bias", "sampling_ratio")
        model.ignore("there is no decoder", *decoder_keys, "use_1st_decoder_loss")
    config.require(joint_net_conf=None)

    weight = model.take("interctc_weight", 0.0)
    if weight and interctc_layers:
        ours["model_conf"] |= {"interctc_weight": weight, "interctc_layers": interctc_layers}
    elif weight or interctc_layers:
        model.note("interctc_weight", "no effect; it and encoder_conf.interctc_layer_idx need each other")
    return ours | {"ctc_conf": _ctc(config.section("ctc_conf"))}


def _decoder(conf: Section) -> Flags:
    conf.require(input_layer="embed", use_output_layer=True)
    conf.ignore("see --gradient_checkpointing", "gradient_checkpoint_layers")
    rate = conf.take("self_attention_dropout_rate", 0.0)
    conf.ignore("self_attention_dropout_rate is used there too", src_attention_dropout_rate=rate)
    return attention_sizes(conf) | conf.take_all(layer_drop_rate=0.0) | {"attention_dropout_rate": rate}


def _ctc(conf: Section) -> Flags:
    conf.ignore("the loss is PyTorch's, averaged over the clips", ctc_type="builtin", reduce=True)
    conf.ignore("a clip whose transcript does not fit is always left out", ignore_nan_grad=True, zero_infinity=True)
    conf.ignore(
        "there is no Bayes-risk CTC", brctc_risk_strategy="exp", brctc_group_strategy="end", brctc_risk_factor=0
    )
    return conf.take_all(dropout_rate=0.0)
