"""Moving a pretrained model's weights into a new model, whose tokens and heads may differ."""

import logging
import re
from collections.abc import Iterable
from dataclasses import replace

import torch

from framework.layers.former_names import with_present_names
from framework.models.abs_model import AbsModel
from framework.models.storage import StoredModel, Weights, load_weights
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)

_LAYER = re.compile(r"acoustic\.encoder\.layers\.\d+\.")


@torch.no_grad()
def continue_weights(stored: StoredModel, model: AbsModel, source: str, with_heads: bool = True) -> set[str]:
    """Copy what fits, and return those names. Log the parts that are left behind, and those that start from scratch."""
    if not hasattr(model, "acoustic"):
        raise UserError(f"--pretrained needs {type(model).__name__} to keep its acoustic model as self.acoustic")
    stored = replace(stored, weights=with_present_names(stored.weights, model))
    own = model.state_dict()
    unused = {f"acoustic.encoder.{name}" for name in model.acoustic.encoder.optional_weights} - own.keys()
    theirs = {name: tensor for name, tensor in stored.weights.items() if name not in unused}
    weights = _acoustic_weights(theirs, own, source)
    # A part that both models have must fit, whole.
    added = {name: own[name] for name in own.keys() - weights.keys() if name.startswith("acoustic.postencoder.")}
    acoustic = {name.removeprefix("acoustic."): tensor for name, tensor in (weights | added).items()}
    load_weights(model.acoustic, acoustic, source)

    heads, summary = model.pretrained_heads(stored) if with_heads else ({}, "with new heads")
    model.load_state_dict(heads, strict=False)
    weights |= heads
    logger.info("Starting from %s%s.", source, summary and f", {summary}")
    if left_out := _part_names(theirs, weights):
        logger.info("Not carried over: %s.", first_few(left_out, 10))
    if fresh := _part_names(own, weights):
        logger.info("Starting from scratch: %s.", first_few(fresh, 10))
    return set(weights)


def _acoustic_weights(theirs: Weights, own: Weights, source: str) -> Weights:
    """All but the top layers that a lower ``num_blocks`` leaves out, and a postencoder that the new model lacks."""
    own_layers = {match[0] for name in own if (match := _LAYER.match(name))}
    has_postencoder = any(name.startswith("acoustic.postencoder.") for name in own)

    def is_wanted(name: str) -> bool:
        if match := _LAYER.match(name):
            return match[0] in own_layers
        return has_postencoder if name.startswith("acoustic.postencoder.") else name.startswith("acoustic.")

    if not (weights := {name: tensor for name, tensor in theirs.items() if is_wanted(name)}):
        raise UserError(f"{source} has no acoustic model to start from")
    return weights


def _part_names(names: Iterable[str], copied: Iterable[str]) -> list[str]:
    """The largest parts, such as ``decoder`` or ``encoder.layers.11``, of which nothing was copied."""
    partly_copied = {prefix for name in copied for prefix in _prefixes(name)}
    parts = (next((prefix for prefix in _prefixes(name) if prefix not in partly_copied), None) for name in names)
    return [part.removeprefix("acoustic.") for part in dict.fromkeys(parts) if part]


def _prefixes(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[:end]) for end in range(1, len(words) + 1)]
