"""Whisper checkpoints of ``transformers``, in and out. One with no decoder or tokenizer gives its encoder alone."""

import json
import logging
from pathlib import Path
from typing import Any

import torch

from framework.encoders.whisper import whisper_positions
from framework.interop.huggingface.hub import CONFIG_FILE, read_json, write_repository
from framework.interop.huggingface.whisper_tokenizer import has_tokenizer, language_code, read_tokenizer
from framework.interop.renaming import FAIRSEQ_LAYER, fuse_attention, nested, rename, split_attention
from framework.models.storage import StoredModel, Weights
from framework.text.whisper import END_OF_TEXT, WhisperCodec
from framework.utils.errors import UserError

logger = logging.getLogger(__name__)

_GENERATION_FILE = "generation_config.json"
# Our conf key: theirs, and the value that they assume when it is absent.
_ENCODER_SETTINGS = {
    "output_size": ("d_model", 384),
    "attention_heads": ("encoder_attention_heads", 6),
    "linear_units": ("encoder_ffn_dim", 1536),
    "num_blocks": ("encoder_layers", 4),
    "stored_positions": ("max_source_positions", 1500),
}
_DECODER_SETTINGS = {
    "attention_heads": ("decoder_attention_heads", 6),
    "linear_units": ("decoder_ffn_dim", 1536),
    "num_blocks": ("decoder_layers", 4),
    "max_length": ("max_target_positions", 448),
    "tie_output": ("tie_word_embeddings", True),
}
_ENCODER_NAMES = {
    "conv1": "first_conv",
    "conv2": "second_conv",
    "embed_positions.weight": "positions",
    "layer_norm": "norm",
    **nested("layers.#", "layers.#", FAIRSEQ_LAYER),
}
_DECODER_NAMES = {
    "embed_tokens": "embedding",
    "embed_positions": "positions",
    "layer_norm": "norm",
    "layers.#.self_attn.query_key_value": "layers.#.self_attention.query_key_value",
    "layers.#.self_attn.out_proj": "layers.#.self_attention.output",
    "layers.#.self_attn_layer_norm": "layers.#.self_attention_norm",
    "layers.#.encoder_attn.query": "layers.#.cross_attention.query",
    "layers.#.encoder_attn.key_value": "layers.#.cross_attention.key_value",
    "layers.#.encoder_attn.out_proj": "layers.#.cross_attention.output",
    "layers.#.encoder_attn_layer_norm": "layers.#.cross_attention_norm",
    "layers.#.fc1": "layers.#.feed_forward.expand",
    "layers.#.fc2": "layers.#.feed_forward.contract",
    "layers.#.final_layer_norm": "layers.#.feed_forward_norm",
}
_NAMES = nested("encoder", "acoustic.encoder", _ENCODER_NAMES) | nested("decoder", "decoder", _DECODER_NAMES)
_NAMES |= {"proj_out": "decoder.output"}
_FRAMES_PER_SECOND = 50
_ENGLISH_ONLY_END_ID = 50256  # those models have GPT-2's tokens
_NEEDED = {"decoder": "whisper", "frontend": "whisper", "normalize": None, "preencoder": None, "postencoder": None}


def import_config(folder: Path, source: object) -> dict[str, Any]:
    config = _encoder_config(folder, source)
    return config | _decoder_config(folder, config) if has_tokenizer(folder) else config


def _settings(theirs: dict[str, Any], table: dict[str, Any]) -> dict[str, Any]:
    return {ours: theirs.get(key, default) for ours, (key, default) in table.items()}


def _encoder_config(folder: Path, source: object) -> dict[str, Any]:
    theirs = read_json(folder / CONFIG_FILE)
    if theirs.get("activation_function", "gelu") != "gelu":
        raise UserError(f"{source}: activation_function is {theirs['activation_function']}, and only gelu is supported")
    return {
        "task": "asr",
        "sample_rate": 16000,
        "frontend": "whisper",
        "frontend_conf": {"n_mels": theirs.get("num_mel_bins", 80)},
        "normalize": None,
        "encoder": "whisper",
        "encoder_conf": _settings(theirs, _ENCODER_SETTINGS),
    }


def _decoder_config(folder: Path, encoder_config: dict[str, Any]) -> dict[str, Any]:
    try:
        return _read_decoder_config(folder, encoder_config)
    except (TypeError, ValueError) as error:
        raise UserError(f"{folder}: a setting in {CONFIG_FILE} or {_GENERATION_FILE} is malformed: {error}") from None


def _read_decoder_config(folder: Path, encoder_config: dict[str, Any]) -> dict[str, Any]:
    theirs, generation = read_json(folder / CONFIG_FILE), read_json(folder / _GENERATION_FILE)
    tokenizer, tokens = read_tokenizer(folder, theirs.get("vocab_size", 51865))
    decoder_conf = _settings(theirs, _DECODER_SETTINGS)
    settings = theirs | generation  # older checkpoints have them all in config.json
    multilingual = settings.get("is_multilingual", tokens[_ENGLISH_ONLY_END_ID:][:1] != [END_OF_TEXT])
    model_conf = {
        "pad_input": True,
        "window_seconds": encoder_config["encoder_conf"]["stored_positions"] / _FRAMES_PER_SECOND,
        "multilingual": multilingual,
    }
    for key in ("suppress_tokens", "begin_suppress_tokens"):
        model_conf[key] = [index for index in settings.get(key) or () if 0 <= index < len(tokens)]
    heads = settings.get("alignment_heads") or []
    # A distilled model may still list its teacher's.
    if all(layer < decoder_conf["num_blocks"] and head < decoder_conf["attention_heads"] for layer, head in heads):
        model_conf["alignment_heads"] = heads
    return {
        "decoder": "whisper",
        "decoder_conf": decoder_conf,
        "model": "whisper",
        "model_conf": model_conf,
        "whisper_tokenizer": [tokenizer],
        "language": _own_language(settings, tokens) if multilingual else "en",
    }


def _own_language(settings: dict[str, Any], tokens: list[str]) -> str | None:
    """The language that a fine-tune is set to."""
    if isinstance(settings.get("language"), str):
        return language_code(settings["language"])
    forced = dict(settings.get("forced_decoder_ids") or ()).get(1, -1)
    code = language_code(tokens[forced]) if forced in range(len(tokens)) else ""
    # The published config.json forces English, and fine-tunes of any language inherit that.
    return code if code != "en" and 2 <= len(code) <= 3 else None


def import_model(folder: Path, checkpoint: Weights, source: object) -> StoredModel:
    theirs = {name.removeprefix("model."): tensor for name, tensor in checkpoint.items()}
    config, parts = _encoder_config(folder, source), ["encoder"]
    if any(name.startswith("decoder.") for name in theirs):
        if has_tokenizer(folder):
            config |= _decoder_config(folder, config)
            parts += ["decoder"] if config["decoder_conf"]["tie_output"] else ["decoder", "proj_out"]
        else:
            logger.warning(
                "%s has no tokenizer, so only its encoder is read. To transcribe, copy tokenizer.json there from "
                "the model that it was trained from.",
                source,
            )
    theirs = {name: tensor for name, tensor in theirs.items() if name.partition(".")[0] in parts}
    # A key bias changes no attention weight, so Whisper has none.
    for name in [name for name in theirs if name.endswith("q_proj.bias")]:
        theirs[name.replace("q_proj", "k_proj")] = torch.zeros_like(theirs[name])
    return StoredModel(config, rename(fuse_attention(theirs, source, cross_attention="encoder_attn"), _NAMES, source))


def export_model(stored: StoredModel, folder: Path) -> None:
    """For ``WhisperForConditionalGeneration`` and ``WhisperProcessor``, and so for faster-whisper's converter."""
    config = stored.config
    for key, value in _NEEDED.items():
        if config.get(key) != value:
            raise UserError(
                f"--format hf needs a Whisper with {key} {value or 'none'}, "
                f"and this one has {config.get(key) or 'none'}"
            )
    codec = WhisperCodec(config["whisper_tokenizer"])
    frames = round(config["model_conf"]["window_seconds"] * _FRAMES_PER_SECOND)
    token_ids = {
        "bos_token_id": codec.end_id,
        "eos_token_id": codec.end_id,
        "pad_token_id": codec.end_id,
        "decoder_start_token_id": codec.start_id,
    }
    files = {
        CONFIG_FILE: _architecture(config, len(codec.vocabulary), frames) | token_ids,
        _GENERATION_FILE: _generation(config, codec) | token_ids,
        "preprocessor_config.json": {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "processor_class": "WhisperProcessor",
            "feature_size": config["frontend_conf"]["n_mels"],
            "sampling_rate": config["sample_rate"],
            "chunk_length": frames // _FRAMES_PER_SECOND,
        },
    }
    write_repository(folder, files | _tokenizer_files(codec), _their_weights(stored.weights, frames))
    codec.bpe.model.save(str(folder))  # vocab.json and merges.txt, which transformers 4 reads


def _architecture(config: dict[str, Any], vocab_size: int, frames: int) -> dict[str, Any]:
    theirs = {key: config["encoder_conf"][ours] for ours, (key, _) in _ENCODER_SETTINGS.items()}
    theirs |= {key: config["decoder_conf"][ours] for ours, (key, _) in _DECODER_SETTINGS.items()}
    return theirs | {
        "model_type": "whisper",
        "architectures": ["WhisperForConditionalGeneration"],
        "vocab_size": vocab_size,
        "num_mel_bins": config["frontend_conf"]["n_mels"],
        "max_source_positions": frames,
        "begin_suppress_tokens": None,  # or the default's would apply
    }


def _generation(config: dict[str, Any], codec: WhisperCodec) -> dict[str, Any]:
    conf, tokens = config["model_conf"], codec.vocabulary.tokens
    theirs = {
        "is_multilingual": conf["multilingual"],
        "max_length": config["decoder_conf"]["max_length"],
        "no_timestamps_token_id": codec.no_timestamps_id,
        "prev_sot_token_id": codec.previous_id,
        "max_initial_timestamp_index": _FRAMES_PER_SECOND,
        "return_timestamps": False,
        "suppress_tokens": conf["suppress_tokens"],
        "begin_suppress_tokens": conf["begin_suppress_tokens"],
    }
    if conf["alignment_heads"]:
        theirs["alignment_heads"] = conf["alignment_heads"]
    if not conf["multilingual"]:
        return theirs
    theirs["lang_to_id"] = {tokens[index]: index for index in codec.language_ids.values()}
    theirs["task_to_id"] = {"transcribe": codec.transcribe_id, "translate": codec.translate_id}
    language = conf["language_token"] or config["language"]
    if language and (index := codec.language_id(language)) is not None:
        theirs |= {"language": tokens[index].strip("<|>"), "task": "transcribe"}
        if conf["language_token"]:
            logger.info("In other programs, ask this model for the language '%s'.", theirs["language"])
    return theirs


def _tokenizer_files(codec: WhisperCodec) -> dict[str, Any]:
    added = codec.bpe.get_added_tokens_decoder()
    settings = dict.fromkeys(("bos_token", "eos_token", "pad_token", "unk_token"), END_OF_TEXT)
    return {
        "tokenizer.json": json.loads(codec.bpe.to_str()),
        "added_tokens.json": {token.content: index for index, token in sorted(added.items())},
        "tokenizer_config.json": {
            "tokenizer_class": "WhisperTokenizer",
            "processor_class": "WhisperProcessor",
            "clean_up_tokenization_spaces": False,
            # In order, since the timestamps are taken to start after the last of them.
            "additional_special_tokens": [token.content for _, token in sorted(added.items()) if token.special],
            **settings,
        },
    }


def _their_weights(ours: Weights, frames: int) -> Weights:
    weights = dict(ours)
    positions = whisper_positions(frames, len(weights["decoder.norm.weight"]), torch.device("cpu"))
    table = weights.get("acoustic.encoder.positions", positions)[:frames]
    weights["acoustic.encoder.positions"] = torch.cat([table.float(), positions[len(table) :]])
    weights = split_attention(rename(weights, {name: theirs for theirs, name in _NAMES.items()}, "the model"))
    theirs = {}
    for name, tensor in weights.items():
        if not name.endswith("k_proj.bias"):  # it changes no attention weight, so Whisper has none
            prefix = "" if name.startswith("proj_out.") else "model."
            theirs[prefix + name] = tensor.float()
    return theirs
