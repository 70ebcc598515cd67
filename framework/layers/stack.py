"""A run of like layers, with layer drop and gradient checkpointing."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from framework.config.conf import require_positive, require_rate


class LayerStack(nn.ModuleList):
    """Like layers that run one after another. The trainer compiles and shards each on its own.

    A layer that has a ``skip_rate`` is left out so often in training, where ``layer_drop_rate`` has not dropped it.
    """

    def __init__(self, layers: Iterable[nn.Module], layer_drop_rate: float = 0.0) -> None:
        super().__init__(layers)
        require_positive(num_blocks=len(self))
        require_rate(layer_drop_rate=layer_drop_rate)
        self.layer_drop_rate = layer_drop_rate
        self.gradient_checkpointing = False  # the trainer sets this on every module that has it

    def forward(self, x: Tensor, *context: Any, keep_all: bool = False, part: slice = slice(None)) -> list[Tensor]:
        """Return the last layer's output, or with ``keep_all`` each layer's. A dropped layer passes its input on."""
        outputs = []
        for layer in list(self)[part]:
            rate = self.layer_drop_rate + (1 - self.layer_drop_rate) * getattr(layer, "skip_rate", 0)
            is_dropped = self.training and rate > 0 and random.random() < rate
            if not is_dropped:
                if self.gradient_checkpointing and torch.is_grad_enabled():
                    x = checkpoint(layer, x, *context, use_reentrant=False)
                else:
                    x = layer(x, *context)
            if keep_all:
                outputs.append(x)
        return outputs or [x]

    @contextmanager
    def gathered(self) -> Iterator[None]:
        """Hold whole weights under FSDP, for a search, whose number of steps differs from rank to rank."""
        sharded: list[Any] = [layer for layer in self if hasattr(layer, "unshard")]
        for layer in sharded:
            layer.unshard()
        try:
            yield
        finally:
            for layer in sharded:
                layer.reshard()
