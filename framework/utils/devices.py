"""Choosing the device and the precision."""

import functools
import glob
import logging
import os
import re

import torch

from framework.utils.errors import UserError, first_line

logger = logging.getLogger(__name__)


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Under torchrun, each process of a node takes its own GPU."""
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name := str(name))):
        raise UserError(f"the device is auto, cpu, cuda or cuda:N, not '{name}'")
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        obstacle = _why_the_gpu_is_unusable()
        if name == "auto":
            if obstacle:
                _warn_once(f"running on the CPU: {obstacle} To choose the CPU, pass --device cpu.")
            return torch.device("cpu")
        if obstacle:
            raise UserError(obstacle)
    index = int(match[1] or os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise UserError(f"GPU {index} is needed, but PyTorch sees {torch.cuda.device_count()} GPUs. See --device.")
    return torch.device("cuda", index)


def _why_the_gpu_is_unusable() -> str | None:
    """Where CUDA is not available. None if the machine has no NVIDIA GPU, or the user has hidden them."""
    if torch.version.cuda is None:
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        if is_hidden or not glob.glob("/dev/nvidia[0-9]*"):
            return None
        return f"there is a GPU, but PyTorch {torch.__version__} was built without CUDA. Install a build that has it."
    if torch.cuda.device_count() == 0:  # the driver counts them, even one that is too old for this PyTorch
        return None
    try:
        torch.cuda.init()
        cause = "it is not available"
    except RuntimeError as error:
        cause = first_line(error).partition(". ")[0]
    return (
        f"there is a GPU, but PyTorch cannot start CUDA {torch.version.cuda} on it ({cause}). "
        "Update the driver, or install a build of PyTorch for the CUDA version that nvidia-smi shows."
    )


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    """``auto`` is half precision on a GPU, and ``fastest`` also on a CPU that has bf16."""
    if precision in ("auto", "fastest"):
        if device.type == "cuda":
            precision = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        elif precision == "fastest" and torch.cpu._is_avx512_bf16_supported():
            precision = "bf16"
        else:
            precision = "fp32"
    return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]


def gpu_gibibytes(device: torch.device) -> int:
    return round(torch.cuda.get_device_properties(device).total_memory / 2**30)
