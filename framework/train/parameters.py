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
from framework.models.storage import load_weights
from framework.text.vocabulary import Vocabulary
from framework.utils.errors import UserError, suggest

logger = logging.getLogger(__name__)

_TOKEN_PARTS = re.compile(r"(ctc|decoder)\.")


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
    return [p for name, p in model.named_parameters() if p.requires_grad and f"{name}.".startswith(prefixes)]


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
    return [
        {"params": parameters, "lr_scale": scale} | ({} if decays else {"weight_decay": 0.0})
        for (scale, decays), parameters in groups.items()
    ]


def load_initial_weights(model: nn.Module, spec: str, token_list: str | None) -> None:
    """Act on ``PATH[:FROM[:TO[:EXCLUDE,...]]]``. TO defaults to FROM."""
    location, source, target, excluded = [*spec.split(":", 3), "", "", ""][:4]
    label = f"--init_param {spec}"
    initial = read_initial_weights(Path(location))
    stored, tokens = initial.weights, initial.tokens
    old_prefix = _full_prefix(source, stored, label)
    new_prefix = _full_prefix(target or source, model.state_dict(), label)
    left_out = tuple(
        _full_prefix(part, stored, label) for part in sorted(set(excluded.split(",")) - {"", *initial.left_out})
    )
    weights = {
        (new_prefix + f"{name}.".removeprefix(old_prefix))[:-1]: tensor
        for name, tensor in stored.items()
        if f"{name}.".startswith(old_prefix) and not f"{name}.".startswith(left_out)
    }
    if token_list and tokens:
        has_token_rows = any(_TOKEN_PARTS.match(name) and len(tokens) in t.shape[:1] for name, t in weights.items())
        if has_token_rows and tokens != Vocabulary.read(Path(token_list)).tokens:
            raise UserError(
                f"{label}: its output rows are for another token list. Use --pretrained, which keeps the rows of "
                f"the tokens that both have, or load the encoder alone: {location}:acoustic"
            )
    load_weights(model, weights, label, partial=True)
    logger.info("%s: loaded %d of the model's %d tensors", label, len(weights), len(model.state_dict()))
