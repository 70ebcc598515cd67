"""The outputs and losses of the models that FunASR has and ESPnet lacks: Paraformer and SenseVoice."""

from framework.config.argument_types import means_none
from framework.interop.dialects.encoders import TENSORFLOW_KEYS
from framework.interop.dialects.outputs import translate_ctc, translate_decoder, translate_interctc, translate_outputs
from framework.interop.dialects.section import Flags, Section

# In lower case, as version 1 and the flat configs before it name them.
PARAFORMERS = ("paraformer", "bicifparaformer", "bicif_paraformer", "seacoparaformer")
SENSEVOICE = "sensevoicesmall"
_DECODERS = dict.fromkeys(("ParaformerSANMDecoder", "paraformer_decoder_sanm"), "sanm")
_DECODERS |= dict.fromkeys(("ParaformerSANDecoder", "paraformer_decoder_san"), "transformer")
_PREDICTOR_VERSIONS = dict(CifPredictor=1, CifPredictorV2=2, CifPredictorV3=3)
_PREDICTOR_VERSIONS |= dict(cif_predictor=1, cif_predictor_v2=2, cif_predictor_v3=3)
_HOTWORD_KEYS = """inner_dim bias_encoder_type bias_encoder_bid bias_encoder_dropout_rate seaco_lsm_weight seaco_weight
    seaco_length_normal seaco_length_normalized_loss train_decoder NO_BIAS"""
_NO_HOTWORDS = "SeACo's hotword module is left out, and the Paraformer under it is trained"


def model_name(config: Section) -> str:
    return str(config.unread.get("model")).lower()


def translate_family(config: Section, interctc_layers: list[int], is_flat: bool) -> Flags:
    name, has_decoder = model_name(config), not means_none(config.unread.get("decoder"))
    if not (name == SENSEVOICE or name in PARAFORMERS and has_decoder):
        return translate_outputs(config, interctc_layers)
    config.take("model", None)
    model = config.section("model_conf")
    model.require(blank_id=0, sos=1, eos=2, ignore_id=-1)
    ours = _sensevoice(model) if name == SENSEVOICE else _paraformer(config, model, interctc_layers, is_flat)
    return ours | {"ctc_conf": translate_ctc(config.section("ctc_conf"))}


def _sensevoice(model: Section) -> Flags:
    model.ignore("the tags' loss is their plain mean", length_normalized_loss=True, lsm_weight=0.0)
    return {"model": "sensevoice", "model_conf": {}, "decoder": None}


def _paraformer(config: Section, model: Section, interctc_layers: list[int], is_flat: bool) -> Flags:
    model.require(share_embedding=False)
    model.ignore(_NO_HOTWORDS, *_HOTWORD_KEYS.split())
    config.ignore(_NO_HOTWORDS, "seaco_decoder", "seaco_decoder_conf")
    conf = model.take_all(ctc_weight=0.5, lsm_weight=0.0, predictor_weight=0.0, sampling_ratio=0.2)
    conf["loss_reduction"] = "decoder_mean" if model.take("length_normalized_loss", False) else "sum"
    conf["predicts_end"] = model.take("predictor_bias", 0) == 1
    if is_flat:
        conf["trains_first_pass"] = model.take("use_1st_decoder_loss", False)
    else:
        model.ignore("nor has it any in FunASR since version 1", use_1st_decoder_loss=False)
    conf |= _predictor(config) | translate_interctc(model, interctc_layers)

    decoder = config.choose("decoder", None, _DECODERS)
    decoder_conf = (_sanm_decoder if decoder == "sanm" else translate_decoder)(config.section("decoder_conf"))
    return {"model": "paraformer", "model_conf": conf, "decoder": decoder, "decoder_conf": decoder_conf}


def _predictor(config: Section) -> Flags:
    version, conf = config.choose("predictor", None, _PREDICTOR_VERSIONS), config.section("predictor_conf")
    conf.take("idim", 0)  # the encoder's size
    conf.require(threshold=1.0, smooth_factor=1.0, noise_threshold=0)
    conf.ignore("it names TensorFlow weights", *TENSORFLOW_KEYS)
    conf.ignore("each clip's tail follows its own last frame", tail_mask=True)
    ours = {
        "predictor": "depthwise" if version == 1 else "dense",
        "predictor_context": [conf.take("l_order", 1), conf.take("r_order", 1)],
        "predictor_dropout_rate": conf.take("dropout", 0.1),
        # With no tail, they round the count.
        "tail_threshold": conf.take("tail_threshold", 0.45 if version == 1 else 0.0) or 0.5,
    }
    if version < 3:
        return ours
    conf.choose("upsample_type", "cnn", ["cnn_blstm"])
    if conf.take("use_cif1_cnn", True):
        conf.refuse("use_cif1_cnn: true", "Only false is.")
    return ours | {
        "timestamp_upsampling": conf.take("upsample_times", 5),
        "timestamp_scale": conf.take("smooth_factor2", 1.0),
        "timestamp_floor": conf.take("noise_threshold2", 0.0),
    }


def _sanm_decoder(conf: Section) -> Flags:
    conf.require(wo_input_layer=False, lora_list=None, layer_drop_rate=0.0)
    conf.ignore("it names TensorFlow weights", *TENSORFLOW_KEYS)
    ours = {key: value for key, value in translate_decoder(conf).items() if key != "layer_drop_rate"}
    attending, kernel = conf.take("att_layer_num", 6), conf.take("kernel_size", 21)
    shift = conf.take("sanm_shfit", conf.take("sanm_shift", 0, int | None), int | None)
    ours |= {"attention_blocks": attending, "num_blocks": max(ours["num_blocks"], attending)}
    return ours | {"memory_kernel": kernel, "memory_shift": (kernel - 1) // 2 if shift is None else shift}
