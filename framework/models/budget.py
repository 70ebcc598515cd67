"""Building a model whose weights are about to be loaded, from a config that may come from a stranger."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from framework.utils.errors import UserError, first_line

_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn}
_INITIALIZERS = {nn.init.kaiming_uniform_, nn.init.uniform_, nn.init.normal_}
_SPARE_ELEMENTS, _SPARE_TENSORS = 50_000_000, 1000  # for filter banks, and whatever else is not stored
_innermost = ContextVar["_Budget | None"]("budget", default=None)  # a front end may hold a model of its own


class _Budget(TorchFunctionMode):
    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.elements = 2 * sum(tensor.numel() for tensor in weights.values()) + _SPARE_ELEMENTS
        self.tensors = 4 * len(weights) + _SPARE_TENSORS

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _INITIALIZERS and isinstance(target := kwargs.get("tensor"), nn.Parameter):
            return target  # drawing what is about to be replaced takes seconds in a large model
        if func in _FACTORIES and _innermost.get() is self:
            self.elements -= torch.empty(*args, device="meta").numel() if args else 0
            self.tensors -= 1
            if min(self.elements, self.tensors) < 0:
                raise MemoryError("it is far larger than the stored weights")
        return func(*args, **kwargs)


@contextmanager
def building_for(weights: Mapping[str, Tensor], source: object) -> Iterator[None]:
    """Refuse, before the memory is taken, a model that these weights could never fill. All of them must be loaded."""
    token = _innermost.set(budget := _Budget(weights))
    try:
        with budget:
            yield
    except (MemoryError, RuntimeError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise UserError(f"{source}: the model that its config describes cannot be built: {first_line(error)}") from None
    finally:
        _innermost.reset(token)
