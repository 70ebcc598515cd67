"""What Whisper's decoder keeps between the steps of a search, in PyTorch and in an export alike."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from framework.layers.attention import attend_aligned
from framework.layers.integers import integer_product, round_to

_CACHE_GROWTH = 32  # positions
_HIDDEN = -1e30  # the score of padding
_LARGEST_INTEGER = 64  # see integer_product
_UNSIGNED_ZERO, _UNSIGNED_MAX = 128, 255


class FloatMemory(NamedTuple):
    """One layer's keys and values of the encoder's frames."""

    keys: Tensor  # (B, heads, T, D / heads)
    values: Tensor  # (B, heads, D / heads, T)
    mask: Tensor | None  # (B, 1, 1, T), added to the scores; None where no clip is padded

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, valid: Tensor | None) -> "FloatMemory":
        """keys and values: (B, heads, T, D / heads). valid: (B, T)."""
        keys, values = keys.contiguous(), values.contiguous().mT  # five times as quick as transposing them at once
        mask = None if valid is None else torch.where(valid, 0.0, -torch.inf)[:, None, None].to(keys.dtype)
        return cls(keys, values.contiguous() if values.is_cpu else values, mask)

    def attend(self, query: Tensor) -> Tensor:
        """Queries (B, heads, L, D / heads) to their contexts, of the same shape."""
        if not query.is_cpu:
            return attend_aligned(query, self.keys, self.values.mT, self.mask, 0.0, False)
        # With so few queries, the time goes on reading the memory. The fused kernel takes 1.6 times as long for that.
        scores = (self.keys @ (query * query.shape[3] ** -0.5).mT).mT
        if self.mask is not None:
            scores = scores + self.mask
        return (self.values @ scores.softmax(dim=3).mT).mT

    def head_keys(self, head: int) -> Tensor:
        """(B, T, D / heads)."""
        return self.keys[:, head]


class Int8Memory(NamedTuple):
    """The same in a quarter of the bytes, which every step reads. Each channel has its own scale and centre."""

    keys: Tensor  # (B, heads, D / heads, T). Their centres move all of a query's scores alike, and so are not kept.
    key_scales: Tensor  # (B, heads, 1, D / heads)
    offsets: Tensor  # (B, heads, 1, T): takes the queries' zero point out of the scores, and hides padding
    values: Tensor  # (B, heads, T, D / heads)
    value_scales: Tensor  # (B, heads, 1, D / heads)
    value_centres: Tensor

    @classmethod
    def of(cls, keys: Tensor, values: Tensor, valid: Tensor) -> "Int8Memory":
        """Padding counts towards the scales, so it should repeat one of the clip's frames."""
        keys, key_scales, _ = _quantized(keys)
        values, value_scales, value_centres = _quantized(values)
        zeros = torch.full_like(key_scales, _UNSIGNED_ZERO, dtype=torch.uint8)
        offsets = torch.where(valid[:, None, None], -integer_product(zeros, keys), _HIDDEN)
        return cls(keys, key_scales, offsets, values.mT.contiguous(), value_scales, value_centres)

    def attend(self, query: Tensor) -> Tensor:
        query = query * self.key_scales
        scales = query.abs().amax(dim=3, keepdim=True).clamp(min=1e-12) / (_UNSIGNED_ZERO - 1)
        products = integer_product(round_to(query / scales + _UNSIGNED_ZERO, torch.uint8), self.keys)
        weights = ((products + self.offsets) * (scales * query.shape[3] ** -0.5)).softmax(dim=3) * _UNSIGNED_MAX
        # Two bytes for each weight, since many that one would round to zero add up to much.
        high = round_to(weights - 0.5, torch.uint8)
        low = round_to((weights - high.float()) * _UNSIGNED_MAX, torch.uint8)
        context = integer_product(high, self.values) + integer_product(low, self.values) / _UNSIGNED_MAX
        return context * (self.value_scales / _UNSIGNED_MAX) + self.value_centres

    def head_keys(self, head: int) -> Tensor:
        return self.keys[:, head].mT * self.key_scales[:, head]


def _quantized(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(B, heads, T, size) to int8 (B, heads, size, T), with each channel's (B, heads, 1, size) scale and centre."""
    batch, heads, frames, size = x.shape
    channels = x.mT.reshape(-1, frames)  # ONNX Runtime reduces the last axis thirty times as fast as another
    highest, lowest = channels.amax(dim=1, keepdim=True), channels.amin(dim=1, keepdim=True)
    scales, centres = (highest - lowest).clamp(min=1e-3) / (2 * _LARGEST_INTEGER), (highest + lowest) / 2
    integers = round_to((channels - centres) / scales, torch.int8).reshape(batch, heads, size, frames)
    return integers, scales.view(batch, heads, 1, size), centres.view(batch, heads, 1, size)


Memory = FloatMemory | Int8Memory


class KeyValueCache:
    """For B clips that have K rows each: their beams, or just one. A step adds to it in place.

    Args:
        memory: that of each layer.
        watched_heads: the (layer, head) pairs of cross-attention whose queries are kept, to time the tokens.
    """

    def __init__(self, memory: list[Memory], watched_heads: Sequence[Sequence[int]]) -> None:
        self.memory = memory
        self.watched_heads = sorted((layer, head) for layer, head in watched_heads)
        self.length = 0
        keys, heads = memory[0].head_keys(0), memory[0].keys.shape[1]
        clips, _, size = keys.shape
        # Each layer's keys of the tokens and then its values: (2 * layers, B * K, heads, room, D / heads).
        self.past = keys.new_empty(2 * len(memory), clips, heads, 0, size)
        self.queries = keys.new_empty(clips, len(self.watched_heads), 0, size)

    def watched_keys(self) -> Tensor:
        """(B, watched heads, T, D / heads), a copy."""
        return torch.stack([self.memory[layer].head_keys(head) for layer, head in self.watched_heads], dim=1)

    def make_room(self, count: int) -> None:
        """For this many more tokens."""
        if self.length + count > self.queries.shape[2]:
            padding = (0, 0, 0, count + _CACHE_GROWTH)
            self.past, self.queries = nn.functional.pad(self.past, padding), nn.functional.pad(self.queries, padding)

    def append(self, keys_and_values: Tensor, queries: Tensor) -> None:
        """Add L tokens: (2 * layers, B * K, heads, L, D / heads), and their (layers, B * K, L, D) queries."""
        places = slice(self.length, self.length + queries.shape[2])
        self.past[:, :, :, places] = keys_and_values
        if self.watched_heads:
            layers, heads = map(list, zip(*self.watched_heads, strict=True))
            by_head = queries.unflatten(3, (self.past.shape[2], -1))
            self.queries[:, :, places] = by_head[layers, :, :, heads].transpose(0, 1)
        self.length = places.stop

    def keep_rows(self, rows: Sequence[int]) -> None:
        """Go on with these rows, in this order. One may be named several times."""
        self.past, self.queries = _take(self.past, rows, dim=1), _take(self.queries, rows)

    def keep_clips(self, clips: Sequence[int]) -> None:
        """Go on with the frames of these clips. Those that keep their place cost nothing."""
        if list(clips) != list(range(len(self.memory[0].keys))):
            self.memory = [_take_clips(layer, clips) for layer in self.memory]


def _take_clips(memory: Memory, clips: Sequence[int]) -> Memory:
    tensors: list[Any] = [None if x is None else _take(x, clips) for x in memory]
    return type(memory)(*tensors)


def _take(x: Tensor, rows: Sequence[int], dim: int = 0) -> Tensor:
    """These rows along an axis, in place where they fit, so that only those that move are copied."""
    if len(rows) > x.shape[dim]:
        return x.index_select(dim, torch.tensor(rows, device=x.device))
    by_row = x.movedim(dim, 0)
    if moved := [place for place, row in enumerate(rows) if row != place]:
        by_row[moved] = by_row[[rows[place] for place in moved]]
    return x.narrow(dim, 0, len(rows))


class CachingDecoder(nn.Module, ABC):
    """What a search needs of Whisper's decoder."""

    depth: int
    size: int
    max_length: int
    prefers_workers = False  # see BatchLimits

    @abstractmethod
    def project_memory(self, frames: Tensor, lengths: Tensor) -> list[Memory]:
        """(B, T, D) encoder frames to each layer's keys and values."""

    @abstractmethod
    def run_step(
        self, tokens: Tensor, positions: Tensor, past: Sequence[Tensor], memory: Sequence[Memory]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run the newest (B, K, L) tokens, at (L,) positions. It changes none of its inputs.

        Args:
            past: each layer's keys and then its values, (B, K, heads, room, D / heads), filled up to the positions.

        Returns:
            The (B, K, L, D) states, the new (2 * layers, B, K, heads, L, D / heads) keys and values, and
            the (layers, B, K, L, D) queries of cross-attention.
        """

    @abstractmethod
    def logits(self, states: Tensor) -> Tensor:
        """(N, D) to (N, vocab_size). It costs as much as all the layers, so give only the positions that count."""

    def new_cache(self, frames: Tensor, lengths: Tensor, watched_heads: Sequence[Sequence[int]] = ()) -> KeyValueCache:
        """An empty cache for these (B, T, D) encoder frames, with one row for each clip."""
        return KeyValueCache(self.project_memory(frames, lengths), watched_heads)

    def advance(self, tokens: Tensor, cache: KeyValueCache) -> Tensor:
        """Add (B * K, L) tokens to the cache, and return their (B * K, L, D) states."""
        count, by_clip = tokens.shape[1], (len(cache.memory[0].keys), -1)
        cache.make_room(count)
        positions = torch.arange(cache.length, cache.length + count, device=tokens.device)
        past = cache.past.unflatten(1, by_clip).unbind()
        states, keys_and_values, queries = self.run_step(tokens.unflatten(0, by_clip), positions, past, cache.memory)
        cache.append(keys_and_values.flatten(1, 2), queries.flatten(1, 2))
        return states.flatten(0, 1)
