"""wav2vec 2.0's convolutional feature encoder."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from framework.layers.convolution import convolve_frames
from framework.layers.padding import zero_padding

ConvNorm = Literal["group", "layer"]


class WaveformCNN(nn.Module):
    """``group``: the first layer's channels are each normalised over the clip. ``layer``: every layer's frames are."""

    def __init__(
        self, channels: Sequence[int], kernels: Sequence[int], strides: Sequence[int], bias: bool, norm: ConvNorm
    ) -> None:
        super().__init__()
        if not len(channels) == len(kernels) == len(strides) > 0 or min(*channels, *kernels, *strides) < 1:
            raise ValueError("conv_channels, conv_kernels and conv_strides need one positive number for each layer")
        self.shapes = list(zip(kernels, strides, strict=True))
        self.convs = nn.ModuleList()
        for inputs, outputs, (kernel, stride) in zip([1, *channels], channels, self.shapes, strict=False):
            self.convs.append(conv := nn.Conv1d(inputs, outputs, kernel, stride, bias=bias))
            nn.init.kaiming_normal_(conv.weight)
        self.norm = norm
        self.norms = nn.ModuleList(
            [nn.GroupNorm(channels[0], channels[0])] if norm == "group" else [nn.LayerNorm(size) for size in channels]
        )
        self.receptive_field = 1
        for kernel, stride in reversed(self.shapes):
            self.receptive_field = (self.receptive_field - 1) * stride + kernel
        self.gradient_checkpointing = False

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples) to (B, frames, channels). A clip too short for one frame is extended with silence."""
        speech = nn.functional.pad(zero_padding(speech, lengths), (0, max(self.receptive_field - speech.shape[1], 0)))
        lengths = lengths.clamp(min=self.receptive_field)
        if speech.device.type == "cpu" and not torch.compiler.is_compiling():
            # Clip by clip, nothing is spent on padding and the large early layers need less memory.
            clips = [self._run(speech[row, None, :n], lengths[row, None])[0] for row, n in enumerate(lengths.tolist())]
            x = pad_sequence(clips, batch_first=True)
        else:
            x = self._run(speech, lengths)
        for kernel, stride in self.shapes:
            lengths = (lengths - kernel) // stride + 1
        return x, lengths

    def _run(self, speech: Tensor, lengths: Tensor) -> Tensor:
        if self.gradient_checkpointing and torch.is_grad_enabled():
            return checkpoint(self.convolve, speech, lengths, use_reentrant=False)
        return self.convolve(speech, lengths)

    def convolve(self, speech: Tensor, lengths: Tensor) -> Tensor:
        """All layers on a padded batch. No frame within a clip's length sees padding."""
        kernel, stride = self.shapes[0]
        patches = speech.unfold(1, kernel, stride)  # (B, T, kernel): the first layer is a matrix product
        first, *others = self.convs
        assert isinstance(first, nn.Conv1d)
        if self.norm == "group":
            x = self._group_normalized(patches, (lengths - kernel) // stride + 1, first.weight[:, 0])
        else:
            x = self.norms[0](nn.functional.linear(patches, first.weight[:, 0], first.bias))
        for index, conv in enumerate(others, start=1):
            assert isinstance(conv, nn.Conv1d)
            x = convolve_frames(nn.functional.gelu(x), conv)
            x = self.norms[index](x) if self.norm == "layer" else x
        return nn.functional.gelu(x)

    def _group_normalized(self, patches: Tensor, frames: Tensor, weight: Tensor) -> Tensor:
        """The first layer with its group norm over each clip's own frames.

        The layer is linear, so each channel's variance follows from the small covariance of its input, and the
        norm folds into one weight matrix a clip. The (B, T, channels) output is then written once and never reread.
        """
        norm = self.norms[0]
        assert isinstance(norm, nn.GroupNorm)
        # In float64, because a high-pass filter's variance is a small difference of large terms.
        precise, count = zero_padding(patches, frames).double(), frames[:, None, None]
        centred = zero_padding(precise - precise.sum(dim=1, keepdim=True) / count, frames)
        variance = ((weight.double() @ (centred.mT @ centred / count)) * weight).sum(dim=-1)  # (B, channels)
        scale = norm.weight * torch.rsqrt(variance + norm.eps).to(weight.dtype)
        return torch.baddbmm(norm.bias, centred.to(weight.dtype), weight.T * scale[:, None, :])
