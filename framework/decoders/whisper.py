"""Whisper's text decoder. The defaults are whisper-tiny."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.decoders.abs_decoder import AbsDecoder
from framework.decoders.whisper_cache import CachingDecoder, FloatMemory, Memory
from framework.layers.attention import CrossAttention, SelfAttention
from framework.layers.dropout import Dropout
from framework.layers.padding import valid_mask_if_padded, zero_padding
from framework.layers.stack import LayerStack
from framework.layers.transformer import FeedForward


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

    def run_step(
        self, x: Tensor, past_keys: Tensor, past_values: Tensor, mask: Tensor, memory: Memory
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The newest positions (B, K, L, D) to their output, their keys and values, and their queries of the memory.

        The past is (B, K, heads, room, D / heads). mask: (L, room + L), added to the scores of the past and the new.
        """
        own, cross = self.self_attention, self.cross_attention
        projected = own.query_key_value(self.self_attention_norm(x))
        query, keys, values = projected.unflatten(3, (3, own.heads, -1)).transpose(2, 4).unbind(3)
        # The new keys and values are not joined to the past ones, which would copy those.
        query, room = query * query.shape[4] ** -0.5, past_keys.shape[3]
        weights = (torch.cat([query @ past_keys.mT, query @ keys.mT], dim=4) + mask).softmax(dim=4)
        context = weights[..., :room] @ past_values + weights[..., room:] @ values
        x = x + own.output(context.transpose(2, 3).flatten(3))

        queries = cross.query(self.cross_attention_norm(x))
        # A clip's K rows ask about the same frames, so they go as the positions of one row.
        (query,) = cross.split_heads(queries.flatten(1, 2), 1)
        x = x + cross.output(memory.attend(query).transpose(1, 2).reshape(x.shape))
        return x + self.feed_forward(self.feed_forward_norm(x)), keys, values, queries


class WhisperDecoder(AbsDecoder, CachingDecoder):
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
        self.heads, self.depth, self.size, self.max_length = attention_heads, num_blocks, size, max_length
        self.embedding = nn.Embedding(vocab_size, size)
        self.positions = nn.Embedding(max_length, size)
        for table in (self.embedding, self.positions):
            table.weight.detach().mul_(0.02)  # a second draw would not be skipped when a stored model is opened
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
        return nn.functional.linear(states, self.embedding.weight) if self.output is None else self.output(states)

    def project_memory(self, frames: Tensor, lengths: Tensor) -> list[Memory]:
        frames, valid = zero_padding(frames, lengths), valid_mask_if_padded(lengths, frames.shape[1])
        attentions = (layer.cross_attention for layer in self.decoder_layers())
        return [FloatMemory.of(*cross.project(frames), valid) for cross in attentions]

    def run_step(
        self, tokens: Tensor, positions: Tensor, past: Sequence[Tensor], memory: Sequence[Memory]
    ) -> tuple[Tensor, Tensor, Tensor]:
        x = self.embedding(tokens) + self.positions(positions)
        is_filled = torch.arange(past[0].shape[3], device=x.device) < positions[:1]
        is_seen = torch.cat([is_filled.expand(positions.shape[0], -1), positions <= positions[:, None]], dim=1)
        mask = torch.where(is_seen, 0.0, -torch.inf)
        keys_and_values, queries = [], []
        for index, layer in enumerate(self.decoder_layers()):
            x, keys, values, asked = layer.run_step(x, past[2 * index], past[2 * index + 1], mask, memory[index])
            keys_and_values += [keys, values]
            queries.append(asked)
        return self.norm(x), torch.stack(keys_and_values), torch.stack(queries)

    def decoder_layers(self) -> list[WhisperDecoderLayer]:
        return list(self.layers)  # type: ignore[arg-type]
