"""Keeping recurrent layers out of a precision that they cannot run in."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from framework.utils.devices import choose_dtype


def exempt_recurrent_layers(model: nn.Module, dtype: torch.dtype, device: torch.device) -> None:
    """Run them in their weights' own type, where autocast to ``dtype`` would go wrong.

    Under bf16 autocast, cuDNN would run them in fp16. Nothing scales a bf16 loss, so small gradients would vanish.
    On a CPU without bf16 instructions, an LSTM would not run at all.
    """
    if dtype is not torch.bfloat16 or (device.type == "cpu" and choose_dtype("fastest", device) is torch.bfloat16):
        return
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
