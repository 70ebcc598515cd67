"""``--pretrained``: starting from another model's architecture and weights."""

import argparse
import logging
import re
from typing import TYPE_CHECKING, Any

from framework.config.argument_types import optional
from framework.tasks.acoustic import ACOUSTIC_CHOICES
from framework.utils.errors import UserError

if TYPE_CHECKING:
    from framework.models.asr import ASRModel
    from framework.models.storage import StoredModel

logger = logging.getLogger(__name__)

_FINE_TUNING_LR = 1e-4  # the default for a new model would wipe out what this one has learnt
_LAYER = re.compile(r"encoder\.layers\.(\d+)\.")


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
    if config.get("task") == task:
        keys += ["token_type"] if task != "ssl" else ["model", "model_conf"]
    if config.get("frontend", "") is None:  # SpecAugment is for spectra
        config.setdefault("specaug", None)
    defaults = {key: config[key] for key in keys if key in config and key in args}
    if defaults.get("encoder") == "wav2vec2":
        defaults["encoder_conf"] = defaults["encoder_conf"] | {"freeze_feature_encoder": task != "ssl"}
    return defaults | {"optim_conf": {"lr": _FINE_TUNING_LR}}


def load_pretrained(name: str, model: Any) -> None:
    """Load the acoustic model, less any top layers that a lower ``num_blocks`` leaves out, and the heads that fit."""
    from framework.interop.sources import open_model
    from framework.models.storage import load_weights

    stored = open_model(name)
    own_layers = {match[1] for key in model.acoustic.state_dict() if (match := _LAYER.match(key))}
    weights = {key.removeprefix("acoustic."): t for key, t in stored.weights.items() if key.startswith("acoustic.")}
    weights = {key: t for key, t in weights.items() if not (match := _LAYER.match(key)) or match[1] in own_layers}
    if not weights:
        raise UserError(f"{name} has no acoustic model to start from")
    if model.acoustic.postencoder is None or stored.config.get("postencoder") is None:  # one of the two has none
        weights = {key: t for key, t in weights.items() if not key.startswith("postencoder.")}
        weights |= {key: t for key, t in model.acoustic.state_dict().items() if key.startswith("postencoder.")}
    load_weights(model.acoustic, weights, name)
    if hasattr(model, "ctc"):
        kept = _keep_rows(stored, model)
        heads = f", with the output rows of {kept} tokens that it knows" if kept else ""
    else:
        heads = ", with its pretraining heads" if _keep_heads(stored, model) else ", with new pretraining heads"
    logger.info("Starting from %s%s.", name, heads)


def _keep_heads(stored: "StoredModel", model: Any) -> bool:
    """Copy an objective's own parameters if the stored model has them all. Its schedules and teacher start afresh."""
    own = {name: p for name, p in model.named_parameters() if not name.startswith(("acoustic.", "teacher."))}
    theirs = {name: stored.weights[name] for name in own.keys() & stored.weights.keys()}
    if fits := _shapes(theirs) == _shapes(own):
        model.load_state_dict(theirs, strict=False)
    return fits


def _keep_rows(stored: "StoredModel", model: "ASRModel") -> int:
    """Copy the CTC rows of the tokens that both models have, in any letter case, and return their number."""
    import torch

    from framework.text.vocabulary import UNKNOWN, Vocabulary

    own = model.ctc.state_dict()
    theirs = {key.removeprefix("ctc."): tensor for key, tensor in stored.weights.items() if key.startswith("ctc.")}
    if not theirs:
        return 0
    known = Vocabulary.load(stored.config["token_list"])
    if known.tokens == model.codec.vocabulary.tokens and _shapes(theirs) == _shapes(own):
        model.ctc.load_state_dict(theirs)
        return len(known)
    weight, bias = theirs.get("output.weight"), theirs.get("output.bias")
    if weight is None or bias is None or "output.weight" not in own or weight.shape[1] != own["output.weight"].shape[1]:
        return 0
    rows = {
        new: old for new, token in enumerate(model.codec.vocabulary.tokens) if (old := known.find(token)) is not None
    }
    # A new token starts as an average known one. A random row would outscore trained rows, whose logits are low.
    ordinary = [old for old, token in enumerate(known.tokens) if old not in known.silent_ids and token != UNKNOWN]
    with torch.no_grad():
        for target, source in ((own["output.weight"], weight), (own["output.bias"], bias)):
            target.copy_(source[ordinary].float().mean(dim=0))
            target[list(rows)] = source[list(rows.values())].to(target)
    return len(rows)


def _shapes(weights: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor.shape for name, tensor in weights.items()}
