"""``--pretrained`` with a Whisper model: whether the whole of it is meant, and the defaults for fine-tuning it."""

import argparse
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from framework.models import ACOUSTIC_KEYS, asr_model_choices
from framework.text.languages import check_language
from framework.utils.errors import UserError
from framework.utils.files import write_file

logger = logging.getLogger(__name__)

# Whisper has tokens of its own and no CTC layer, so a command with one of these means its encoder alone.
_CTC_FLAGS = (
    *("token_type", "token_list", "bpemodel", "nbpe", "keep_tokens"),
    *("ctc", "ctc_conf", "preencoder", "postencoder"),
)
_EPOCHS = 10
_BASE_LR, _BASE_SIZE = 1e-4, 512  # of whisper-base. A wider model takes less, by the square of its width.


def is_whole_model_meant(config: dict[str, Any], given: Mapping[str, Any]) -> bool:
    """Whether the flags that the user gave suit the model's own decoder, and do not describe new heads."""
    if "model" in given:
        return given["model"] == config["model"]
    has_ctc_settings = any(
        asr_model_choices.takes(str(asr_model_choices.default), key)
        and not asr_model_choices.takes(config["model"], key)
        for key in given.get("model_conf", {})
    )
    return not (
        has_ctc_settings
        or any(flag in given for flag in _CTC_FLAGS)
        or given.get("decoder", config["decoder"]) != config["decoder"]
        or given.get("encoder_conf", {}).get("pool_after")
    )


def encoder_alone(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if key in ("task", "sample_rate", *ACOUSTIC_KEYS)}


def whisper_settings(args: argparse.Namespace, config: dict[str, Any]) -> dict[str, Any]:
    """The whole model as it is, but trained and run at each clip's own length. docs/fine_tuning.md has the reasons."""
    from framework.text.whisper import WhisperCodec

    check_language(args.language)
    conf, language = config["model_conf"], args.language or config.get("language")
    if language is None and not args.print_config:
        raise UserError(
            f"{args.pretrained} is multilingual, so name the language of your data, such as --language fa. "
            "For its encoder under a new CTC layer, add --model ctc_attention."
        )
    codec = WhisperCodec(config["whisper_tokenizer"])
    language_token = conf.get("language_token") if language == config.get("language") else None
    if language and conf["multilingual"] and not language_token and codec.language_id(language) is None:
        language_token = _nearest_language(language, list(codec.language_ids))
        logger.info("Whisper lacks the language %s, which is taught under the token of %s.", language, language_token)
    changes = {
        "pad_input": False,
        "freeze_embedding": True,
        "language_token": language_token,
        # The published lists keep out brackets, quotes and a lone space, which the new text may well need.
        "suppress_tokens": [t for t in conf["suppress_tokens"] if codec.end_id < t <= codec.no_timestamps_id],
        "begin_suppress_tokens": [],
    }
    kept = ("encoder_conf", "decoder", "decoder_conf", "model", "cleaner", "non_linguistic_symbols")
    lr = _BASE_LR * min(_BASE_SIZE / config["encoder_conf"]["output_size"], 1) ** 2
    return {key: config[key] for key in kept if key in config} | {
        "model_conf": conf | changes,
        "language": language,
        "max_duration": conf["window_seconds"],
        "join_seconds": conf["window_seconds"],
        "optim_conf": {"lr": float(f"{lr:.2g}")},
        "max_epoch": None if args.max_steps else _EPOCHS,
        "keep_nbest_models": 3,
        "regularization_warmup": 1000,
        "precision": "fastest",
    }


def _nearest_language(language: str, known: Sequence[str]) -> str:
    """One in the same script if there is any, and of those the closest by Unicode's CLDR, or else the first."""
    from langcodes import Language, tag_distance, tag_is_valid

    wanted = language.replace("_", "-")
    if not tag_is_valid(wanted):
        wanted = wanted.partition("-")[0]
    script = Language.get(wanted).maximize().script
    return min(known, key=lambda code: (Language.get(code).maximize().script != script, tag_distance(wanted, code)))


def continue_tokenizer(config: dict[str, Any], folder: Path) -> str:
    """Put the pretrained model's tokenizer in this folder unless it is a file already, and return its path."""
    source = config["whisper_tokenizer"]
    if isinstance(source, str):
        return source
    write_file(folder / "tokenizer.json", "\n".join(source))
    return str(folder / "tokenizer.json")
