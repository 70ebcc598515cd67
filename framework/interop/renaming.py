"""Moving weights between a foreign naming scheme and ours, in either direction."""

import re
from collections.abc import Mapping

import torch

from framework.models.storage import Weights
from framework.utils.errors import UserError, first_few

_FUSED = "query_key_value"
_PARTS = ("q_proj", "k_proj", "v_proj")
# A Transformer layer as fairseq names it, and after it Whisper and FunASR's data2vec.
FAIRSEQ_LAYER = {
    "self_attn.query_key_value": "attention.query_key_value",
    "self_attn.out_proj": "attention.output",
    "self_attn_layer_norm": "attention_norm",
    "fc1": "feed_forward.expand",
    "fc2": "feed_forward.contract",
    "final_layer_norm": "feed_forward_norm",
}


def nested(their_part: str, our_part: str, names: Mapping[str, str]) -> dict[str, str]:
    """A part's table of names, as seen from the module that holds the part."""
    return {f"{their_part}.{theirs}": f"{our_part}.{ours}" for theirs, ours in names.items()}


def part_of(checkpoint: Weights, part: str) -> Weights:
    return {name.removeprefix(f"{part}."): t for name, t in checkpoint.items() if name.startswith(f"{part}.")}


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


def fuse_attention(weights: Weights, source: object, cross_attention: str | None = None) -> Weights:
    """Join separate query, key and value projections into our single one.

    In the modules that are called ``cross_attention``, the ``query`` stays apart from the frames' ``key_value``.
    """
    fused = dict(weights)
    for name in {re.sub("|".join(_PARTS), _FUSED, name) for name in weights} - weights.keys():
        parts = [name.replace(_FUSED, part) for part in _PARTS]
        if missing := [part for part in parts if part not in weights]:
            raise UserError(f"{source} lacks weights that the model needs: {first_few(missing)}")
        query, key, value = map(fused.pop, parts)
        if not query.shape == key.shape == value.shape or query.ndim == 0:
            raise UserError(f"{source}: its query, key and value weights differ in shape")
        if cross_attention in name.split("."):
            fused[name.replace(_FUSED, "query")] = query
            fused[name.replace(_FUSED, "key_value")] = torch.cat([key, value])
        else:
            fused[name] = torch.cat([query, key, value])
    return fused


def split_attention(weights: Weights) -> Weights:
    """The reverse of ``fuse_attention``."""
    split = dict(weights)
    for ours, parts in {_FUSED: _PARTS, "query": _PARTS[:1], "key_value": _PARTS[1:]}.items():
        for name in [name for name in weights if f".{ours}." in name]:
            tensors = split.pop(name).chunk(len(parts))
            split |= {name.replace(ours, part): tensor for part, tensor in zip(parts, tensors, strict=True)}
    return split
