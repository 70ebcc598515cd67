from abc import ABC, abstractmethod

from torch import Tensor, nn


class AbsDecoder(nn.Module, ABC):
    """Built as ``cls(vocab_size=..., encoder_output_size=..., **decoder_conf)``."""

    @abstractmethod
    def forward(self, memory: Tensor, memory_lengths: Tensor, tokens: Tensor) -> Tensor:
        """Encoder frames (B, T, D) and tokens (B, L) to the (B, L, vocab_size) logits of each next token."""
