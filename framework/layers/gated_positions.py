"""WavLM's positions: a learnt bias for the distance from query to key, which each query scales."""

import math

import torch
from torch import Tensor, nn

from framework.layers.attention import SelfAttention

_FARTHEST = 100_000  # frames


class BucketedDistances(nn.Module):
    """A bias for each head and distance, shared by all layers. Far distances share buckets that grow geometrically."""

    bucket_of: Tensor  # for each distance from -max_distance to max_distance

    def __init__(self, heads: int, buckets: int, max_distance: int) -> None:
        super().__init__()
        each_way, exact = buckets // 2, buckets // 4
        if not 1 <= exact < max_distance <= _FARTHEST:
            raise ValueError(f"max_bucket_distance must be above a quarter of position_buckets, and up to {_FARTHEST}")
        self.max_distance = max_distance
        self.embedding = nn.Embedding(buckets, heads)
        # A table, so that no device or runtime rounds a logarithm into another bucket.
        offsets = torch.arange(-max_distance, max_distance + 1)
        growth = torch.log(offsets.abs().clamp(min=exact) / exact) / math.log(max_distance / exact)
        far = (exact + growth * (each_way - exact)).long().clamp(max=each_way - 1)
        bucket_of = torch.where(offsets.abs() < exact, offsets.abs(), far) + each_way * (offsets > 0)
        self.register_buffer("bucket_of", bucket_of, persistent=False)

    def forward(self, frames: int) -> Tensor:
        """The (heads, frames, frames) bias of each query and key."""
        places = torch.arange(frames, device=self.bucket_of.device)
        offsets = (places - places[:, None]).clamp(-self.max_distance, self.max_distance)
        return self.embedding(self.bucket_of[offsets + self.max_distance]).permute(2, 0, 1).contiguous()


class GatedPositionAttention(SelfAttention):
    """Self-attention whose scores gain the bias for distance, times a gate that the query's frame sets."""

    def __init__(self, size: int, heads: int, dropout_rate: float = 0.0) -> None:
        super().__init__(size, heads, dropout_rate)
        self.gate = nn.Linear(size // heads, 8)
        self.gate_scale = nn.Parameter(torch.ones(1, heads, 1, 1))

    def forward(self, x: Tensor, valid: Tensor | None, bias: Tensor) -> Tensor:  # type: ignore[override]
        """x: (B, T, D). valid: (B, T), or None where there is no padding. bias: (heads, T, T)."""
        query, key, value = self.split_heads(self.query_key_value(x), 3)
        (shares,) = self.split_heads(x, 1)  # the gates read each head's share of the frame, not its query
        update, reset = self.gate(shares).unflatten(3, (2, 4)).sum(dim=4).sigmoid().chunk(2, dim=3)
        gate = update * (reset * self.gate_scale - 1) + 2
        return self.attend(query, key, value, valid, (gate * bias).to(query.dtype))
