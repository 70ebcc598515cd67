"""The interface of attention decoders."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn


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
