"""Moving weights between a foreign naming scheme and ours, in either direction."""

import re
from collections.abc import Mapping

import torch

from framework.models.storage import Weights
from framework.utils.errors import UserError, first_few

_FUSED = "query_key_value"
_PARTS = ("q_proj", "k_proj", "v_proj")


def rename(weights: Weights, prefixes: Mapping[str, str], source: object) -> Weights:
    """Replace the start of each name. ``#`` stands for a layer number. A name that fits no prefix is an error."""
    patterns = [
        (re.compile(re.escape(old).replace(r"\#", r"(\d+)") + r"(?=\.|$)"), new) for old, new in prefixes.items()
    ]
    renamed, unknown = {}, []
    for name, tensor in weights.items():
        for pattern, new in patterns:
            if match := pattern.match(name):
                renamed[new.replace("#", "".join(match.groups())) + name[match.end() :]] = tensor
                break
        else:
            unknown.append(name)
    if unknown:
        raise UserError(f"{source} has weights that the model has no place for: {first_few(unknown)}")
    return renamed


def fuse_attention(weights: Weights, source: object) -> Weights:
    """Join separate query, key and value projections into our single one."""
    fused = dict(weights)
    for name in {re.sub("|".join(_PARTS), _FUSED, name) for name in weights} - weights.keys():
        parts = [name.replace(_FUSED, part) for part in _PARTS]
        if missing := [part for part in parts if part not in weights]:
            raise UserError(f"{source} lacks weights that the model needs: {first_few(missing)}")
        fused[name] = torch.cat([fused.pop(part) for part in parts])
    return fused


def split_attention(weights: Weights) -> Weights:
    split = {name: tensor for name, tensor in weights.items() if _FUSED not in name}
    for name in weights.keys() - split.keys():
        split |= {name.replace(_FUSED, part): t for part, t in zip(_PARTS, weights[name].chunk(3), strict=True)}
    return split
