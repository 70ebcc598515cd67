"""Whisper's text decoder, and its key-value cache. The defaults are whisper-tiny."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.decoders.abs_decoder import AbsDecoder
from framework.layers.attention import CrossAttention, SelfAttention
from framework.layers.dropout import Dropout
from framework.layers.padding import valid_mask_if_padded, zero_padding
from framework.layers.stack import LayerStack
from framework.layers.transformer import FeedForward

_CACHE_GROWTH = 64  # positions

Memory = tuple[Tensor, Tensor]


class KeyValueCache:
    """What decoding keeps between steps, for B clips that have K rows each: their beams, or just one.

    Args:
        memory: for each layer, the keys and the values of the encoder's frames, each (B, heads, T, D / heads).
        valid: (B, T), or None where no clip is padded.
        watched_heads: the (layer, head) pairs of cross-attention whose queries are kept, to time the tokens.
    """

    def __init__(self, memory: list[Memory], valid: Tensor | None, watched_heads: Sequence[Sequence[int]]) -> None:
        self.memory, self.valid = memory, valid
        self.watched_heads = sorted((layer, head) for layer, head in watched_heads)
        self.length = 0
        keys = memory[0][0]
        clips, heads, _, size = keys.shape
        # For each layer, the tokens' keys and values: (B * K, 2, heads, room, D / heads).
        self.past = [keys.new_empty(clips, 2, heads, 0, size) for _ in memory]
        self.queries = keys.new_empty(clips, len(self.watched_heads), 0, size)

    def watched_keys(self) -> Tensor:
        """(B, watched heads, T, D / heads), a copy."""
        return torch.stack([self.memory[layer][0][:, head] for layer, head in self.watched_heads], dim=1)

    def make_room(self, count: int) -> None:
        """For this many more tokens."""
        if self.length + count > self.queries.shape[2]:
            padding = (0, 0, 0, count + _CACHE_GROWTH)
            self.past = [nn.functional.pad(past, padding) for past in self.past]
            self.queries = nn.functional.pad(self.queries, padding)

    def keep_rows(self, rows: Sequence[int]) -> None:
        """Go on with these rows, in this order. One may be named several times."""
        self.past = [_take(past, rows) for past in self.past]
        self.queries = _take(self.queries, rows)

    def keep_clips(self, clips: Sequence[int]) -> None:
        """Go on with the frames of these clips. Those that keep their place cost nothing."""
        self.memory = [(_take(keys, clips), _take(values, clips)) for keys, values in self.memory]
        self.valid = None if self.valid is None else self.valid[list(clips)]


def _take(x: Tensor, rows: Sequence[int]) -> Tensor:
    """``x[rows]``, in place where it fits, so that only the rows that move are copied."""
    if len(rows) > len(x):
        return x[list(rows)]
    if moved := [place for place, row in enumerate(rows) if row != place]:
        x[moved] = x[[rows[place] for place in moved]]
    return x[: len(rows)]


class WhisperDecoderLayer(nn.Module):
    def __init__(self, size: int, heads: int, linear_units: int, dropout_rate: float) -> None:
        super().__init__()
        self.self_attention = SelfAttention(size, heads)
        self.self_attention_norm = nn.LayerNorm(size)
        self.cross_attention = CrossAttention(size, heads)
        self.cross_attention_norm = nn.LayerNorm(size)
        self.feed_forward = FeedForward(size, linear_units, "gelu", 0.0)
        self.feed_forward_norm = nn.LayerNorm(size)
        self.dropout = Dropout(dropout_rate)

    def forward(self, x: Tensor, memory: Tensor, valid: Tensor | None) -> Tensor:
        """x: (B, L, D). memory: (B, T, D). valid: (B, T), or None where the memory has no padding."""
        x = self.dropout.add_to(x, self.self_attention(self.self_attention_norm(x), causal=True))
        x = self.dropout.add_to(x, self.cross_attention(self.cross_attention_norm(x), memory, valid))
        return self.dropout.add_to(x, self.feed_forward(self.feed_forward_norm(x)))

    def advance(self, x: Tensor, past: Tensor, memory: Memory, valid: Tensor | None) -> tuple[Tensor, Tensor]:
        """The newest L positions (B * K, L, D) to their output, and their (B * K, L, D) cross-attention queries.

        Their keys and values go into the last L places of ``past``. That and ``memory`` are as in the cache.
        """
        own, cross, count = self.self_attention, self.cross_attention, x.shape[1]
        query, key, value = own.split_heads(own.query_key_value(self.self_attention_norm(x)), 3)
        past[:, 0, :, -count:], past[:, 1, :, -count:] = key, value
        x = x + own.attend(query, past[:, 0], past[:, 1], causal=True)
        queries = cross.query(self.cross_attention_norm(x))
        # A clip's K rows ask about the same frames, so they go as the positions of one row.
        (query,) = cross.split_heads(queries.reshape(len(memory[0]), -1, x.shape[2]), 1)
        x = x + self._attend_to_memory(query, *memory, valid).view_as(x)
        return x + self.feed_forward(self.feed_forward_norm(x)), queries

    def project_memory(self, frames: Tensor) -> Memory:
        """(B, T, D) to keys and values, laid out for ``advance``."""
        keys, values = self.cross_attention.split_heads(self.cross_attention.key_value(frames), 2)
        keys, values = keys.contiguous(), values.contiguous()  # five times as quick as transposing them at once
        return keys, values.mT.contiguous().mT if frames.is_cpu else values

    def _attend_to_memory(self, query: Tensor, keys: Tensor, values: Tensor, valid: Tensor | None) -> Tensor:
        """Queries (B, heads, L, D / heads) to (B, L, D)."""
        if not query.is_cpu:
            return self.cross_attention.attend(query, keys, values, valid)
        # With so few queries, the time goes on reading the memory. The fused kernel takes 1.6 times as long for that.
        scores = (keys @ query.mT).mT * query.shape[3] ** -0.5
        if valid is not None:
            scores = scores.masked_fill(~valid[:, None, None], -torch.inf)
        context = values.mT @ scores.softmax(dim=3).mT
        return self.cross_attention.output(context.permute(0, 3, 1, 2).flatten(2))


class WhisperDecoder(AbsDecoder):
    """A pre-norm Transformer decoder with learnt positions.

    Args:
        max_length: the most tokens, with the prompt and the control tokens.
        tie_output: whether the embedding is also the output layer.
    """

    def __init__(
        self,
        vocab_size: int,
        encoder_output_size: int,
        attention_heads: int = 6,
        linear_units: int = 1536,
        num_blocks: int = 4,
        max_length: int = 448,
        tie_output: bool = True,
        dropout_rate: float = 0.0,
        layer_drop_rate: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(linear_units=linear_units, max_length=max_length)
        size = encoder_output_size
        self.heads, self.max_length = attention_heads, max_length
        self.embedding = nn.Embedding(vocab_size, size)
        self.positions = nn.Embedding(max_length, size)
        for table in (self.embedding, self.positions):
            nn.init.normal_(table.weight, std=0.02)
        self.dropout = Dropout(dropout_rate)
        layers = (WhisperDecoderLayer(size, attention_heads, linear_units, dropout_rate) for _ in range(num_blocks))
        self.layers = LayerStack(layers, layer_drop_rate)
        self.norm = nn.LayerNorm(size)
        self.output = None if tie_output else nn.Linear(size, vocab_size, bias=False)

    def forward(self, memory: Tensor, memory_lengths: Tensor, tokens: Tensor) -> Tensor:
        return self.logits(self.states(memory, memory_lengths, tokens))

    def states(
        self, memory: Tensor, memory_lengths: Tensor, tokens: Tensor, log_weights: Tensor | None = None
    ) -> Tensor:
        """Encoder frames (B, T, D) and tokens (B, L) to the (B, L, D) input of ``logits``.

        log_weights: (B, T), for how many frames each one stands, where they are a sample with no padding.
        """
        x = self.dropout(self.embedding(tokens) + self.positions.weight[: tokens.shape[1]])
        valid = valid_mask_if_padded(memory_lengths, memory.shape[1]) if log_weights is None else log_weights
        (x,) = self.layers(x, zero_padding(memory, memory_lengths), valid)
        return self.norm(x)

    def logits(self, states: Tensor) -> Tensor:
        """(..., D) to (..., vocab_size). It costs as much as all the layers, so give only the positions that count."""
        return nn.functional.linear(states, self.embedding.weight) if self.output is None else self.output(states)

    def new_cache(
        self, memory: Tensor, memory_lengths: Tensor, watched_heads: Sequence[Sequence[int]] = ()
    ) -> KeyValueCache:
        """An empty cache for these (B, T, D) encoder frames, with one row for each clip."""
        memory = zero_padding(memory, memory_lengths)
        projected = [layer.project_memory(memory) for layer in self._layers()]
        return KeyValueCache(projected, valid_mask_if_padded(memory_lengths, memory.shape[1]), watched_heads)

    def advance(self, tokens: Tensor, cache: KeyValueCache) -> Tensor:
        """Add (B * K, L) tokens to the cache, and return their (B * K, L, D) states."""
        cache.make_room(tokens.shape[1])
        start, end = cache.length, cache.length + tokens.shape[1]
        x = self.embedding(tokens) + self.positions.weight[start:end]
        queries = []
        for layer, past, memory in zip(self._layers(), cache.past, cache.memory, strict=True):
            x, asked = layer.advance(x, past[:, :, :, :end], memory, cache.valid)
            queries.append(asked.unflatten(2, (self.heads, -1)))
        if cache.watched_heads:
            watched = [queries[layer][:, :, head] for layer, head in cache.watched_heads]
            cache.queries[:, :, start:end] = torch.stack(watched, dim=1)
        cache.length = end
        return self.norm(x)

    def _layers(self) -> list[WhisperDecoderLayer]:
        return list(self.layers)  # type: ignore[arg-type]
