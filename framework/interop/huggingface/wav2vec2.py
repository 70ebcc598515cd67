"""wav2vec2, XLS-R, MMS, HuBERT and WavLM checkpoints of ``transformers``, to and from our model."""

import logging
from pathlib import Path
from typing import Any

import torch

from framework.encoders import WAVEFORM_NORM
from framework.interop.huggingface.hub import CONFIG_FILE, SENTENCEPIECE_FILES, read_json, write_repository
from framework.interop.huggingface.tokenizer import VOCABULARY_FILE, read_tokenizer, tokenizer_files
from framework.interop.renaming import fuse_attention, nested, rename, split_attention
from framework.models.storage import StoredModel, Weights
from framework.text.tokenizers import PHONOLOGIES
from framework.text.vocabulary import Vocabulary
from framework.utils.errors import UserError
from framework.utils.files import write_file

logger = logging.getLogger(__name__)

# Our encoder_conf key: theirs, and the value that they assume when it is absent.
_SETTINGS = {
    "output_size": ("hidden_size", 768),
    "attention_heads": ("num_attention_heads", 12),
    "linear_units": ("intermediate_size", 3072),
    "num_blocks": ("num_hidden_layers", 12),
    "normalize_before": ("do_stable_layer_norm", False),
    "conv_channels": ("conv_dim", [512] * 7),
    "conv_kernels": ("conv_kernel", [10, 3, 3, 3, 3, 2, 2]),
    "conv_strides": ("conv_stride", [5, 2, 2, 2, 2, 2, 2]),
    "conv_bias": ("conv_bias", False),
    "conv_norm": ("feat_extract_norm", "group"),
    "position_kernel": ("num_conv_pos_embeddings", 128),
    "position_groups": ("num_conv_pos_embedding_groups", 16),
    "dropout_rate": ("hidden_dropout", 0.1),
    "attention_dropout_rate": ("attention_dropout", 0.1),
    "activation_dropout_rate": ("activation_dropout", 0.1),
    "projection_dropout_rate": ("feat_proj_dropout", 0.0),
    "layer_drop_rate": ("layerdrop", 0.1),
    "mask_time_prob": ("mask_time_prob", 0.05),
    "mask_time_length": ("mask_time_length", 10),
    "mask_time_min_spans": ("mask_time_min_masks", 2),
    "mask_channel_prob": ("mask_feature_prob", 0.0),
    "mask_channel_length": ("mask_feature_length", 10),
}
# By the model_type, which is also our variant and their prefix for its weights: how its classes' names start.
CLASS_NAMES = {"wav2vec2": "Wav2Vec2", "hubert": "Hubert", "wavlm": "WavLM"}
_WITHOUT_PRETRAINING_CLASS = ("hubert", "wavlm")
_VARIANT_SETTINGS: dict[str, dict[str, tuple[str, Any]]] = {
    "wav2vec2": {},
    "hubert": {"projection_norm": ("feat_proj_layer_norm", True)},
    "wavlm": {"position_buckets": ("num_buckets", 320), "max_bucket_distance": ("max_bucket_distance", 800)},
}
# As _SETTINGS, for model_conf in pretraining.
_PRETRAINING_SETTINGS = {
    "codebook_groups": ("num_codevector_groups", 2),
    "codebook_entries": ("num_codevectors_per_group", 320),
    "codebook_size": ("codevector_dim", 256),
    "projection_size": ("proj_codevector_dim", 256),
    "num_negatives": ("num_negatives", 100),
    "logit_temperature": ("contrastive_logits_temperature", 0.1),
    "diversity_weight": ("diversity_loss_weight", 0.1),
    "quantizer_dropout_rate": ("feat_quantizer_dropout", 0.0),
}
# Settings that our encoder has only one value for.
_FIXED = {
    "hidden_act": "gelu",
    "feat_extract_activation": "gelu",
    "layer_norm_eps": 1e-5,
    "add_adapter": False,
    "conv_pos_batch_norm": False,
}
_ENCODER_NAMES = {
    "masked_spec_embed": "mask_embedding",
    "feature_extractor.conv_layers.#.conv": "cnn.convs.#",
    "feature_extractor.conv_layers.#.layer_norm": "cnn.norms.#",
    "feature_projection.layer_norm": "cnn_norm",
    "feature_projection.projection": "projection",
    "encoder.pos_conv_embed.conv.weight_g": "positions.magnitude",
    "encoder.pos_conv_embed.conv.weight_v": "positions.direction",
    # The newer spelling comes second, so it is the one exported.
    "encoder.pos_conv_embed.conv.parametrizations.weight.original0": "positions.magnitude",
    "encoder.pos_conv_embed.conv.parametrizations.weight.original1": "positions.direction",
    "encoder.pos_conv_embed.conv.bias": "positions.bias",
    "encoder.layer_norm": "norm",
    "encoder.layers.#.attention.query_key_value": "layers.#.attention.query_key_value",
    "encoder.layers.#.attention.out_proj": "layers.#.attention.output",
    "encoder.layers.#.layer_norm": "layers.#.attention_norm",
    "encoder.layers.#.feed_forward.intermediate_dense": "layers.#.feed_forward.expand",
    "encoder.layers.#.feed_forward.output_dense": "layers.#.feed_forward.contract",
    "encoder.layers.#.final_layer_norm": "layers.#.feed_forward_norm",
    "encoder.layers.0.attention.rel_attn_embed": "distances.embedding",
    "encoder.layers.#.attention.gru_rel_pos_linear": "layers.#.attention.gate",
    "encoder.layers.#.attention.gru_rel_pos_const": "layers.#.attention.gate_scale",
    "encoder.layers.#.adapter_layer.norm": "layers.#.adapter_norm",
    "encoder.layers.#.adapter_layer.linear_1": "layers.#.adapter.expand",
    "encoder.layers.#.adapter_layer.linear_2": "layers.#.adapter.contract",
}
_HEAD_NAMES = {
    "lm_head": "ctc.output",
    "quantizer.weight_proj": "quantizer.scores",
    "quantizer.codevectors": "quantizer.codebook",
    "project_q": "project_targets",
    "project_hid": "project_outputs",
}


def _names(variant: str) -> dict[str, str]:
    return nested(variant, "acoustic.encoder", _ENCODER_NAMES) | _HEAD_NAMES


def _has_room_for_adapters(conf: dict[str, Any]) -> bool:
    """Their other layers ignore adapter_attn_dim."""
    return conf["normalize_before"] and conf["variant"] != "wavlm"


def import_config(folder: Path, source: object, is_recognizer: bool | None = None) -> dict[str, Any]:
    theirs = read_json(folder / CONFIG_FILE)
    config = _architecture(folder, source, _claims_ctc(theirs) if is_recognizer is None else is_recognizer)
    if config["task"] == "asr" and (folder / VOCABULARY_FILE).exists():
        config |= read_tokenizer(folder, theirs.get("vocab_size", 32), theirs.get("pad_token_id", 0))
    return config


def _architecture(folder: Path, source: object, is_recognizer: bool) -> dict[str, Any]:
    theirs = read_json(folder / CONFIG_FILE)
    for key, supported in _FIXED.items():
        if theirs.get(key, supported) != supported:
            raise UserError(f"{source}: {key} is {theirs[key]}, and only {supported} is supported")
    variant = theirs["model_type"]
    settings = _SETTINGS | _VARIANT_SETTINGS[variant]
    encoder_conf = {ours: theirs.get(key, default) for ours, (key, default) in settings.items()} | {"variant": variant}
    if _has_room_for_adapters(encoder_conf):
        encoder_conf["adapter_size"] = theirs.get("adapter_attn_dim") or 0
    if not theirs.get("apply_spec_augment", True):
        encoder_conf |= {"mask_time_prob": 0.0, "mask_channel_prob": 0.0}
    audio = read_json(folder / "preprocessor_config.json")
    audio |= read_json(folder / "processor_config.json").get("feature_extractor", {})
    normalize = audio.get("do_normalize", True)
    if is_recognizer:
        task = {"task": "asr", "specaug": None, "ctc_conf": {"dropout_rate": theirs.get("final_dropout", 0.1)}}
    else:
        model_conf = {ours: theirs.get(key, default) for ours, (key, default) in _PRETRAINING_SETTINGS.items()}
        task = {"task": "ssl", "model": "wav2vec2", "model_conf": model_conf}
    return task | {
        "sample_rate": audio.get("sampling_rate", 16000),
        "frontend": None,
        "normalize": "utterance_mvn" if normalize else None,
        "normalize_conf": WAVEFORM_NORM if normalize else {},
        "encoder": "wav2vec2",
        "encoder_conf": encoder_conf,
    }


def _claims_ctc(theirs: dict[str, Any]) -> bool:
    return "ForCTC" in str(theirs.get("architectures"))


def import_weights(theirs: Weights, source: object) -> Weights:
    prefix = next((name.partition(".")[0] for name in theirs if name.partition(".")[0] in CLASS_NAMES), None)
    if prefix is None:  # a bare encoder, such as HubertModel
        prefix, theirs = "wav2vec2", {f"wav2vec2.{name}": tensor for name, tensor in theirs.items()}
    weights = rename(fuse_attention(theirs, source), _names(prefix), source)
    # Checkpoints that were saved with masking off have no mask embedding; only training uses it.
    if (bias := weights.get("acoustic.encoder.projection.bias")) is not None:
        fresh = torch.rand(bias.shape, generator=torch.Generator().manual_seed(0))
        weights.setdefault("acoustic.encoder.mask_embedding", fresh)
    return weights


def import_model(folder: Path, checkpoint: Weights, source: object) -> StoredModel:
    theirs = read_json(folder / CONFIG_FILE)
    config = _architecture(folder, source, is_recognizer="lm_head.weight" in checkpoint)
    weights = import_weights(checkpoint, source)
    if config["task"] == "asr":
        weights = {name: tensor for name, tensor in weights.items() if name.startswith(("acoustic.", "ctc."))}
        config |= read_tokenizer(folder, len(weights["ctc.output.weight"]), theirs.get("pad_token_id", 0))
    elif _claims_ctc(theirs):
        raise UserError(f"{source} lacks weights that the model needs: lm_head.weight")
    return StoredModel(config, weights)


def export_model(stored: StoredModel, folder: Path) -> None:
    """Write a recogniser for its variant's CTC class, and of another model its encoder and any pretraining heads."""
    config, weights = stored.config, stored.weights
    has_ctc = config.get("token_list") and any(name.startswith("ctc.") for name in weights)
    vocabulary = Vocabulary.load(config["token_list"]) if has_ctc else None
    needed = {"ctc": "linear", "preencoder": None, "postencoder": None}
    for key, value in needed.items():
        if config.get(key, value) != value:
            raise UserError(f"--format hf needs a model with {key} {value or 'none'}, and this one has {config[key]}")
    if config.get("token_type") in PHONOLOGIES:
        raise UserError("--format hf needs a recogniser, and this is a pronunciation model")
    _check_normalization(config)
    if config.get("decoder"):
        logger.warning("transformers has no place for the attention decoder, so the export has the CTC layer alone")
    conf = config["encoder_conf"]
    theirs, names = _encoder_config(conf), _names(conf["variant"])
    if conf["variant"] in _WITHOUT_PRETRAINING_CLASS:
        weights = {name: tensor for name, tensor in weights.items() if name.startswith(("acoustic.", "ctc."))}
    audio = {
        "feature_extractor_type": "Wav2Vec2FeatureExtractor",
        "feature_size": 1,
        "sampling_rate": config["sample_rate"],
        "do_normalize": config["normalize"] is not None,
        "padding_value": 0.0,
        "return_attention_mask": conf["conv_norm"] == "layer",
    }
    files = {"preprocessor_config.json": audio, CONFIG_FILE: theirs}
    if vocabulary is None:
        theirs |= _pretraining_config(config, has_quantizer="quantizer.codebook" in weights)
    else:
        theirs |= _recognizer_config(config, vocabulary)
        audio["processor_class"] = "Wav2Vec2Processor"
        files = tokenizer_files(vocabulary, config["token_type"]) | files
        if config["token_type"] == "bpe":
            write_file(folder / SENTENCEPIECE_FILES[0], Path(config["bpemodel"]).read_bytes())
    # transformers has no place for a decoder, a teacher or schedules, nor for a mask embedding that is never used.
    weights = {name: tensor for name, tensor in weights.items() if name.startswith(("acoustic.", *names.values()))}
    if not (theirs["mask_time_prob"] or theirs["mask_feature_prob"]):
        del weights["acoustic.encoder.mask_embedding"]
    weights = split_attention(rename(weights, {ours: name for name, ours in names.items()}, "the model"))
    write_repository(folder, files, weights)


def _encoder_config(conf: dict[str, Any]) -> dict[str, Any]:
    variant = conf["variant"]
    if conf["adapter_size"] and not _has_room_for_adapters(conf):
        raise UserError("--format hf has a place for adapters only with normalize_before, and not in WavLM")
    if not conf["projection_norm"] and variant != "hubert":
        raise UserError("--format hf has projection_norm false only for the variant hubert")
    theirs = {key: conf[ours] for ours, (key, _) in (_SETTINGS | _VARIANT_SETTINGS[variant]).items()}
    return {"model_type": variant, "adapter_attn_dim": conf["adapter_size"] or None} | theirs


def _check_normalization(config: dict[str, Any]) -> None:
    conf = config["normalize_conf"]
    if config["encoder_conf"]["conv_norm"] == "group":  # eps changes a clip's scale, which that norm takes out again
        conf = conf | {"eps": WAVEFORM_NORM["eps"]}
    if config["normalize"] and (config["normalize"], conf) != ("utterance_mvn", WAVEFORM_NORM):
        raise UserError("--format hf needs a model with normalize none, or utterance_mvn with eps 1e-7")


def _recognizer_config(config: dict[str, Any], vocabulary: Vocabulary) -> dict[str, Any]:
    return {
        "architectures": [CLASS_NAMES[config["encoder_conf"]["variant"]] + "ForCTC"],
        "final_dropout": config["ctc_conf"]["dropout_rate"],
        "ctc_loss_reduction": config["model_conf"]["loss_reduction"],
        "vocab_size": len(vocabulary),
        "pad_token_id": vocabulary.blank_id,
        "bos_token_id": None,
        "eos_token_id": None,
    }


def _pretraining_config(config: dict[str, Any], has_quantizer: bool) -> dict[str, Any]:
    # With masking off, transformers would discard the mask embedding that pretraining has learnt.
    theirs = {"mask_time_prob": config["encoder_conf"]["mask_time_prob"] or _SETTINGS["mask_time_prob"][1]}
    if not has_quantizer:
        return theirs | {"architectures": [CLASS_NAMES[config["encoder_conf"]["variant"]] + "Model"]}
    theirs |= {key: config["model_conf"][ours] for ours, (key, _) in _PRETRAINING_SETTINGS.items()}
    return theirs | {"architectures": ["Wav2Vec2ForPreTraining"]}
