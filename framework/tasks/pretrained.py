"""``--pretrained``: starting from another model's architecture and weights."""

import argparse
from typing import Any

from framework.config.argument_types import optional
from framework.decoders import ctc_choices
from framework.models import asr_model_choices
from framework.tasks.acoustic import ACOUSTIC_CHOICES
from framework.tasks.pretrained_tokens import SUBWORD_TYPES

_FINE_TUNING_LR = 1e-4  # the default for a new model would wipe out what this one has learnt
_OUTPUT_KEYS = (
    *("decoder", "decoder_conf", "ctc", "ctc_conf", "model", "model_conf"),
    *("token_type", "cleaner", "language", "non_linguistic_symbols"),
)


def add_pretrained_argument(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--pretrained",
        type=optional(str),
        metavar="MODEL",
        help="fine-tune this model (a folder or a Hugging Face name), whose settings become the defaults",
    )


def pretrained_defaults(args: argparse.Namespace, task: str | None) -> dict[str, Any]:
    if not args.pretrained:
        return {}
    from framework.interop.sources import open_config

    config = open_config(args.pretrained)
    keys = ["sample_rate", *(choices.name + suffix for choices in ACOUSTIC_CHOICES for suffix in ("", "_conf"))]
    if config.get("frontend", "") is None:  # SpecAugment is for spectra
        config.setdefault("specaug", None)
    defaults = {key: config[key] for key in keys if key in config}
    if config.get("task") == task:
        defaults |= _output_defaults(config)
    if defaults.get("encoder") == "wav2vec2":
        defaults["encoder_conf"] = defaults["encoder_conf"] | {"freeze_feature_encoder": task != "ssl"}
    elif config.get("task") == "asr" and "longest_training_clip" in config:
        # Short clips alone would shrink its window. A frozen CNN's cache, above, is of no use for joined clips.
        defaults["join_seconds"] = float(config["longest_training_clip"])
    defaults = {key: value for key, value in defaults.items() if key in args}
    return defaults | {"optim": "adamw", "optim_conf": {"lr": _FINE_TUNING_LR}}


def _output_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """The heads, losses and text settings of a model that was trained for the same task."""
    if config["task"] == "ssl":
        return {key: config[key] for key in ("model", "model_conf") if key in config}
    # Hugging Face's character models, which name no decoder, mostly start another language: their letters are not kept.
    if config["task"] == "asr" and "decoder" not in config and config.get("token_type", "char") == "char":
        return {}
    defaults = {"ctc": ctc_choices.default, "model": asr_model_choices.default, "keep_tokens": True}
    defaults |= {key: config[key] for key in _OUTPUT_KEYS if key in config}
    # An imported model's text was cleaned before its toolkit saw it.
    if isinstance(config.get("token_list"), list):
        defaults.pop("cleaner", None)
    if config.get("token_type") in SUBWORD_TYPES:
        defaults["nbpe"] = None  # so that a number can only be the user's, who then wants new units
    if config.get("decoder") is None and "ctc_weight" in config.get("model_conf", {}):
        defaults["model_conf"] = config["model_conf"] | {"ctc_weight": None}  # it suits an added decoder too
    return defaults


def drop_unused_ctc_weight(args: argparse.Namespace) -> None:
    """``--decoder none`` also undoes the share of the loss that the pretrained model gave to its decoder."""
    weight = args.model_conf.get("ctc_weight")
    if args.pretrained and args.decoder is None and weight is not None:
        from framework.interop.sources import open_config

        if weight == open_config(args.pretrained).get("model_conf", {}).get("ctc_weight"):
            args.model_conf = args.model_conf | {"ctc_weight": None}


def load_pretrained(name: str, model: Any) -> None:
    """Give a new run's model every weight of the pretrained one that fits, and log the rest."""
    from framework.interop.sources import open_model
    from framework.models.pretrained import continue_weights

    continue_weights(open_model(name), model, name)
