"""What mixed precision needs beyond autocast."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from framework.train.options import TrainOptions
from framework.utils.devices import choose_dtype
from framework.utils.errors import UserError


def training_dtype(options: TrainOptions, device: torch.device) -> torch.dtype:
    dtype = choose_dtype(options.precision, device)
    if dtype is not torch.float16 or options.parallel != "fsdp":
        return dtype
    if options.precision == "fp16":
        raise UserError("--parallel fsdp needs --precision bf16 or fp32")
    return torch.float32


def exempt_recurrent_layers(model: nn.Module) -> None:
    """Run them in their weights' own type.

    Under bf16 autocast, cuDNN would run them in fp16. Nothing scales a bf16 loss, so small gradients would vanish.
    """
    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            module.forward = partial(_forward_without_autocast, module)


def _forward_without_autocast(rnn: Any, input: Any, hx: Any = None) -> Any:
    weight = rnn.weight_ih_l0
    if isinstance(hx, Tensor):
        hx = hx.to(weight.dtype)
    elif hx is not None:
        hx = tuple(state.to(weight.dtype) for state in hx)
    with torch.autocast(weight.device.type, enabled=False):
        return type(rnn).forward(rnn, input.to(weight.dtype), hx)
