"""Muon: momentum that is orthogonalised before it is applied, so that every direction of a matrix learns alike."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from framework.config.conf import require_rate
from framework.train.sharded_tensors import is_sharded, own_share, whole

_SHORTEST_SIDE = 32  # a thinner matrix has too few directions to gain anything
_STACK_ELEMENTS = 1 << 24  # matrices of one shape go through each product together, up to this many weights
_UPDATE_SIZE = 0.2  # the root mean square of a typical AdamW update, so that one learning rate suits both
# Each (a, b, c) maps a singular value s to a s + b s^3 + c s^5. They are the minimax fits that in turn bring every
# value from 0.01 to 1 within 0.3 of 1, with 2% to spare for rounding.
_NEWTON_SCHULZ = ((7.9428, -22.2901, 15.8261), (3.5875, -2.5845, 0.4893), (2.6603, -1.9134, 0.4194))


def orthogonalize(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """(N, rows, columns), with the same singular vectors and singular values near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-20)).to(dtype)
    for number, (a, b, c) in enumerate(_NEWTON_SCHULZ):
        gram = x.mT @ x if is_tall else x @ x.mT
        if number == 0:  # a closer bound on the largest singular value than the Frobenius norm, at no cost
            bound = gram.float().norm(dim=(1, 2), keepdim=True).clamp(min=1e-4)
            x, gram = x * bound.rsqrt().to(x.dtype), gram / bound.to(x.dtype)
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, x, factor, beta=a) if is_tall else torch.baddbmm(x, factor, x, beta=a)
    return x


class Muon(torch.optim.Optimizer):
    """Muon with Nesterov momentum for matrices and convolutions, and AdamW for all that is thinner.

    ``betas`` and ``eps`` are AdamW's.
    """

    compute_dtype = torch.float32  # of the orthogonalisation; the trainer sets this on any optimiser that has it

    def __init__(
        self,
        params: Any,
        lr: float = 3e-3,
        momentum: float = 0.95,
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-8,
        weight_decay: float = 0.1,
    ) -> None:
        require_rate(momentum=momentum, first_beta=betas[0], second_beta=betas[1])
        if min(lr, eps, weight_decay) < 0:
            raise ValueError("lr, eps and weight_decay cannot be negative")
        super().__init__(params, dict(lr=lr, momentum=momentum, betas=betas, eps=eps, weight_decay=weight_decay))

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape, others = defaultdict(list), []
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                if parameter.ndim > 1 and min(shape := _as_matrix(parameter)) >= _SHORTEST_SIDE:
                    by_shape[shape].append(parameter)
                else:
                    others.append(parameter)
            for shape, parameters in by_shape.items():
                self._muon_step(parameters, shape, group)
            if others:
                self._adamw_step(others, group)

    def _muon_step(self, parameters: list[Tensor], shape: tuple[int, int], group: dict[str, Any]) -> None:
        gradients = _gradients(parameters)
        momenta = self._states(parameters, "momentum_buffer")
        torch._foreach_lerp_(momenta, gradients, 1 - group["momentum"])
        torch._foreach_lerp_(gradients, momenta, group["momentum"])
        torch._foreach_mul_(parameters, 1 - group["lr"] * group["weight_decay"])
        size = group["lr"] * _UPDATE_SIZE * math.sqrt(max(shape))
        count = max(_STACK_ELEMENTS // math.prod(shape), 1)
        for start in range(0, len(parameters), count):
            updates = self._orthogonalized(gradients[start : start + count], shape)
            torch._foreach_add_(parameters[start : start + count], updates, alpha=-size)

    def _orthogonalized(self, directions: list[Tensor], shape: tuple[int, int]) -> list[Tensor]:
        if is_sharded(directions[0]):  # FSDP has given each rank some of the rows
            updates = self._orthogonalized([whole(direction) for direction in directions], shape)
            return [own_share(update, like) for update, like in zip(updates, directions, strict=True)]
        stack = orthogonalize(torch.stack([direction.reshape(shape) for direction in directions]), self.compute_dtype)
        return [update.reshape(like.shape).to(like.dtype) for update, like in zip(stack, directions, strict=True)]

    def _adamw_step(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        means, squares = self._states(parameters, "exp_avg"), self._states(parameters, "exp_avg_sq")
        for parameter in parameters:
            # A checkpoint's counters are read onto the CPU, and the fused kernel needs them beside the weights.
            state = self.state[parameter]
            state["step"] = state.get("step", torch.zeros(())).to(parameter.device)
        adamw(
            params=parameters,
            grads=_gradients(parameters),
            exp_avgs=means,
            exp_avg_sqs=squares,
            max_exp_avg_sqs=[],
            state_steps=[self.state[parameter]["step"] for parameter in parameters],
            lr=group["lr"],
            eps=group["eps"],
            weight_decay=group["weight_decay"],
            beta1=float(group["betas"][0]),
            beta2=float(group["betas"][1]),
            fused=True,
            amsgrad=False,
            maximize=False,
        )

    def _states(self, parameters: Sequence[Tensor], name: str) -> list[Tensor]:
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.zeros_like(parameter)
        return [self.state[parameter][name] for parameter in parameters]


def _as_matrix(parameter: Tensor) -> tuple[int, int]:
    """A convolution's inputs and taps are its columns."""
    return len(parameter), math.prod(parameter.shape[1:])


def _gradients(parameters: Sequence[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]
