"""One optimiser step or one validation batch: precision, accumulation, DDP and clipping."""

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from framework.data.loader import Batch, to_device
from framework.models.abs_model import AbsModel
from framework.train.distributed import World
from framework.train.options import TrainOptions
from framework.train.parameters import parameter_groups, select_parameters
from framework.train.stats import Tally
from framework.utils.devices import choose_dtype
from framework.utils.errors import UserError
from framework.utils.seeding import seed_everything

logger = logging.getLogger(__name__)

OptimizerFactory = Callable[[list[dict[str, Any]]], torch.optim.Optimizer]


class _WeightedLoss(nn.Module):
    """Returns loss times weight. A rank with no clips gets a zero, and so still joins the gradient exchange."""

    def __init__(self, model: AbsModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, tally: Tally, on_drop: Callable[[str, str], None]) -> tuple[Tensor, Tensor]:
        anchor = min((p for p in self.model.parameters() if p.requires_grad), key=torch.numel)
        total, weight = torch.zeros(2, device=anchor.device)
        if batch.ids:
            result = self.model(**to_device(batch.inputs, anchor.device))
            if not (isinstance(result, tuple) and len(result) == 3):
                raise UserError(f"{type(self.model).__name__}.forward must return (loss, stats, weight)")
            loss, stats = result[0], dict(result[1])
            weight = torch.as_tensor(result[2], device=anchor.device).detach().float().reshape(())
            for row, reason in stats.pop("dropped", {}).items():
                on_drop(batch.ids[row], reason)
            tally.add({**stats, "loss": loss.detach()}, weight)
            total = loss.float().reshape(()) * weight
        # Layer drop can also skip every layer that is not frozen.
        return total if total.requires_grad else total + 0 * anchor.sum(), weight


class Engine:
    def __init__(self, model: AbsModel, make_optimizer: OptimizerFactory, options: TrainOptions, world: World) -> None:
        self.model = model
        self.options = options
        self.world = world
        self.dtype = choose_dtype(options.precision, world.device)
        self.scaler = torch.GradScaler(world.device.type, init_scale=256.0, enabled=self.dtype is torch.float16)
        if options.gradient_checkpointing:
            _enable_gradient_checkpointing(model)

        self.frozen = select_parameters(model, options.freeze_param, "--freeze_param")
        if len(self.frozen) == sum(p.requires_grad for p in model.parameters()):
            raise UserError("nothing is left to train: every parameter is frozen")
        # DDP and the optimiser must know from the start about parameters that will thaw, and need not about others.
        self._freeze(options.unfreeze_step is None)
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.optimizer = make_optimizer(parameter_groups(model, options.lr_scale))
        self.peak_lr: float = self.optimizer.defaults["lr"]
        self.loss = _WeightedLoss(model)
        self.ddp = None
        if world.size > 1:
            # A depthwise convolution's gradient sets this off, though only an axis of length 1 has another stride.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            self.ddp = DistributedDataParallel(self.loss, find_unused_parameters=True, broadcast_buffers=False)

    def train_step(
        self, batches: Sequence[Batch], step: int, lr_share: float, tally: Tally, on_drop: Callable[[str, str], None]
    ) -> bool:
        """Update the weights from the weighted mean loss over all batches and ranks. False if it was not finite."""
        self.model.train()
        self._freeze(self.options.unfreeze_step is None or step <= self.options.unfreeze_step)
        total_weight = torch.zeros((), device=self.world.device)
        for index, batch in enumerate(batches):
            seed_everything(self.options.seed, step, index, self.world.rank, device=self.world.device)
            with self.ddp.no_sync() if self.ddp and index < len(batches) - 1 else nullcontext():
                with self._autocast():
                    weighted_loss, weight = (self.ddp or self.loss)(batch, tally, on_drop)
                self.scaler.scale(weighted_loss).backward()
            total_weight += weight

        # DDP has averaged over the ranks, so from here on they all see the same numbers and decide alike.
        total = float(self.world.sum(total_weight))
        is_finite = True
        if total > 0:
            self.scaler.unscale_(self.optimizer)
            gradients = [p.grad for p in self.parameters if p.grad is not None]
            mean_scale = self.world.size / total
            norm = float(nn.utils.get_total_norm(gradients, foreach=True)) * mean_scale
            if is_finite := math.isfinite(norm):
                clip = min(1.0, self.options.grad_clip / (norm + 1e-6)) if self.options.grad_clip else 1.0
                torch._foreach_mul_(gradients, mean_scale * clip)
                for group in self.optimizer.param_groups:
                    group["lr"] = self.peak_lr * lr_share * group["lr_scale"]
                self.optimizer.step()
                tally.add({"grad_norm": norm})
            self.scaler.update()
        self.optimizer.zero_grad()
        return is_finite

    @torch.no_grad()
    def evaluate(self, batch: Batch, tally: Tally, on_drop: Callable[[str, str], None]) -> None:
        self.model.eval()
        with self._autocast():
            self.loss(batch, tally, on_drop)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful_parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            if state[name]:  # the scaler has none unless the run was in fp16
                part.load_state_dict(state[name])

    def _stateful_parts(self) -> dict[str, Any]:
        return {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.world.device.type, self.dtype, enabled=self.dtype is not torch.float32)

    def _freeze(self, frozen: bool) -> None:
        for parameter in self.frozen:
            parameter.requires_grad_(not frozen)


def _enable_gradient_checkpointing(model: nn.Module) -> None:
    modules: list[Any] = [module for module in model.modules() if hasattr(module, "gradient_checkpointing")]
    for module in modules:
        module.gradient_checkpointing = True
    if not modules:
        logger.warning("--gradient_checkpointing has no effect: the model has no LayerStack")
