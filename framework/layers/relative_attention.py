"""Self-attention with Transformer-XL's relative positions, as the published Conformer has them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from framework.layers.attention import SelfAttention

_LEGACY_LAST_POSITION = 4999


class Distances(NamedTuple):
    table: Tensor  # (P, D) sinusoids
    places: Tensor  # (1, B or 1, T * T): each query and key's place among the (T * P) scores of queries and table rows


def relative_distances(frames: int, size: int, device: torch.device) -> Distances:
    steps = torch.arange(frames, device=device)
    table = _sinusoids_at(frames - 1 - torch.arange(2 * frames - 1, device=device), size)
    index = steps[:, None] * (2 * frames - 2) + steps + (frames - 1)
    return Distances(table, index.view(1, 1, -1))


def legacy_distances(frames: int, size: int, lengths: Tensor) -> Distances:
    """The older scheme, which shifts a causal model's scores: keys to the right wrap round to the next query's row.

    The shift depends on the number of frames, so it is taken over each clip's own.
    """
    keys = torch.arange(frames, device=lengths.device)
    queries = keys[:, None]
    table = nn.functional.pad(_sinusoids_at(_LEGACY_LAST_POSITION - keys, size), (0, 0, 1, 0))
    columns = keys - queries + torch.where(keys > queries, -1, lengths[:, None, None])
    index = (queries + (keys > queries)) * (frames + 1) + columns.clamp(min=0)
    return Distances(table, index.flatten(1)[None])


def _sinusoids_at(positions: Tensor, size: int) -> Tensor:
    # Stored weights expect this rounding: at position 4999, a frequency's last bit moves a sine by 3e-4.
    frequencies = torch.exp(torch.arange(0, size, 2, device=positions.device) * -(math.log(10000) / size))
    angles = positions[:, None] * frequencies
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)


class RelativeSelfAttention(SelfAttention):
    """Self-attention whose scores gain a term for the distance from query to key."""

    def __init__(self, size: int, heads: int, dropout_rate: float = 0.0, window: int = 0) -> None:
        super().__init__(size, heads, dropout_rate, window=window)
        self.position = nn.Linear(size, size, bias=False)
        self.content_bias = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, size // heads)))
        self.position_bias = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, size // heads)))

    def forward(  # type: ignore[override]
        self, x: Tensor, valid: Tensor, distances: Distances, *, ahead: Tensor | None = None
    ) -> Tensor:
        """x: (B, T, D). valid: (B, T). ahead: as in ``attend``."""
        query, key, value = self.split_heads(self.query_key_value(x), 3)
        table = self.position(distances.table).unflatten(1, (self.heads, -1)) / math.sqrt(query.shape[3])
        # All clips share the table, so each head has one product.
        rows = (query.transpose(1, 2) + self.position_bias).flatten(0, 1).transpose(0, 1)
        scores = (rows @ table.permute(1, 2, 0)).unflatten(1, x.shape[:2]).flatten(2)
        bias = scores.gather(2, distances.places.expand(*scores.shape[:2], -1)).transpose(0, 1)
        bias = bias.unflatten(2, (x.shape[1], x.shape[1]))
        return self.attend(query + self.content_bias[:, None].to(query.dtype), key, value, valid, bias, ahead=ahead)
