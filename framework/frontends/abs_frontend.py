"""The front end interface."""

from abc import ABC, abstractmethod
from typing import Any

from torch import Tensor, nn


class AbsFrontend(nn.Module, ABC):
    """A step from samples to frames of features, built as ``cls(sample_rate=..., **frontend_conf)``."""

    hop_length: int  # samples from one frame to the next
    gives_spectra = True  # which SpecAugment and the normalisation of bands are for
    # The samples that a frame reads before and after its own start. None if a frame may depend on the whole clip.
    reach: tuple[int, int] | None = None

    @classmethod
    def depends_on_volume(cls, conf: dict[str, Any]) -> bool:
        """Whether a louder copy of a clip gives other features. Training then varies the volume."""
        return True

    def for_export(self) -> nn.Module:
        """The same computation in a form that can be traced."""
        return self

    @abstractmethod
    def output_size(self) -> int: ...

    @abstractmethod
    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples) to (B, frames, output_size), with each clip's number of frames."""
