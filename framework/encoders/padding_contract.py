"""A check that an encoder's output for a clip does not depend on the clip's batch."""

import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from framework.encoders.abs_encoder import AbsEncoder
from framework.layers.dropout import Dropout
from framework.layers.norms import MaskedBatchNorm
from framework.utils.errors import UserError

_SECONDS = (0.7, 20.0, 1.01, 1.03)
_SPARE_FRAMES = 3  # so that the longest clip has padding too
_LOUD = 1000.0
_LAYERS_WITH_DROPOUT = (Dropout, nn.modules.dropout._DropoutNd, nn.RNNBase, nn.MultiheadAttention)


class PaddingContractError(UserError):
    """An encoder breaks a rule of the padding contract."""


def check_padding_contract(
    encoder: AbsEncoder, input_size: int, lengths: Sequence[int] | None = None, tolerance: float = 1e-4
) -> None:
    """Run an encoder on random clips, and raise ``PaddingContractError`` for the first rule that it breaks.

    The rules hold in evaluation, and in training without dropout:

    1. What the padding holds moves no valid frame.
    2. A clip alone and in a batch gives the same number of frames, and the same values.
    3. One clip's NaN reaches no other.

    In training, an encoder with other randomness than its dropout layers is not held to rule 2, and one with a
    ``MaskedBatchNorm`` only to rule 1. The encoder, which must be on the CPU, is left as it was.

    Args:
        input_size: what the encoder was built with. 1 stands for the waveform.
        lengths: of two or more clips, in input frames. By default they last from 0.7 to 20 seconds.
        tolerance: how far a value may move.
    """
    if lengths is None:
        frames_per_second = 16000 if input_size == 1 else 100
        lengths = [round(seconds * frames_per_second) for seconds in _SECONDS]
    if len(lengths) < 2 or min(lengths) < 1:
        raise ValueError("lengths needs two or more positive numbers")
    frame_shape = (2, input_size) if encoder.takes_channels else (input_size,)
    generator = torch.Generator().manual_seed(0)
    clips = [torch.randn(length, *frame_shape, generator=generator) for length in lengths]
    # A long clip costs the most, and only rule 2 needs one.
    short_clips = sorted(clips, key=len)[: max(len(clips) - 1, 2)]
    has_batch_norm = any(isinstance(module, MaskedBatchNorm) for module in encoder.modules())

    for training in (False, True):
        with _in_mode(encoder, training):
            check = _Check(encoder, tolerance)
            check.padding_moves_nothing(short_clips)
            if training and has_batch_norm:
                continue
            if not check.has_drawn_at_random:
                check.batch_changes_nothing(clips)
            check.nan_stays_in_its_clip(short_clips)


class _Check:
    """The rules, for an encoder in its present mode."""

    def __init__(self, encoder: AbsEncoder, tolerance: float) -> None:
        self.encoder, self.tolerance = encoder, tolerance
        self.has_drawn_at_random = False

    def padding_moves_nothing(self, clips: Sequence[Tensor]) -> None:
        quiet, loud = self._encode(clips, padding_scale=0.0), self._encode(clips, padding_scale=_LOUD)
        for clip, expected, frames in zip(clips, quiet, loud, strict=True):
            if not expected.isfinite().all():
                raise self._error(f"its output for a clip of {len(clip)} frames, padded with zeros, is not finite")
            if change := self._change(expected, frames):
                raise self._error(
                    f"the padding must move no valid frame, but large values there change {change} for a clip of "
                    f"{len(clip)} frames. Mask the padding before each step that mixes frames"
                )

    def batch_changes_nothing(self, clips: Sequence[Tensor]) -> None:
        for clip, frames in zip(clips, self._encode(clips, padding_scale=_LOUD), strict=True):
            alone, count = self._forward(clip[None], torch.tensor([len(clip)]))
            if alone.shape[1] != count[0]:
                raise self._error(f"a clip alone gives {alone.shape[1]} frames, but the length returned is {count[0]}")
            if change := self._change(alone[0], frames):
                raise self._error(
                    f"a clip must give the same alone and in a batch, but a batch changes {change} for a clip of "
                    f"{len(clip)} frames. Take lengths and statistics from each clip's own frames"
                )

    def nan_stays_in_its_clip(self, clips: Sequence[Tensor]) -> None:
        for spoilt in (0, len(clips) - 1):
            batch = list(clips)
            batch[spoilt] = torch.full_like(clips[spoilt], torch.nan)
            outputs = self._encode(batch, padding_scale=0.0)
            del outputs[spoilt]
            if not all(frames.isfinite().all() for frames in outputs):
                raise self._error("one clip's NaN must reach no other, but it does. Compute nothing across clips")

    def _encode(self, clips: Sequence[Tensor], padding_scale: float) -> list[Tensor]:
        """Each clip's own (T', D) output, from one batch with random padding."""
        lengths = [len(clip) for clip in clips]
        shape = len(clips), max(lengths) + _SPARE_FRAMES, *clips[0].shape[1:]
        batch = padding_scale * torch.randn(shape, generator=torch.Generator().manual_seed(1))
        for row, clip in enumerate(clips):
            batch[row, : len(clip)] = clip
        out, counts = self._forward(batch, torch.tensor(lengths))
        return [frames[:count] for frames, count in zip(out, counts, strict=True)]

    def _forward(self, batch: Tensor, lengths: Tensor) -> tuple[Tensor, list[int]]:
        """The encoder's output and lengths, with the same random draws in every call."""
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        before = _random_states()
        result = self.encoder(batch, lengths)
        self.has_drawn_at_random |= self.encoder.training and _random_states() != before

        if not (isinstance(result, tuple) and len(result) == 3):
            raise self._error("forward must return (output, lengths, states)")
        out, counts, size = result[0].detach(), result[1].tolist(), self.encoder.output_size()
        if out.ndim != 3 or len(out) != len(batch) or out.shape[2] != size:
            raise self._error(f"the output must be ({len(batch)}, frames, {size}), but is {tuple(out.shape)}")
        if not all(0 < count <= out.shape[1] for count in counts):
            raise self._error(
                f"the lengths must lie between 1 and the output's {out.shape[1]} frames, but are {counts}"
            )
        return out, counts

    def _change(self, expected: Tensor, frames: Tensor) -> str | None:
        """In words, how the frames differ from what is expected, if they do."""
        if len(frames) != len(expected):
            return f"the number of frames from {len(expected)} to {len(frames)}"
        difference = float((frames - expected).abs().max())
        return None if difference <= self.tolerance else f"the output by {difference:.2g}"

    def _error(self, fault: str) -> PaddingContractError:
        mode = "training" if self.encoder.training else "evaluation"
        return PaddingContractError(f"{type(self.encoder).__name__}, in {mode}: {fault}.")


def _random_states() -> bytes:
    return pickle.dumps([random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()])


@contextmanager
def _in_mode(encoder: nn.Module, training: bool) -> Iterator[None]:
    """Evaluation, or training without dropout. Modes, buffers and random generators are put back afterwards."""
    modes = {module: module.training for module in encoder.modules()}
    buffers = [(buffer, buffer.clone()) for buffer in encoder.buffers()]
    python_state, numpy_state = random.getstate(), np.random.get_state()
    encoder.train(training)
    for module in encoder.modules():
        if isinstance(module, _LAYERS_WITH_DROPOUT):
            module.eval()
    # Layers may take other routes where gradients are on. No backward pass follows, so nothing is kept for one.
    keep_nothing = torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0))
    try:
        with torch.random.fork_rng(devices=[]), torch.set_grad_enabled(training), keep_nothing:
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        for module, mode in modes.items():
            module.training = mode
        for buffer, values in buffers:
            buffer.copy_(values)
