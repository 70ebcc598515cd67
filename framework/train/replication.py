"""DDP: each rank holds the whole model, and the gradients are averaged during the backward pass."""

import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from framework.train.distributed import World


class _DependOn(torch.autograd.Function):
    """The loss as it is. Its backward pass visits each of the parameters, and gives them no gradient."""

    @staticmethod
    def forward(context: Any, loss: Tensor, *parameters: Tensor) -> Tensor:
        context.count = len(parameters)
        return loss.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * context.count


class _Callable(nn.Module):
    """Gives DDP a model's parameters, and runs any function as its forward pass."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, function: Any, *args: Any) -> Any:
        return function(*args)


class Replicas:
    """DDP for a model that may leave any parameter out of a step, without DDP's search for those.

    Layer drop, parts that are frozen for a while, a rank with no clips and a user's own branches all do so. The search
    walks the whole graph in each step, and makes the host wait for the GPU whenever it finds something.
    """

    def __init__(self, model: nn.Module, parameters: Sequence[nn.Parameter], world: World) -> None:
        self.parameters, self.world = parameters, world
        has_new_name = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
        keep_own_buffers: dict[str, Any] = {"forward_sync_buffers" if has_new_name else "broadcast_buffers": False}
        self.ddp = DistributedDataParallel(_Callable(model), **keep_own_buffers)
        self._settle_buckets()
        self._used: set[Tensor] = set()
        for parameter in parameters:
            parameter.register_post_accumulate_grad_hook(self._note_use)

    def accumulating(self, is_last: bool) -> AbstractContextManager[Any]:
        """Around a batch's forward and backward pass. Only a step's last batch exchanges gradients."""
        return nullcontext() if is_last else self.ddp.no_sync()

    def forward(self, function: Any, *args: Any) -> tuple[Tensor, Tensor]:
        """Call what returns a loss and its weight. DDP waits for every parameter, so the loss is tied to all."""
        loss, weight = self.ddp(function, *args)
        frozen = [parameter for parameter in self.parameters if not parameter.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(True)
        loss = _DependOn.apply(loss, *self.parameters)
        for parameter in frozen:
            parameter.requires_grad_(False)
        return loss, weight

    def drop_unused_gradients(self) -> None:
        """DDP gives zeros to what no rank has used. Weight decay and momentum would move it, unlike in one process."""
        is_used = self.world.any(*(parameter in self._used for parameter in self.parameters))
        for parameter, used in zip(self.parameters, is_used, strict=True):
            if not used:
                parameter.grad = None
        self._used.clear()

    def _note_use(self, parameter: Tensor) -> None:
        if parameter.grad is not None:  # DDP fills in the others only after the backward pass
            self._used.add(parameter)

    def _settle_buckets(self) -> None:
        """DDP regroups the gradients after its first backward pass, in the order in which they came.

        The groups decide the order of the ranks' sum, and so its rounding. For a resumed run to round as an undisturbed
        one does, that first pass is this one, which reaches the parameters from the last to the first.
        """
        self.ddp(lambda: sum(parameter.sum() for parameter in self.parameters)).backward()
        self.ddp.zero_grad()
