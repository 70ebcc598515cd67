"""The memory block of FSMN and SAN-M."""

from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.layers.convolution import convolve_frames


class Memory(nn.Conv1d):
    """Adds to each frame a depthwise convolution of its neighbours.

    Args:
        shift: move the window this many frames into the past.
    """

    def __init__(self, size: int, kernel: int, shift: int) -> None:
        require_positive(memory_kernel=kernel)
        if not 0 <= shift <= kernel // 2:
            raise ValueError(f"memory_shift must be from 0 to half of memory_kernel, {kernel // 2}")
        super().__init__(size, size, kernel, groups=size, bias=False)
        self.frames_after = kernel // 2 - shift

    def forward(self, x: Tensor, recalled: int = 0, causal: bool = False) -> Tensor:
        """(B, recalled + T, D), with zeros in the padding, to (B, T, D). A ``causal`` window ends at its frame."""
        after = 0 if causal else self.frames_after
        before = self.kernel_size[0] - 1 - after
        # Where more is recalled than the kernel reaches, the negative padding cuts it off.
        return convolve_frames(nn.functional.pad(x, (0, 0, before - recalled, after)), self) + x[:, recalled:]
