"""Silero VAD's network, run over all the frames of a stretch at once.

Only the weights come from ``silero-vad``. Importing that package sets PyTorch's thread count to 1 for the whole
process, and its model keeps state between calls and takes one frame a call.
"""

import functools
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from framework.models.storage import read_weights

RATE = 16000
FRAME = 512  # samples
CONTEXT = 64  # samples before a frame that are seen with it
_FFT_SIZE, _FFT_HOP = 256, 128
_STRETCH_FRAMES = 170  # about five seconds
_STRIDES = {"conv1": 1, "conv2": 2, "conv3": 2, "conv4": 1}


class State(NamedTuple):
    """What a stream carries from call to call."""

    frames: int  # so far
    memory: Tensor  # (2, 1, 2, 128): the LSTM's hidden and cell state, for each of the two stretches that are open


class Silero:
    """Keeps no state between calls, so threads can share it."""

    def __init__(self) -> None:
        path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
        self.weights = read_weights(Path(str(path)))
        self.window = torch.hann_window(_FFT_SIZE, dtype=torch.float32, device="cpu")
        self.lstm = nn.LSTM(128, 128, device="meta")  # which draws no random numbers
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        self.lstm.load_state_dict({f"{name}_l0": self.weights[f"lstm_cell.{name}"] for name in names}, assign=True)

    @torch.inference_mode()
    @torch.autocast("cpu", enabled=False)
    def __call__(self, frames: Tensor) -> Tensor:
        """(T, CONTEXT + FRAME) samples to the (T,) probabilities of speech.

        The LSTM's state drifts, until it misses half a minute on end of short words at a telephone's bandwidth. So it
        starts afresh in stretches that overlap by half, and a frame gets the higher of its two probabilities.
        """
        features = self._features(frames)
        if len(features) <= _STRETCH_FRAMES:
            return self._probabilities(features)
        half = _STRETCH_FRAMES // 2
        stretches = F.pad(features, (0, 0, 0, -len(features) % half)).unfold(0, _STRETCH_FRAMES, half)
        first_halves, second_halves = self._probabilities(stretches.permute(2, 0, 1)).T.chunk(2, dim=1)
        higher = torch.maximum(F.pad(first_halves, (0, 0, 0, 1)), F.pad(second_halves, (0, 0, 1, 0)))
        return higher.flatten()[: len(features)]

    @torch.inference_mode()
    @torch.autocast("cpu", enabled=False)
    def advance(self, frames: Tensor, state: State | None) -> tuple[Tensor, State]:
        """The same for the next few frames of a stream, given the state that the call before returned."""
        count, memory = state or (0, torch.zeros(2, 1, 2, self.lstm.hidden_size))
        outputs, (hidden, cell) = self.lstm(self._features(frames)[:, None].expand(-1, 2, -1), tuple(memory))
        memory, half = torch.stack([hidden, cell]), _STRETCH_FRAMES // 2
        if (halves := (count + len(frames)) // half) > count // half:
            memory[:, :, halves % 2] = 0
        return self._from_lstm(outputs).amax(dim=1), State(count + len(frames), memory)

    def _features(self, frames: Tensor) -> Tensor:
        """(T, CONTEXT + FRAME) to (T, 128)."""
        slices = F.pad(frames, (0, CONTEXT), "reflect").unfold(1, _FFT_SIZE, _FFT_HOP)
        spectra = torch.fft.rfft(slices * self.window)
        hidden = (spectra.real.square() + spectra.imag.square()).sqrt()  # (T, slices, bins)
        for name, stride in _STRIDES.items():
            # Over so few slices, a matrix product is faster than a convolution.
            neighbours = F.pad(hidden, (0, 0, 1, 1)).unfold(1, 3, stride).flatten(2)
            hidden = self._linear(name, neighbours).relu()
        return hidden.squeeze(1)

    def _probabilities(self, features: Tensor) -> Tensor:
        """(T, 128) to (T,), or (T, stretches, 128) to (T, stretches)."""
        hidden, _ = self.lstm(features)
        return self._from_lstm(hidden)

    def _from_lstm(self, hidden: Tensor) -> Tensor:
        return self._linear("final_conv", hidden.relu()).sigmoid().squeeze(-1)

    def _linear(self, name: str, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.weights[f"{name}.weight"].flatten(1), self.weights[f"{name}.bias"])


@functools.cache
def load_silero() -> Silero:
    return Silero()
