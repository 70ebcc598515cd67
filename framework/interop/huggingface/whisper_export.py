"""Writing a Whisper model for ``transformers``, which is also what faster-whisper's converter reads."""

import json
import logging
from pathlib import Path
from typing import Any

import torch

from framework.encoders.whisper import whisper_positions
from framework.interop.huggingface.hub import CONFIG_FILE
from framework.interop.huggingface.whisper import (
    DECODER_SETTINGS,
    ENCODER_SETTINGS,
    FRAMES_PER_SECOND,
    GENERATION_FILE,
    NAMES,
)
from framework.interop.renaming import rename, split_attention
from framework.models.storage import StoredModel, Weights, write_weights
from framework.text.whisper import END_OF_TEXT, WhisperCodec
from framework.utils.errors import UserError
from framework.utils.files import write_file

logger = logging.getLogger(__name__)

_NEEDED = {"decoder": "whisper", "frontend": "whisper", "normalize": None, "preencoder": None, "postencoder": None}


def export_model(stored: StoredModel, folder: Path) -> None:
    """For ``WhisperForConditionalGeneration`` and ``WhisperProcessor``."""
    config = stored.config
    for key, value in _NEEDED.items():
        if config.get(key) != value:
            raise UserError(
                f"--format hf needs a Whisper with {key} {value or 'none'}, "
                f"and this one has {config.get(key) or 'none'}"
            )
    codec = WhisperCodec(config["whisper_tokenizer"])
    frames = round(config["model_conf"]["window_seconds"] * FRAMES_PER_SECOND)
    token_ids = {
        "bos_token_id": codec.end_id,
        "eos_token_id": codec.end_id,
        "pad_token_id": codec.end_id,
        "decoder_start_token_id": codec.start_id,
    }
    files = {
        CONFIG_FILE: _architecture(config, len(codec.vocabulary), frames) | token_ids,
        GENERATION_FILE: _generation(config, codec) | token_ids,
        "preprocessor_config.json": {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "processor_class": "WhisperProcessor",
            "feature_size": config["frontend_conf"]["n_mels"],
            "sampling_rate": config["sample_rate"],
            "chunk_length": frames // FRAMES_PER_SECOND,
        },
    }
    for name, content in (files | _tokenizer_files(codec)).items():
        write_file(folder / name, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
    codec.bpe.model.save(str(folder))  # vocab.json and merges.txt, which transformers 4 reads
    write_weights(folder / "model.safetensors", _their_weights(stored.weights, frames))


def _architecture(config: dict[str, Any], vocab_size: int, frames: int) -> dict[str, Any]:
    theirs = {key: config["encoder_conf"][ours] for ours, (key, _) in ENCODER_SETTINGS.items()}
    theirs |= {key: config["decoder_conf"][ours] for ours, (key, _) in DECODER_SETTINGS.items()}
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
        "max_initial_timestamp_index": FRAMES_PER_SECOND,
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
    weights = split_attention(rename(weights, {name: theirs for theirs, name in NAMES.items()}, "the model"))
    for name in [name for name in weights if ".encoder_attn.key_value." in name]:
        key, value = weights.pop(name).chunk(2)
        weights |= {name.replace("key_value", "k_proj"): key, name.replace("key_value", "v_proj"): value}
    theirs = {}
    for name, tensor in weights.items():
        if not name.endswith("k_proj.bias"):  # it changes no attention weight, so Whisper has none
            prefix = "" if name.startswith("proj_out.") else "model."
            theirs[prefix + name.replace(".query.", ".q_proj.")] = tensor.float()
    return theirs
