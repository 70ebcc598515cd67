"""One optimiser step or one validation batch: precision, accumulation, and DDP or FSDP."""

import logging
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from framework.data.loader import Batch, to_device
from framework.layers.stack import LayerStack
from framework.models.abs_model import AbsModel
from framework.models.storage import Weights
from framework.train.distributed import World
from framework.train.options import TrainOptions
from framework.train.parameters import parameter_groups, select_parameters
from framework.train.stats import Tally
from framework.train.update import update_weights
from framework.utils.devices import choose_dtype
from framework.utils.errors import TrainingError, UserError
from framework.utils.seeding import seed_everything

logger = logging.getLogger(__name__)

OptimizerFactory = Callable[[list[dict[str, Any]]], torch.optim.Optimizer]
# Receives a batch's ids, and the "dropped" of its statistics.
OnDrop = Callable[[list[str], Any], None]


class _WeightedLoss(nn.Module):
    """Returns loss times weight. A rank with no clips gets a zero, and so still joins the gradient exchange.

    A sharded model needs every rank for every layer, so there such a rank runs ``stand_in`` and discards the result.
    """

    def __init__(self, model: AbsModel, device: torch.device, stand_in: Batch | None) -> None:
        super().__init__()
        self.model, self.device, self.stand_in = model, device, stand_in

    def forward(self, batch: Batch, tally: Tally, on_drop: OnDrop) -> tuple[Tensor, Tensor]:
        total, weight = torch.zeros(2, device=self.device)
        if batch.ids:
            result = self.model(**to_device(batch.inputs, self.device))
            if not (isinstance(result, tuple) and len(result) == 3):
                raise UserError(f"{type(self.model).__name__}.forward must return (loss, stats, weight)")
            loss, stats, count = result[0], dict(result[1]), result[2]
            weight = weight + (count.detach().to(weight).reshape(()) if isinstance(count, Tensor) else count)
            on_drop(batch.ids, stats.pop("dropped", {}))
            tally.add({**stats, "loss": loss.detach()}, weight)
            total = loss.float().reshape(()) * weight
        elif self.stand_in:
            total = 0 * self.model(**to_device(self.stand_in.inputs, self.device))[0].sum()
        if total.requires_grad or self.stand_in or not torch.is_grad_enabled():
            return total, weight
        # Layer drop can also skip every layer that is not frozen.
        return total + 0 * min((p for p in self.model.parameters() if p.requires_grad), key=torch.numel).sum(), weight


class Engine:
    def __init__(
        self, model: AbsModel, make_optimizer: OptimizerFactory, options: TrainOptions, world: World, example: Batch
    ) -> None:
        self.model = model
        self.options = options
        self.world = world
        self.dtype = choose_dtype(options.precision, world.device)
        self.scaler = torch.GradScaler(world.device.type, init_scale=256.0, enabled=self.dtype is torch.float16)
        if options.parallel == "fsdp" and self.scaler.is_enabled():
            raise UserError("--parallel fsdp needs --precision bf16 or fp32")
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and few batches share one
        if options.gradient_checkpointing:
            _enable_gradient_checkpointing(model)
        if options.compile:
            for layer in (layer for stack in model.modules() if isinstance(stack, LayerStack) for layer in stack):
                layer.compile(dynamic=True)  # like layers share one graph, which takes any length
        self.is_sharded = options.parallel == "fsdp" and world.host_group is not None
        if self.is_sharded:
            from framework.train.sharding import shard

            shard(model, world, self.dtype)

        self.frozen = select_parameters(model, options.freeze_param, "--freeze_param")
        if len(self.frozen) == sum(p.requires_grad for p in model.parameters()):
            raise UserError("nothing is left to train: every parameter is frozen")
        # DDP and the optimiser must know from the start about parameters that will thaw, and need not about others.
        self._freeze(options.unfreeze_step is None)
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.optimizer = make_optimizer(parameter_groups(model, options.lr_scale))
        if hasattr(self.optimizer, "compute_dtype"):
            self.optimizer.compute_dtype = self.dtype
        buffers = model.named_buffers()
        self.running_statistics = [b for name, b in buffers if name.endswith((".running_mean", ".running_var"))]
        self.peak_lr: float = self.optimizer.defaults["lr"]
        self.loss = _WeightedLoss(model, world.device, example if self.is_sharded else None)
        self.ddp = None
        if world.host_group is not None and not self.is_sharded:
            # A depthwise convolution's gradient sets this off, though only an axis of length 1 has another stride.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            self.ddp = DistributedDataParallel(self.loss, find_unused_parameters=True, broadcast_buffers=False)

    def train_step(self, batches: Sequence[Batch], step: int, lr_share: float, tally: Tally, on_drop: OnDrop) -> Tensor:
        """Update the weights from the weighted mean loss over all batches and ranks. False if it was not finite."""
        if not self.model.training:
            self.model.train()
        self._freeze(self.options.unfreeze_step is None or step <= self.options.unfreeze_step)
        total_weight = torch.zeros((), device=self.world.device)
        for index, batch in enumerate(batches):
            seed_everything(self.options.seed, step, index, self.world.rank, device=self.world.device)
            random.seed(f"{self.options.seed} {step} {index}")  # so that all ranks drop the same layers
            with self.ddp.no_sync() if self.ddp and index < len(batches) - 1 else nullcontext():
                with self._autocast():
                    weighted_loss, weight = (self.ddp or self.loss)(batch, tally, on_drop)
                if weighted_loss.requires_grad:
                    self.scaler.scale(weighted_loss).backward()
            total_weight += weight

        # The gradients are means over the ranks, so from here on they all see the same numbers and decide alike.
        total = self.world.sum(total_weight)
        for group in self.optimizer.param_groups:
            group["lr"] = self.peak_lr * lr_share * group["lr_scale"]
        self.scaler.unscale_(self.optimizer)
        scale = torch.where(total > 0, self.world.size / total, 0)
        norm = update_weights(self.optimizer, self.parameters, scale, self.options.grad_clip)
        if self.scaler.is_enabled() and any(p.grad is not None for p in self.parameters):
            self.scaler.update()
        self.optimizer.zero_grad()
        self._share_running_statistics()
        is_finite = norm.isfinite()
        tally.add({"grad_norm": (torch.where(is_finite, norm, 0), is_finite & (total > 0))})
        return is_finite

    @torch.no_grad()
    def evaluate(self, batch: Batch, tally: Tally, on_drop: OnDrop) -> None:
        self.model.eval()
        with self._autocast():
            self.loss(batch, tally, on_drop)

    def weights(self) -> Weights:
        """The whole model, at least on rank 0. Every rank must call it."""
        if not self.is_sharded:
            return self.model.state_dict()
        from framework.train.sharding import gather_weights

        return gather_weights(self.model, self.world)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        if not self.is_sharded:
            self.model.load_state_dict(dict(weights))
            return
        from framework.train.sharding import scatter_weights

        scatter_weights(self.model, weights)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._stateful_parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._stateful_parts().items():
            if state[name]:  # the scaler has none unless the run was in fp16
                part.load_state_dict(state[name])

    def _share_running_statistics(self) -> None:
        """Batch norm's come from each rank's own clips. Their mean keeps the ranks equal, also after a resume."""
        if self.running_statistics and self.world.size > 1:
            means = self.world.sum(torch.cat(self.running_statistics)) / self.world.size
            torch._foreach_copy_(self.running_statistics, means.split(list(map(len, self.running_statistics))))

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


@contextmanager
def explained_memory_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise TrainingError(
            "the GPU is out of memory. Lower --batch_seconds or --batch_size, and raise --accum_grad to match; a run "
            "that has a checkpoint then needs a new --output_dir. --gradient_checkpointing also saves memory, and can "
            "be added to a run as it is. If even one clip does not fit, use --parallel fsdp on several GPUs."
        ) from None
