from abc import ABC, abstractmethod

from torch import Tensor, nn


class AbsFrontend(nn.Module, ABC):
    """Built as ``cls(sample_rate=..., **frontend_conf)``."""

    hop_length: int  # samples from one frame to the next

    @abstractmethod
    def output_size(self) -> int: ...

    @abstractmethod
    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples) to (B, frames, output_size), with each clip's number of frames."""
