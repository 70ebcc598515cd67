"""The interface of attention decoders."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from framework.layers.stack import LayerStack


class AbsDecoder(nn.Module, ABC):
    """An attention decoder, built as ``cls(vocab_size=..., encoder_output_size=..., **decoder_conf)``."""

    @abstractmethod
    def forward(self, memory: Tensor, memory_lengths: Tensor, tokens: Tensor) -> Tensor:
        """Encoder frames (B, T, D) and tokens (B, L) to the (B, L, vocab_size) logits of each next token."""

    def step(self, memory: Tensor, tokens: Tensor, parents: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """One clip's frames (1, T, D) and K prefixes (K, L) to the (K, vocab_size) logits of their next tokens.

        A decoder may override this to keep its work: ``cache`` is what the last call returned beside the logits, or
        None at first, and ``parents`` (K,) tells which of that call's prefixes each one continues.
        """
        lengths = torch.full((len(tokens),), memory.shape[1], device=memory.device)
        return self(memory.expand(len(tokens), -1, -1), lengths, tokens)[:, -1], None

    def step_each(self, memory: Tensor, memory_lengths: Tensor, tokens: Tensor, cache: Any) -> tuple[Tensor, Any]:
        """Like ``step``, for B clips' frames (B, T, D) with one prefix each, (B, L)."""
        return self(memory, memory_lengths, tokens)[:, -1], None

    def attention_weights(self, memory: Tensor, tokens: Tensor) -> Tensor:
        """(L, T): where in one clip's (1, T, D) frames it finds the token after each of (1, L). By default, evenly."""
        identity = torch.eye(tokens.shape[1], device=memory.device)
        return nn.functional.adaptive_avg_pool1d(identity, memory.shape[1])

    @torch.no_grad()
    def greedy_search(self, memory: Tensor, memory_lengths: Tensor, edge: int, limits: Tensor) -> list[list[int]]:
        """For each clip of (B, T, D), the likeliest token at each step, up to the ``edge`` token or its (B,) limit."""
        tokens, cache = memory_lengths.new_full((len(memory), 1), edge), None
        has_ended = torch.zeros_like(limits, dtype=torch.bool)
        with ExitStack() as held:
            for stack in (module for module in self.modules() if isinstance(module, LayerStack)):
                held.enter_context(stack.gathered())
            while not has_ended.all():
                logits, cache = self.step_each(memory, memory_lengths, tokens, cache)
                best = torch.where(has_ended | (tokens.shape[1] > limits), edge, logits.argmax(dim=1))
                tokens, has_ended = torch.cat([tokens, best[:, None]], dim=1), best == edge
        return [row[: row.index(edge)] for row in tokens[:, 1:].tolist()]


class ParallelDecoder(AbsDecoder):
    """A decoder that can also name a whole text at once, from a vector for each of its tokens."""

    @abstractmethod
    def embed(self, tokens: Tensor) -> Tensor:
        """(B, L) to (B, L, D)."""

    @abstractmethod
    def run_layers(self, memory: Tensor, memory_lengths: Tensor, x: Tensor, lengths: Tensor | None) -> Tensor:
        """(B, L, D) to (B, L, vocab_size). A place sees all within its (B,) length, or with None the earlier ones."""

    def forward(self, memory: Tensor, memory_lengths: Tensor, tokens: Tensor, lengths: Tensor | None = None) -> Tensor:
        """With their (B,) ``lengths``, the tokens are (B, L, D) vectors, and the logits are their own."""
        return self.run_layers(memory, memory_lengths, self.embed(tokens) if lengths is None else tokens, lengths)
