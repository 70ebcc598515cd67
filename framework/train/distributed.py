"""The processes of one run. Without torchrun there is one, and every collective is trivial."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from framework.utils.devices import choose_device
from framework.utils.errors import TrainingError, UserError

T = TypeVar("T")

_SET_UP_TIMEOUT = timedelta(hours=24)  # the others wait while rank 0 measures a large corpus


@dataclass
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    # Over gloo, so that nothing waits for a GPU. None without torchrun.
    host_group: Any = None
    patient_group: Any = None  # for the long waits on rank 0

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, values: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether some rank has it set."""
        counts = torch.tensor(flags, dtype=torch.int32)
        if self.size > 1:
            dist.all_reduce(counts, group=self.host_group)
        return counts.bool().tolist()

    def gather(self, item: T) -> list[T]:
        """Every rank's item, on every rank."""
        items = [item] * self.size
        if self.size > 1:
            dist.all_gather_object(items, item, self.host_group)
        return items

    def wait(self) -> None:
        """For every rank to get here, however long that takes."""
        if self.size > 1:
            dist.barrier(self.patient_group)

    def on_main(self, work: Callable[[], T]) -> T:
        """Do something on rank 0 alone. All ranks get its result, or its error."""
        outcome: list[Any] = [None, None]
        if self.is_main:
            try:
                outcome[0] = work()
            except (UserError, OSError) as error:
                outcome[1] = error
        if self.size > 1:
            dist.broadcast_object_list(outcome, 0, self.patient_group)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]


@contextmanager
def join_world(device_name: str) -> Iterator[World]:
    """Join the processes that torchrun started: over NCCL on GPUs, and gloo on CPUs."""
    device = choose_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if "TORCHELASTIC_RUN_ID" not in os.environ and int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World(device)
        return
    store, rank, size = next(dist.rendezvous("env://"))
    # torchrun keeps its store across restarts, and in it the addresses of the processes that have died.
    store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)
    world = World(device, rank, size, dist.new_group(backend="gloo"), dist.new_group(None, _SET_UP_TIMEOUT, "gloo"))
    try:
        yield world
    except RuntimeError as error:
        if not re.search(r"(closed|reset) by peer|Broken pipe|remote process exited", str(error)):
            raise
        raise TrainingError("another rank has stopped. The same command continues from what was last saved.") from None
    finally:
        # A group's threads end only with its last reference. One that still runs as Python exits aborts the process.
        world.host_group = world.patient_group = None
        dist.destroy_process_group()
