"""``--pretrained``: starting from another model's architecture and weights."""

import argparse
from typing import Any

from framework.config.argument_types import optional, positive_int
from framework.decoders import ctc_choices
from framework.encoders import encoder_choices
from framework.models import ACOUSTIC_KEYS, asr_model_choices
from framework.tasks.pretrained_tokens import SUBWORD_TYPES

_FINE_TUNING_LR = 1e-4  # the default for a new model would wipe out what this one has learnt
_LORA_LR_FACTOR = 10  # an adapter starts at zero, and moves its layer in a few directions only
_OUTPUT_KEYS = (
    *("decoder", "decoder_conf", "ctc", "ctc_conf", "model", "model_conf"),
    *("token_type", "cleaner", "language", "non_linguistic_symbols"),
)


class PretrainedFlag(argparse.Action):
    """Tells these flags from one that a task has given the same name for its own purposes."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, value)


def add_pretrained_arguments(parser: argparse._ActionsContainer) -> None:
    if "--pretrained" in parser._option_string_actions:
        return
    parser.add_argument(
        "--pretrained",
        action=PretrainedFlag,
        type=optional(str),
        metavar="MODEL",
        help="fine-tune this model (a folder or a Hugging Face name), whose settings become the defaults",
    )
    if "--lora_rank" in parser._option_string_actions:
        return
    parser.add_argument(
        "--lora_rank",
        action=PretrainedFlag,
        type=optional(positive_int),
        metavar="N",
        help="freeze the pretrained layers, and train low-rank adapters (LoRA) of this rank on them, such as 32",
    )


def base_task_of(config: dict[str, Any]) -> str | None:
    """The task that trained a model, or the one that this task inherits from."""
    return config.get("base_task") or config.get("task")


def acoustic_settings(config: dict[str, Any], fine_tunes: bool) -> dict[str, Any]:
    """The defaults that give a new run the pretrained model's acoustic part, and a gentle optimiser."""
    defaults = {key: config[key] for key in ("sample_rate", *ACOUSTIC_KEYS) if key in config}
    if config.get("frontend", "") is None:  # SpecAugment is for spectra
        defaults.setdefault("specaug", None)
    if "encoder" in config:
        conf = encoder_choices.get_class(config["encoder"]).continuing_conf(fine_tunes)
        defaults["encoder_conf"] = config.get("encoder_conf", {}) | conf
    return defaults | {"optim": "adamw", "optim_conf": {"lr": _FINE_TUNING_LR}}


def lora_settings(defaults: dict[str, Any]) -> dict[str, Any]:
    """The defaults for fine-tuning a whole model, with the learning rate that suits adapters."""
    conf = defaults.get("optim_conf", {})
    return defaults | {"optim_conf": conf | {"lr": _LORA_LR_FACTOR * conf.get("lr", _FINE_TUNING_LR)}}


def output_settings(config: dict[str, Any]) -> dict[str, Any]:
    """The heads, losses and text settings of a model that writes tokens."""
    defaults = {"ctc": ctc_choices.default, "keep_tokens": True}
    defaults |= {key: config[key] for key in _OUTPUT_KEYS if key in config}
    # An imported model's text was cleaned before its toolkit saw it.
    if isinstance(config.get("token_list"), list):
        defaults.pop("cleaner", None)
    if config.get("token_type") in SUBWORD_TYPES:
        defaults["nbpe"] = None  # so that a number can only be the user's, who then wants new units
    is_ctc_alone = config.get("decoder") is None and config.get("model_conf", {}).get("ctc_weight") == 1
    if is_ctc_alone and asr_model_choices.takes(config["model"], "decoder"):
        return without_ctc_weight(defaults)  # so that one can be added
    return defaults


def without_ctc_weight(config: dict[str, Any]) -> dict[str, Any]:
    """For a model that gains or loses its decoder, and so shares out its loss anew."""
    conf = {key: value for key, value in config.get("model_conf", {}).items() if key != "ctc_weight"}
    return config | {"model_conf": conf}
