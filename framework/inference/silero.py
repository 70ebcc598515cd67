"""Silero VAD's network in NumPy, run over all the frames of a stretch at once.

Only the weights come from ``silero-vad``. That package imports PyTorch and sets its thread count to 1 for the whole
process, and its model keeps state between calls and takes one frame a call.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distribution
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import ThreadpoolController

RATE = 16000
FRAME = 512  # samples
CONTEXT = 64  # samples before a frame that are seen with it
_FFT_SIZE, _FFT_HOP = 256, 128
_STRETCH_FRAMES = 170  # about five seconds
_BLOCK_FRAMES = 128  # whose features stay in the processor's cache
_FEW_STRETCHES = 5
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}
_SIZE = 128  # of the features and of the LSTM
_HALF = np.array(0.5, np.float32)  # a number would be converted in every step


class State(NamedTuple):
    """What a stream carries from call to call."""

    frames: int  # so far
    memory: np.ndarray  # (2, 2, 128): the LSTM's hidden and cell state, for each of the two stretches that are open


class Silero:
    """Keeps no state between calls, so threads can share it."""

    def __init__(self) -> None:
        path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
        self.weights = weights = safetensors.numpy.load_file(str(path))
        # It undoes the FFT's norm, without which NumPy would compute in double precision.
        self.window = _FFT_SIZE * np.hanning(_FFT_SIZE + 1)[:-1].astype(np.float32)
        self.kernels = {name: weights[f"{name}.weight"].T.copy() for name in _STRIDES}  # (3, in, out)
        # sigmoid(x) = (1 + tanh(x / 2)) / 2, so one tanh serves all four gates once three of them are halved.
        halves = np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), _SIZE)
        self.from_input = (weights["lstm_cell.weight_ih"].T * halves).copy()
        self.from_hidden = (weights["lstm_cell.weight_hh"].T * halves).copy()
        self.gate_bias = (weights["lstm_cell.bias_ih"] + weights["lstm_cell.bias_hh"]) * halves
        self._blas, self._lock = ThreadpoolController().select(internal_api="openblas"), threading.Lock()

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """(T, CONTEXT + FRAME) samples to the (T,) probabilities of speech.

        The LSTM's state drifts, until it misses half a minute on end of short words at a telephone's bandwidth. So it
        starts afresh in stretches that overlap by half, and a frame gets the higher of its two probabilities.
        """
        blocks = np.split(frames, range(_BLOCK_FRAMES, len(frames), _BLOCK_FRAMES))
        inputs = np.concatenate([self._gate_inputs(block) for block in blocks])
        if len(inputs) <= _STRETCH_FRAMES:
            return self._probabilities(inputs[:, None], np.zeros((2, 1, _SIZE), np.float32))[:, 0]
        half = _STRETCH_FRAMES // 2
        stretches = sliding_window_view(np.pad(inputs, ((0, -len(inputs) % half), (0, 0))), _STRETCH_FRAMES, 0)[::half]
        memory = np.zeros((2, len(stretches), _SIZE), np.float32)
        first_halves, second_halves = np.hsplit(self._probabilities(stretches.transpose(2, 0, 1), memory).T, 2)
        higher = np.maximum(np.pad(first_halves, ((0, 1), (0, 0))), np.pad(second_halves, ((1, 0), (0, 0))))
        return higher.ravel()[: len(inputs)]

    def advance(self, frames: np.ndarray, state: State | None) -> tuple[np.ndarray, State]:
        """The same for the next few frames of a stream, given the state that the call before returned."""
        count, memory = (state.frames, state.memory.copy()) if state else (0, np.zeros((2, 2, _SIZE), np.float32))
        probabilities = self._probabilities(self._gate_inputs(frames)[:, None], memory)
        half = _STRETCH_FRAMES // 2
        if (halves := (count + len(frames)) // half) > count // half:
            memory[:, halves % 2] = 0
        return probabilities.max(axis=1), State(count + len(frames), memory)

    @contextmanager
    def _on_one_thread(self) -> Iterator[None]:
        """OpenBLAS's threads would go on spinning in the model's way. Their limit is the process's, hence the lock."""
        with self._lock, self._blas.limit(limits=1):
            yield

    def _gate_inputs(self, frames: np.ndarray) -> np.ndarray:
        """(T, CONTEXT + FRAME) to (T, 4 * 128): what the frames' features add to the LSTM's gates."""
        padded = np.concatenate([frames, frames[:, -2 : -2 - CONTEXT : -1]], axis=1, dtype=np.float32)
        slices = sliding_window_view(padded, _FFT_SIZE, axis=1)[:, ::_FFT_HOP].swapaxes(0, 1)
        spectra = np.fft.rfft(slices * self.window, norm="forward")
        hidden = np.abs(spectra).astype(np.float32, copy=False)  # (slices, T, bins)
        with self._on_one_thread():
            for name, stride in _STRIDES.items():
                hidden = np.stack([self._convolved(name, hidden, centre) for centre in range(0, len(hidden), stride)])
            return hidden[0] @ self.from_input + self.gate_bias

    def _convolved(self, name: str, slices: np.ndarray, centre: int) -> np.ndarray:
        """(slices, T, in) to (T, out) at one slice. Of so few, many neighbours are padding, and are skipped."""
        neighbours = range(max(centre - 1, 0), min(centre + 2, len(slices)))
        products = (slices[index] @ self.kernels[name][index - centre + 1] for index in neighbours)
        return np.maximum(sum(products, self.weights[f"{name}.bias"]), 0)

    def _probabilities(self, inputs: np.ndarray, memory: np.ndarray) -> np.ndarray:
        """(T, stretches, 4 * 128) to (T, stretches). The LSTM's (2, stretches, 128) memory is brought up to date."""
        hidden, cell = memory
        outputs = np.empty((len(inputs), *hidden.shape), np.float32)
        gates, sigmoids = np.empty((2, len(hidden), 4 * _SIZE), np.float32)
        (admit, keep, _, release), candidate = np.hsplit(sigmoids, 4), np.hsplit(gates, 4)[2]
        # A product of matrices first copies the weights, which takes longer than a few products with a vector.
        rows = (len(hidden), 1, -1) if len(hidden) <= _FEW_STRETCHES else (len(hidden), -1)
        with self._on_one_thread():
            for step, output in zip(inputs, outputs, strict=True):
                np.matmul(hidden.reshape(rows), self.from_hidden, gates.reshape(rows))
                gates += step
                np.tanh(gates, gates)
                np.multiply(gates, _HALF, sigmoids)
                sigmoids += _HALF
                cell *= keep
                cell += admit * candidate
                hidden = np.multiply(np.tanh(cell), release, output)
        memory[0] = hidden
        logits = np.einsum("tsh,h->ts", np.maximum(outputs, 0), self.weights["final_conv.weight"].ravel())
        logits += self.weights["final_conv.bias"]
        return (1 + np.tanh(logits / 2)) / 2


@functools.cache
def load_silero() -> Silero:
    return Silero()
