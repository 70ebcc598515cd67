"""Holding an exported graph to the PyTorch model that it came from."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from framework.interop.onnx.runtime import Graph
from framework.utils.console import progress
from framework.utils.errors import UserError, first_line

SECONDS = (0.01, 0.3, 1.01, 7.0, 30.0)
# The root mean square of the difference, as a share of the output's spread.
FP32_TOLERANCE = 1e-3  # in the worst frame
INT8_TOLERANCE = 0.3  # over all frames; this finds a broken graph, and real speech must tell what int8 costs


class ExportError(UserError):
    exit_status = 1

    def __str__(self) -> str:
        return f"nothing was exported: {self.args[0]}"


class GraphCheck:
    """What a module gives for some inputs, to compare its graphs with.

    Args:
        module: returns a tuple of tensors.
        cases: its inputs, each under a few words for a message.
    """

    def __init__(self, module: nn.Module, cases: Mapping[str, Sequence[Tensor]]) -> None:
        self.cases = cases
        with torch.inference_mode():
            self.expected = [
                [output.numpy() for output in module(*inputs)]
                for inputs in progress(cases.values(), "Running PyTorch", unit="input")
            ]

    def __call__(self, graph: Graph, is_int8: bool) -> float:
        """Return the relative difference, or raise if it is too large."""
        name, squares = "int8" if is_int8 else "fp32", []
        cases = list(zip(self.cases.items(), self.expected, strict=True))
        for (case, inputs), expected_outputs in progress(cases, f"Checking {name}", unit="input"):
            subject = f"on {case}, the {name} graph"
            try:
                outputs = graph.run([tensor.numpy() for tensor in inputs])
            except Exception as error:  # ONNX Runtime's exceptions have no common base
                raise ExportError(f"{subject} fails: {first_line(error)}") from None
            for output, expected in zip(outputs, expected_outputs, strict=True):
                if output.shape != expected.shape:
                    raise ExportError(f"{subject} gives the shape {output.shape}, and PyTorch {expected.shape}")
                squares.append(_relative_squares(output, expected))
                if not is_int8:
                    _within(squares[-1].max(), FP32_TOLERANCE, subject)
        frames = np.concatenate(squares)
        return _within(frames.mean(), INT8_TOLERANCE, "the int8 graph") if is_int8 else float(frames.max() ** 0.5)


def _relative_squares(output: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """For each frame of (..., frames, size), or once for an output of the whole clip, whose spread may be nil."""
    expected = expected.astype(np.float64)
    squares = np.square(output - expected)
    if expected.ndim >= 3:
        return squares.mean(axis=-1).ravel() / (expected.var() + 1e-24)
    return np.array([squares.mean() / max(np.square(expected).mean(), 1.0)])


def _within(square: float, limit: float, subject: str) -> float:
    if not (difference := float(square**0.5)) <= limit:
        raise ExportError(f"{subject} differs from PyTorch by {difference:.2%}; the limit is {limit:.1%}")
    return difference


def babble_cases(rate: int) -> dict[str, list[Tensor]]:
    return {f"{seconds:g} s of audio": [torch.from_numpy(babble(seconds, rate))[None]] for seconds in SECONDS}


def babble(seconds: float, rate: int) -> np.ndarray:
    """A buzz that rises, falls and pauses as a voice does, over faint noise."""
    time = np.arange(round(seconds * rate)) / rate
    phase = 2 * np.pi * np.cumsum(150 + 40 * np.sin(4.1 * time)) / rate
    buzz = sum(np.sin(k * phase) * (1.1 + np.sin(2.3 * k * time + k)) / k for k in range(1, 16))
    return (0.1 * buzz * np.cos(9 * time) ** 2 + np.random.default_rng(0).normal(0, 0.003, len(time))).astype("f4")
