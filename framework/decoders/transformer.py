"""A pre-norm Transformer decoder."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.decoders.abs_decoder import ParallelDecoder
from framework.layers.attention import CrossAttention, SelfAttention
from framework.layers.dropout import Dropout
from framework.layers.padding import valid_mask, valid_mask_if_padded, zero_padding
from framework.layers.positions import sinusoids_at
from framework.layers.stack import LayerStack
from framework.layers.transformer import FeedForward


class LayerCache(NamedTuple):
    """What one layer keeps from one step of a search to the next."""

    past: Tensor  # (2, prefixes, heads, L, D / heads): the keys and the values of each prefix's earlier positions
    memory_key: Tensor  # (B, heads, T, D / heads)
    memory_value: Tensor


class DecoderLayer(nn.Module):
    """Causal self-attention, attention to the encoder's frames and a feed-forward block."""

    former_part_names: ClassVar = {
        "norms.0": "self_attention_norm",
        "norms.1": "cross_attention_norm",
        "norms.2": "feed_forward_norm",
    }

    def __init__(self, size: int, heads: int, linear_units: int, dropout_rate: float, attention_dropout: float) -> None:
        super().__init__()
        self.self_attention = SelfAttention(size, heads, attention_dropout)
        self.cross_attention = CrossAttention(size, heads, attention_dropout)
        self.feed_forward = FeedForward(size, linear_units, "relu", dropout_rate)
        # Keep this order: a checkpoint has the optimiser's state by each parameter's position.
        self.self_attention_norm = nn.LayerNorm(size)
        self.cross_attention_norm = nn.LayerNorm(size)
        self.feed_forward_norm = nn.LayerNorm(size)
        self.dropout = Dropout(dropout_rate)

    def forward(self, x: Tensor, memory: Tensor, valid: Tensor | None, seen: Tensor | None = None) -> Tensor:
        """Self-attention is causal, unless ``seen``, (B, L), tells which places all the others see."""
        x = x + self.dropout(self.self_attention(self.self_attention_norm(x), seen, causal=seen is None))
        x = x + self.dropout(self.cross_attention(self.cross_attention_norm(x), memory, valid))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))

    def first_cache(self, memory: Tensor) -> LayerCache:
        """For an empty prefix in each clip, from their (B, T, D) frames."""
        key, value = self.cross_attention.project(memory)
        no_positions = key[:, :, :0]
        return LayerCache(torch.stack([no_positions, no_positions]), key.contiguous(), value.contiguous())

    def step(
        self, x: Tensor, cache: LayerCache, parents: Tensor | slice, valid: Tensor | None
    ) -> tuple[Tensor, LayerCache]:
        """The output for the newest position, (B * K, 1, D), of prefixes that continue the cache's ``parents``."""
        own, cross = self.self_attention, self.cross_attention
        query, key, value = own.split_heads(own.query_key_value(self.self_attention_norm(x)), 3)
        past = torch.cat([cache.past[:, parents], torch.stack([key, value])], dim=3)
        keys, values = past
        x = x + own.attend(query, keys, values)
        # The K prefixes that ask about one clip go as the positions of one row.
        by_clip = self.cross_attention_norm(x).view(len(cache.memory_key), -1, x.shape[2])
        (query,) = cross.split_heads(cross.query(by_clip), 1)
        x = x + cross.attend(query, cache.memory_key, cache.memory_value, valid).view_as(x)
        return x + self.feed_forward(self.feed_forward_norm(x)), cache._replace(past=past)

    def attention_weights(self, x: Tensor, memory: Tensor) -> Tensor:
        """(heads, L, T): the cross-attention that one clip's (1, L, D) input pays to its (1, T, D) frames."""
        cross = self.cross_attention
        x = x + self.self_attention(self.self_attention_norm(x), causal=True)
        (query,) = cross.split_heads(cross.query(self.cross_attention_norm(x)), 1)
        key, _ = cross.project(memory)
        return (query[0] @ key[0].mT * key.shape[3] ** -0.5).float().softmax(dim=2)


class TransformerDecoder(ParallelDecoder):
    """A Transformer that predicts each next token from the earlier ones and the encoder's frames."""

    def __init__(
        self,
        vocab_size: int,
        encoder_output_size: int,
        attention_heads: int = 4,
        linear_units: int = 1024,
        num_blocks: int = 6,
        dropout_rate: float = 0.1,
        attention_dropout_rate: float = 0.0,
        layer_drop_rate: float = 0.0,
    ) -> None:
        super().__init__()
        require_positive(linear_units=linear_units)
        size = encoder_output_size
        self.embedding = nn.Embedding(vocab_size, size)
        self.dropout = Dropout(dropout_rate)
        layers = (
            DecoderLayer(size, attention_heads, linear_units, dropout_rate, attention_dropout_rate)
            for _ in range(num_blocks)
        )
        self.layers = LayerStack(layers, layer_drop_rate)
        self.norm = nn.LayerNorm(size)
        self.output = nn.Linear(size, vocab_size)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self._embed(tokens))

    def run_layers(self, memory: Tensor, memory_lengths: Tensor, x: Tensor, lengths: Tensor | None) -> Tensor:
        seen = None if lengths is None else valid_mask(lengths, x.shape[1])
        valid = valid_mask_if_padded(memory_lengths, memory.shape[1])
        (x,) = self.layers(x, zero_padding(memory, memory_lengths), valid, seen)
        return self.output(self.norm(x))

    def step(self, memory: Tensor, tokens: Tensor, parents: Tensor, cache: Any) -> tuple[Tensor, Any]:
        return self._step(memory, None, tokens, parents, cache)

    def step_each(self, memory: Tensor, memory_lengths: Tensor, tokens: Tensor, cache: Any) -> tuple[Tensor, Any]:
        if cache is None:
            memory = zero_padding(memory, memory_lengths)
        return self._step(memory, valid_mask_if_padded(memory_lengths, memory.shape[1]), tokens, slice(None), cache)

    def attention_weights(self, memory: Tensor, tokens: Tensor) -> Tensor:
        """The sum over the heads of the upper half of the layers. The lower ones look around more widely."""
        layers: list[Any] = list(self.layers)
        x, weights = self._embed(tokens), []
        for number, layer in enumerate(layers):
            if number >= len(layers) // 2:
                weights.append(layer.attention_weights(x, memory).sum(dim=0))
            x = layer(x, memory, None)
        return torch.stack(weights).sum(dim=0)

    def _embed(self, tokens: Tensor, first: int = 0) -> Tensor:
        """(B, L) tokens to (B, L - first, D)."""
        places = torch.arange(first, tokens.shape[1], device=tokens.device)
        return self.embedding(tokens[:, first:]) + sinusoids_at(places, self.embedding.embedding_dim)

    def _step(
        self, memory: Tensor, valid: Tensor | None, tokens: Tensor, parents: Tensor | slice, cache: Any
    ) -> tuple[Tensor, Any]:
        x = self._embed(tokens, first=tokens.shape[1] - 1)
        layers: list[Any] = list(self.layers)
        if cache is None:
            cache = [layer.first_cache(memory) for layer in layers]
        new_cache = []
        for layer, layer_cache in zip(layers, cache, strict=True):
            x, layer_cache = layer.step(x, layer_cache, parents, valid)
            new_cache.append(layer_cache)
        return self.output(self.norm(x[:, 0])), new_cache
