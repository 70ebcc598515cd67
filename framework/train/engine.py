"""One optimiser step or one validation batch: precision, accumulation, and DDP or FSDP."""

import logging
import random
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from framework.data.loader import Batch, to_device
from framework.layers.onednn import train_on_onednn
from framework.layers.recurrent import exempt_recurrent_layers
from framework.layers.stack import LayerStack
from framework.models.abs_model import AbsModel, LossResult
from framework.models.storage import Weights, load_weights
from framework.train.distributed import World
from framework.train.options import TrainOptions
from framework.train.parameters import parameter_groups, select_parameters
from framework.train.replication import Replicas
from framework.train.sharded_tensors import is_sharded, own_share, whole
from framework.train.stats import Tally
from framework.utils.devices import choose_dtype
from framework.utils.errors import TrainingError, UserError
from framework.utils.seeding import restoring_random_states, seed_everything

logger = logging.getLogger(__name__)

OptimizerFactory = Callable[[list[dict[str, Any]]], torch.optim.Optimizer]
# Receives a batch's ids, and the "dropped" of its statistics.
OnDrop = Callable[[list[str], Any], None]


class Engine:
    """Trains and evaluates a model on this rank's device.

    Args:
        example: any usable batch. A sharded model needs every rank for every layer, so there a rank with no clips runs
            this one and discards the result.
    """

    def __init__(
        self, model: AbsModel, make_optimizer: OptimizerFactory, options: TrainOptions, world: World, example: Batch
    ) -> None:
        self.model = model
        self.options = options
        self.world = world
        self.example = example
        self.dtype = training_dtype(options, world.device)
        self.scaler = torch.GradScaler(world.device.type, init_scale=256.0, enabled=self.dtype is torch.float16)
        exempt_recurrent_layers(model, self.dtype, world.device)
        if options.gradient_checkpointing:
            _enable_gradient_checkpointing(model)
        if options.compile:
            _compile_layers(model)
        elif world.device.type == "cpu" and self.dtype is torch.float32:
            train_on_onednn(model)
        is_distributed = world.host_group is not None
        self.is_sharded = is_distributed and options.parallel == "fsdp"
        if self.is_sharded:
            from framework.train.sharding import shard

            shard(model, world, self.dtype)

        self.frozen = select_parameters(model, options.freeze_param, "--freeze_param")
        if len(self.frozen) == sum(parameter.requires_grad for parameter in model.parameters()):
            raise UserError("nothing is left to train: every parameter is frozen")
        # DDP and the optimiser must know from the start about parameters that will thaw, and need not about others.
        self._freeze(options.unfreeze_step is None)
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimizer = make_optimizer(parameter_groups(model, options.lr_scale))
        if hasattr(self.optimizer, "compute_dtype"):
            self.optimizer.compute_dtype = self.dtype
        self.peak_lr: float = self.optimizer.defaults["lr"]
        self.running_statistics = _running_statistics(model)
        self.replicas = Replicas(model, self.parameters, world) if is_distributed and not self.is_sharded else None

    def train_step(self, batches: Sequence[Batch], step: int, lr_share: float, tally: Tally, on_drop: OnDrop) -> Tensor:
        """Update the weights from the weighted mean loss over all batches and ranks. False if it was not finite."""
        if not self.model.training:
            self.model.train()
        self._freeze(self.options.unfreeze_step is None or step <= self.options.unfreeze_step)
        own_weight = torch.zeros((), device=self.world.device)
        for index, batch in enumerate(batches):
            seed_everything(self.options.seed, step, index, self.world.rank, device=self.world.device)
            random.seed(f"{self.options.seed} {step} {index}")  # so that all ranks drop the same layers
            own_weight += self._add_gradients(batch, tally, on_drop, is_last=index == len(batches) - 1)
        if self.replicas:
            self.replicas.drop_unused_gradients()

        # The gradients are means over the ranks, so from here on they all see the same numbers and decide alike.
        total_weight = self.world.sum(own_weight)
        for group in self.optimizer.param_groups:
            group["lr"] = self.peak_lr * lr_share * group["lr_scale"]
        is_scaled = self.scaler.is_enabled() and any(parameter.grad is not None for parameter in self.parameters)
        if is_scaled:
            self.scaler.unscale_(self.optimizer)
        scale = torch.where(total_weight > 0, self.world.size / total_weight, 0)
        norm = _update_weights(self.optimizer, self.parameters, scale, self.options.grad_clip)
        if is_scaled:
            self.scaler.update()
        self.optimizer.zero_grad()
        self._share_running_statistics()
        is_finite = norm.isfinite()
        tally.add({"grad_norm": (torch.where(is_finite, norm, 0), is_finite & (total_weight > 0))})
        return is_finite

    @torch.no_grad()
    def evaluate(self, batch: Batch, tally: Tally, on_drop: OnDrop) -> None:
        self.model.eval()
        self._weighted_loss(batch, tally, on_drop)

    def _add_gradients(self, batch: Batch, tally: Tally, on_drop: OnDrop, is_last: bool) -> Tensor:
        """Returns the batch's weight."""
        if self.replicas:
            with self.replicas.accumulating(is_last):
                loss, weight = self.replicas.forward(self._weighted_loss, batch, tally, on_drop)
                self.scaler.scale(loss).backward()
            return weight
        loss, weight = self._weighted_loss(batch, tally, on_drop)
        if loss.requires_grad:  # not without clips, or where layer drop has skipped all that is not frozen
            self.scaler.scale(loss).backward()
        return weight

    def _weighted_loss(self, batch: Batch, tally: Tally, on_drop: OnDrop) -> tuple[Tensor, Tensor]:
        """The loss times its weight, and that weight. Both are 0 for a batch with no clips."""
        zero = torch.zeros((), device=self.world.device)
        if not batch.ids:
            if self.is_sharded:
                loss, _, _ = self._forward(self.example)
                return 0 * loss.sum(), zero
            return zero, zero
        loss, stats, count = self._forward(batch)
        weight = count.detach().to(zero).reshape(()) if isinstance(count, Tensor) else zero + count
        stats = dict(stats)
        on_drop(batch.ids, stats.pop("dropped", {}))
        tally.add({**stats, "loss": loss.detach()}, weight)
        return loss.float().reshape(()) * weight, weight

    def _forward(self, batch: Batch) -> LossResult:
        with torch.autocast(self.world.device.type, self.dtype, enabled=self.dtype is not torch.float32):
            result = self.model(**to_device(batch.inputs, self.world.device))
        if not (isinstance(result, tuple) and len(result) == 3):
            raise UserError(f"{type(self.model).__name__}.forward must return (loss, stats, weight)")
        return result

    def whole_weights(self, names: Container[str] | None = None) -> Iterator[tuple[str, Tensor]]:
        """All or some of the model's tensors, gathered one at a time. Every rank must go through them."""
        for name, tensor in self.model.state_dict().items():
            if names is None or name in names:
                yield name, whole(tensor)

    def weights(self) -> Weights:
        """The whole model, at least on rank 0. Every rank must call it."""
        if not self.is_sharded:
            return self.model.state_dict()
        return {name: tensor.cpu() for name, tensor in self.whole_weights() if self.world.is_main}

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Copy in all or some of the model's tensors, which each rank has read in full."""
        if not self.is_sharded:
            load_weights(self.model, dict(weights), "the checkpoint", partial=True)
            return
        own = self.model.state_dict()
        for name, tensor in weights:
            own[name].copy_(own_share(tensor, like=own[name]))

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
            sizes = [len(statistic) for statistic in self.running_statistics]
            torch._foreach_copy_(self.running_statistics, means.split(sizes))

    def _stateful_parts(self) -> dict[str, Any]:
        return {"model": self.model, "optimizer": self.optimizer, "scaler": self.scaler}

    def _freeze(self, frozen: bool) -> None:
        for parameter in self.frozen:
            parameter.requires_grad_(not frozen)


def _update_weights(optimizer: Any, parameters: list[nn.Parameter], scale: Tensor, clip: float) -> Tensor:
    """Step with the gradients times ``scale``, unless that is 0 or they are not finite. Returns their norm.

    A fused optimiser scales them by itself. On a GPU it skips by itself too, so the host never waits for the result.
    """
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if not gradients:
        return scale * 0
    norm = whole(nn.utils.get_total_norm(gradients, foreach=True)) * scale
    factor = scale * (clip / (norm + 1e-6)).clamp(max=1) if clip else scale
    usable = norm.isfinite() & (scale > 0)
    is_fused = optimizer.defaults.get("fused") and not is_sharded(gradients[0])
    if is_fused and (norm.is_cuda or usable):
        optimizer.grad_scale, optimizer.found_inf = 1 / factor, (~usable).float()
        optimizer.step()
    elif usable:
        torch._foreach_mul_(gradients, float(factor))
        optimizer.step()
    return norm


def training_dtype(options: TrainOptions, device: torch.device) -> torch.dtype:
    dtype = choose_dtype(options.precision, device)
    if dtype is not torch.float16 or options.parallel != "fsdp":
        return dtype
    if options.precision == "fp16":
        raise UserError("--parallel fsdp needs --precision bf16 or fp32")
    return torch.float32


def _enable_gradient_checkpointing(model: nn.Module) -> None:
    modules: list[Any] = [module for module in model.modules() if hasattr(module, "gradient_checkpointing")]
    for module in modules:
        module.gradient_checkpointing = True
    if not modules:
        logger.warning("--gradient_checkpointing has no effect: the model has no LayerStack")


def _compile_layers(model: nn.Module) -> None:
    for stack in model.modules():
        if isinstance(stack, LayerStack):
            for layer in stack:
                layer.compile(dynamic=True)  # like layers share one graph, which takes any length


def _running_statistics(model: nn.Module) -> list[Tensor]:
    return [buffer for name, buffer in model.named_buffers() if name.endswith((".running_mean", ".running_var"))]


@contextmanager
def training_settings(device: torch.device) -> Iterator[None]:
    """What a run changes in the whole process, put back at its end."""
    used_cudnn_attention = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape, and few batches share one
    try:
        with restoring_random_states(device), warnings.catch_warnings(), torch.enable_grad():
            # A depthwise convolution's gradient sets this off, though only an axis of length 1 has another stride.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(used_cudnn_attention)


@contextmanager
def explained_memory_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise TrainingError(
            "the GPU is out of memory. Lower --batch_seconds or --batch_size, and raise --accum_grad to match; a run "
            "that has a checkpoint keeps its batch, and then needs a new --output_dir or more GPUs. "
            "--gradient_checkpointing also saves memory, and can be added to a run as it is. If even one clip does not "
            "fit, use --parallel fsdp on several GPUs."
        ) from None
