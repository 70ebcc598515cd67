"""Choosing parameters by name: to start from stored weights, or to freeze."""

import logging
import re
from argparse import ArgumentTypeError
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from framework.config.argument_types import positive_float
from framework.interop.initial_weights import read_initial_weights
from framework.models.lora import merge_adapters
from framework.models.storage import load_weights
from framework.text.vocabulary import Vocabulary
from framework.train.frozen import with_frozen_weights
from framework.utils.errors import UserError, suggest

logger = logging.getLogger(__name__)

_TOKEN_PARTS = re.compile(r"(ctc|decoder|transducer)\.")


def _full_prefix(part: str, names: Iterable[str], label: str) -> str:
    """Resolve ``encoder`` to ``acoustic.encoder.``: the outermost place where the model has such a part."""
    if not part:
        return ""
    names = list(names)
    pattern = re.compile(rf"(.*?\.)??{re.escape(part.rstrip('.'))}\.")
    prefixes = {match[0] for name in names if (match := pattern.match(name + "."))}
    if not prefixes:
        pieces = {piece for name in names for piece in name.split(".")[:2]}
        raise UserError(f"{label}: there is no part called '{part}'. {suggest(part, pieces)}")
    outermost, *others = sorted(prefixes, key=lambda prefix: (prefix.count("."), prefix))
    if others and others[0].count(".") == outermost.count("."):
        raise UserError(f"{label}: '{part}' could be {outermost[:-1]} or {others[0][:-1]}. Give the longer name.")
    return outermost


def select_parameters(model: nn.Module, parts: Sequence[str], label: str) -> list[nn.Parameter]:
    """The trainable parameters inside the named parts."""
    prefixes = tuple(_full_prefix(part, model.state_dict(), label) for part in parts)
    trainable = ((name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad)
    return [parameter for name, parameter in trainable if f"{name}.".startswith(prefixes)]


def parameter_groups(model: nn.Module, lr_scales: Sequence[str]) -> list[dict[str, Any]]:
    """The optimiser's groups: by ``NAME=FACTOR`` learning-rate scale, and with no decay on biases and norms."""
    scales: dict[nn.Parameter, float] = {}
    for setting in lr_scales:
        part, _, factor = setting.partition("=")
        try:
            scales |= dict.fromkeys(select_parameters(model, [part], "--lr_scale"), positive_float(factor))
        except ArgumentTypeError:
            raise UserError(f"--lr_scale takes NAME=FACTOR, with a factor above 0; got '{setting}'") from None
    groups = defaultdict(list)
    for parameter in model.parameters():
        if parameter.requires_grad:
            groups[scales.get(parameter, 1.0), parameter.ndim > 1].append(parameter)
    settings: list[dict[str, Any]] = []
    for (scale, decays), parameters in groups.items():
        settings.append({"params": parameters, "lr_scale": scale})
        if not decays:
            settings[-1]["weight_decay"] = 0.0
    return settings


def load_initial_weights(model: nn.Module, spec: str, token_list: str | None) -> None:
    """Act on ``PATH[:FROM[:TO[:EXCLUDE,...]]]``. TO defaults to FROM."""
    fields = spec.split(":", 3)
    location, source, target, excluded = fields + [""] * (4 - len(fields))
    label = f"--init_param {spec}"
    initial = read_initial_weights(Path(location))
    stored, tokens = merge_adapters(with_frozen_weights(initial.weights, Path(location))), initial.tokens
    old_prefix = _full_prefix(source, stored, label)
    new_prefix = _full_prefix(target or source, model.state_dict(), label)
    excluded_parts = sorted(set(excluded.split(",")) - {"", *initial.left_out})
    excluded_prefixes = tuple(_full_prefix(part, stored, label) for part in excluded_parts)
    weights = {}
    for name, tensor in stored.items():
        path = f"{name}."  # so that a prefix may be a tensor's whole name
        if path.startswith(old_prefix) and not path.startswith(excluded_prefixes):
            new_path = new_prefix + path.removeprefix(old_prefix)
            weights[new_path.removesuffix(".")] = tensor
    if token_list and tokens:
        token_parts = (tensor for name, tensor in weights.items() if _TOKEN_PARTS.match(name))
        has_token_rows = any(tensor.ndim and len(tensor) == len(tokens) for tensor in token_parts)
        if has_token_rows and tokens != Vocabulary.read(Path(token_list)).tokens:
            raise UserError(
                f"{label}: its output rows are for another token list. Use --pretrained, which keeps the rows of "
                f"the tokens that both have, or load the encoder alone: {location}:acoustic"
            )
    load_weights(model, weights, label, partial=True)
    logger.info("%s: loaded %d of the model's %d tensors", label, len(weights), len(model.state_dict()))
