"""Choosing the device and the precision."""

import os
import re

import torch

from framework.utils.errors import UserError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Under torchrun, each process of a node takes its own GPU."""
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name := str(name))):
        raise UserError(f"the device is auto, cpu, cuda or cuda:N, not '{name}'")
    index = int(match[1] or os.environ.get("LOCAL_RANK", 0))
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if index >= torch.cuda.device_count():
        raise UserError(f"GPU {index} is needed, but PyTorch sees {torch.cuda.device_count()} GPUs. See --device.")
    return torch.device("cuda", index)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision in ("auto", "fastest"):
        if device.type == "cuda":
            use_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            use_bf16 = precision == "fastest" and torch.cpu._is_avx512_bf16_supported()
        precision = "bf16" if use_bf16 else "fp32"
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
