"""Building a model whose weights are about to be loaded, from a config that may come from a stranger.

Tensors are counted as modules register them. PyTorch's layers register theirs before they write to them, so a tensor
that is refused has taken no memory.

A trial build on the meta device cannot do this job. Mel filter banks and pretraining models compute real values in
``__init__``, as users' parts may; a module that is first imported in such a build keeps meta tensors for good; and the
first normal draw there imports PyTorch's compiler, which takes longer than loading wav2vec2 Base.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from torch import Tensor, nn
from torch.nn.modules import module as module_hooks

from framework.utils.errors import UserError, first_line

_SPARE_ELEMENTS, _SPARE_PARTS = 50_000_000, 1000  # for filter banks, and whatever else is not stored
_GRAPH_BYTES_PER_PART = 10_000
_TOO_LARGE = "it is far larger than the stored weights"
# Each ends its __init__ by calling reset_parameters, and together they hold nearly all of a large model.
_RANDOM_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Embedding, nn.LSTM, nn.GRU)


class _Budget:
    """How many more tensors and modules, and how many more elements, a build may register."""

    def __init__(self, weights: Mapping[str, Tensor], graph_bytes: int) -> None:
        self.elements = 2 * (sum(tensor.numel() for tensor in weights.values()) + graph_bytes) + _SPARE_ELEMENTS
        self.parts = 8 * len(weights) + graph_bytes // _GRAPH_BYTES_PER_PART + _SPARE_PARTS
        self.undrawn_layers: list[nn.Module] = []

    def count(self, part: Tensor | nn.Module | None) -> None:
        self.parts -= 1
        if isinstance(part, Tensor) and not nn.parameter.is_lazy(part):
            self.elements -= part.numel()
        if self.parts < 0 or self.elements < 0:
            raise MemoryError(_TOO_LARGE)

    def skip_random_weights(self, layer: nn.Module) -> None:
        """Skip a layer's next ``reset_parameters``, which in a large model would draw for seconds, and in vain."""
        if type(layer) in _RANDOM_LAYERS:
            # An attribute of the instance hides the method, and a call only removes it.
            vars(layer)["reset_parameters"] = partial(_restore_reset_parameters, layer)
            self.undrawn_layers.append(layer)


def _restore_reset_parameters(layer: nn.Module) -> None:
    vars(layer).pop("reset_parameters", None)


# Each thread has its own, and a front end that holds a model of its own sets another within the first.
_current_budget = ContextVar[_Budget | None]("budget", default=None)


def _on_registration(owner: nn.Module, name: str, part: Tensor | nn.Module | None) -> None:
    if budget := _current_budget.get():
        budget.count(part)
        budget.skip_random_weights(owner)


# Never removed, because PyTorch's tables of hooks cannot change while another thread builds a module.
module_hooks.register_module_parameter_registration_hook(_on_registration)
module_hooks.register_module_buffer_registration_hook(_on_registration)
module_hooks.register_module_module_registration_hook(_on_registration)


@contextmanager
def building_for(weights: Mapping[str, Tensor], source: object, graph_bytes: int = 0) -> Iterator[None]:
    """Refuse, before the memory is taken, a model that these weights could never fill.

    Layers built in this block get no random weights, so all of them must be loaded afterwards, or be replaced by the
    exported graphs that have ``graph_bytes``.
    """
    budget = _Budget(weights, graph_bytes)
    token = _current_budget.set(budget)
    try:
        yield
    except (MemoryError, RuntimeError, ArithmeticError, LookupError, TypeError, ValueError) as error:
        # The system may refuse even the addresses for a tensor, before it can be counted.
        reason = _TOO_LARGE if "DefaultCPUAllocator" in str(error) else first_line(error)
        raise UserError(f"{source}: the model that its config describes cannot be built: {reason}") from None
    finally:
        _current_budget.reset(token)
        for layer in budget.undrawn_layers:  # one that was given its weight has made no such call
            _restore_reset_parameters(layer)
