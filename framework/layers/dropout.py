"""Dropout that is quick on a CPU."""

import torch
from torch import Tensor, nn

from framework.config.conf import require_rate


class Dropout(nn.Module):
    """On a CPU, drawing the mask costs more than the layer before it, so four are cut from each random word."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        require_rate(dropout_rate=rate)
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0:
            return x
        if x.device.type != "cpu":
            return nn.functional.dropout(x, self.rate)
        words = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        keep = words.view(torch.int16)[: x.numel()].view(x.shape) >= int(self.rate * 2**16) - 2**15
        # Converting from uint8 is vectorised; from bool it is not.
        return x * keep.view(torch.uint8).to(x.dtype).mul_(1 / (1 - self.rate))
