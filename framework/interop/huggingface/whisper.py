"""Whisper checkpoints of ``transformers``. One with no decoder or no tokenizer gives its encoder alone."""

import logging
from pathlib import Path
from typing import Any

import torch

from framework.interop.huggingface.hub import CONFIG_FILE, read_json
from framework.interop.huggingface.whisper_tokenizer import has_tokenizer, language_code, read_tokenizer
from framework.interop.renaming import fuse_attention, rename
from framework.models.storage import StoredModel, Weights
from framework.text.whisper import END_OF_TEXT
from framework.utils.errors import UserError

logger = logging.getLogger(__name__)

GENERATION_FILE = "generation_config.json"
# Our conf key: theirs, and the value that they assume when it is absent.
ENCODER_SETTINGS = {
    "output_size": ("d_model", 384),
    "attention_heads": ("encoder_attention_heads", 6),
    "linear_units": ("encoder_ffn_dim", 1536),
    "num_blocks": ("encoder_layers", 4),
    "stored_positions": ("max_source_positions", 1500),
}
DECODER_SETTINGS = {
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
    "layers.#.self_attn.query_key_value": "layers.#.attention.query_key_value",
    "layers.#.self_attn.out_proj": "layers.#.attention.output",
    "layers.#.self_attn_layer_norm": "layers.#.attention_norm",
    "layers.#.fc1": "layers.#.feed_forward.expand",
    "layers.#.fc2": "layers.#.feed_forward.contract",
    "layers.#.final_layer_norm": "layers.#.feed_forward_norm",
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
NAMES = {f"encoder.{theirs}": f"acoustic.encoder.{ours}" for theirs, ours in _ENCODER_NAMES.items()}
NAMES |= {f"decoder.{theirs}": f"decoder.{ours}" for theirs, ours in _DECODER_NAMES.items()}
NAMES |= {"proj_out": "decoder.output"}
FRAMES_PER_SECOND = 50
_ENGLISH_ONLY_END_ID = 50256  # those models have GPT-2's tokens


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
        "encoder_conf": _settings(theirs, ENCODER_SETTINGS),
    }


def _decoder_config(folder: Path, encoder_config: dict[str, Any]) -> dict[str, Any]:
    try:
        return _read_decoder_config(folder, encoder_config)
    except (TypeError, ValueError) as error:
        raise UserError(f"{folder}: a setting in {CONFIG_FILE} or {GENERATION_FILE} is malformed: {error}") from None


def _read_decoder_config(folder: Path, encoder_config: dict[str, Any]) -> dict[str, Any]:
    theirs, generation = read_json(folder / CONFIG_FILE), read_json(folder / GENERATION_FILE)
    tokenizer, tokens = read_tokenizer(folder, theirs.get("vocab_size", 51865))
    decoder_conf = _settings(theirs, DECODER_SETTINGS)
    settings = theirs | generation  # older checkpoints have them all in config.json
    multilingual = settings.get("is_multilingual", tokens[_ENGLISH_ONLY_END_ID:][:1] != [END_OF_TEXT])
    model_conf = {
        "pad_input": True,
        "window_seconds": encoder_config["encoder_conf"]["stored_positions"] / FRAMES_PER_SECOND,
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
    return StoredModel(config, rename(_with_queries_apart(fuse_attention(theirs, source)), NAMES, source))


def _with_queries_apart(fused: Weights) -> Weights:
    """Cross-attention has one projection for its queries, and one for the frames' keys and values."""
    weights = dict(fused)
    for name in [name for name in fused if ".encoder_attn.query_key_value." in name]:
        tensor = weights.pop(name)
        weights[name.replace("query_key_value", "query")] = tensor[: len(tensor) // 3]
        weights[name.replace("query_key_value", "key_value")] = tensor[len(tensor) // 3 :]
    return weights
