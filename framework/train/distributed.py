"""The processes of one run. Without torchrun there is one, and every collective is trivial."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from framework.train.rendezvous import fresh_store, gloo_environment, launchers_store
from framework.utils.devices import choose_device
from framework.utils.errors import TrainingError, UserError
from framework.utils.process import environment_variables, is_launched

T = TypeVar("T")

_LONG_WAIT = timedelta(hours=24)  # the others wait while rank 0 measures a large corpus
_LOST_PEER = re.compile(r"(closed|reset) by peer|Broken pipe|remote process exited")


@dataclass
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    # Over gloo, so that nothing waits for a GPU. None without torchrun.
    host_group: Any = None
    long_wait_group: Any = None  # for work on files, which may take hours
    shared_error: BaseException | None = None  # one that every rank raises at the same point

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
            dist.barrier(self.long_wait_group)

    def on_main(self, work: Callable[[], T]) -> T:
        """Do something on rank 0 alone. All ranks get its result, or its error."""
        results: list[Any] = [self.on_each(lambda: work() if self.is_main else None)]
        if self.size > 1:
            dist.broadcast_object_list(results, 0, self.long_wait_group)
        return results[0]

    def on_each(self, work: Callable[[], T]) -> T:
        """Do something on every rank. Each gets its own result, or else all get the first rank's error."""
        failure = None
        try:
            result = work()
        except (UserError, OSError) as error:
            failure = error
        failures = [failure] * self.size
        if self.size > 1:
            dist.all_gather_object(failures, failure, self.long_wait_group)
        for failure in failures:
            if failure is not None:
                self.stop_together(failure)
        return result

    def stop_together(self, error: BaseException) -> NoReturn:
        """Raise what all ranks have agreed on, so that none is left waiting in a collective."""
        self.shared_error = error
        raise error


@contextmanager
def join_world(device_name: str) -> Iterator[World]:
    """Join the processes that torchrun started: over NCCL on GPUs, and gloo on CPUs."""
    device = choose_device(device_name)
    if not is_launched():
        with _as_current(device):
            yield World(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)  # for good: going back to GPU 0 would make every rank take memory there
    store, rank, size = launchers_store()
    store = fresh_store(store, rank, size)
    with environment_variables(gloo_environment(store, rank, size)):
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=size)
        world = World(device, rank, size)
        world.host_group = dist.new_group(backend="gloo")
        world.long_wait_group = dist.new_group(backend="gloo", timeout=_LONG_WAIT)
    try:
        yield world
    except BaseException as error:
        _leave(world, is_alone=size > 1 and error is not world.shared_error)
        if isinstance(error, RuntimeError) and _LOST_PEER.search(str(error)):
            advice = "The same command continues from what was last saved."
            raise TrainingError(f"another rank has stopped. {advice}") from None
        raise
    _leave(world, is_alone=False)


@contextmanager
def _as_current(device: torch.device) -> Iterator[None]:
    if device.type != "cuda" or (previous := torch.cuda.current_device()) == device.index:
        yield
        return
    torch.cuda.set_device(device)
    try:
        yield
    finally:
        torch.cuda.set_device(previous)


def _leave(world: World, is_alone: bool) -> None:
    """End the process groups. ``is_alone`` if the other ranks may be waiting for this one in a collective."""
    # A group's threads end only with its last reference. One that still runs as Python exits aborts the process.
    host_groups = world.host_group, world.long_wait_group
    world.host_group = world.long_wait_group = None
    if is_alone and world.device.type == "cuda":
        # NCCL's group would wait for the others, and this rank's error would never be shown. It ends with the process.
        for group in host_groups:
            dist.destroy_process_group(group)
    else:
        dist.destroy_process_group()
