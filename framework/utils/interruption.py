"""Calling off a model's work from another thread, within one of its operations."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from framework.utils.threads import is_torch_in_use


class Interrupted(BaseException):
    """Like KeyboardInterrupt, it is no fault of the work, so no handler of faults sees it."""


class Interruption:
    """Once this is set, the thread that is inside its ``with`` block gets ``Interrupted`` from PyTorch's next call."""

    def __init__(self) -> None:
        self.is_set = False
        self.abort: Callable[[], None] | None = None  # ends a long call outside PyTorch

    def set(self) -> None:
        self.is_set = True
        if abort := self.abort:
            abort()

    def check(self) -> None:
        if self.is_set:
            raise Interrupted

    def __enter__(self) -> "Interruption":
        self.check()
        self._entered = ExitStack()
        self._entered.callback(_current.reset, _current.set(self))
        if is_torch_in_use():
            self._entered.enter_context(_checking_torch_calls(self))
        return self

    def __exit__(self, *exception: Any) -> None:
        self._entered.close()


def _checking_torch_calls(interruption: Interruption) -> Any:
    from torch.overrides import TorchFunctionMode

    class Checking(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            # Switching gradients back on is such a call too, and must get through on the way out.
            if interruption.is_set and args and hasattr(args[0], "shape"):
                raise Interrupted
            return func(*args, **kwargs or {})

    return Checking()


_current: ContextVar[Interruption | None] = ContextVar("interruption", default=None)


@contextmanager
def aborted_by(abort: Callable[[], None]) -> Iterator[None]:
    """For a long call outside PyTorch: an interruption of this thread calls ``abort``, which makes that call fail."""
    if (interruption := _current.get()) is None:
        yield
        return
    interruption.abort = abort
    try:
        interruption.check()
        yield
    finally:
        interruption.abort = None
        interruption.check()
