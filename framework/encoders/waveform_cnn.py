"""wav2vec 2.0's convolutional feature encoder."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from framework.layers.convolution import convolve_frames, infers_on_a_cpu
from framework.layers.output_cache import OutputCache, digest_weights
from framework.layers.padding import zero_padding

ConvNorm = Literal["group", "layer"]

_PIECE_FRAMES = 8192  # of the first layer, whose output is 6 MB a second


class WaveformCNN(nn.Module):
    """Strided convolutions that turn samples into frames.

    Args:
        norm: ``group`` normalises each of the first layer's channels over the clip, and ``layer`` every layer's frames.
    """

    def __init__(
        self, channels: Sequence[int], kernels: Sequence[int], strides: Sequence[int], bias: bool, norm: ConvNorm
    ) -> None:
        super().__init__()
        self.shapes = list(zip(kernels, strides, strict=True))
        self.convs = nn.ModuleList()
        for inputs, outputs, (kernel, stride) in zip([1, *channels], channels, self.shapes, strict=False):
            conv = nn.Conv1d(inputs, outputs, kernel, stride, bias=bias)
            nn.init.kaiming_normal_(conv.weight)
            self.convs.append(conv)
        self.norm = norm
        if norm == "group":
            self.norms = nn.ModuleList([nn.GroupNorm(channels[0], channels[0])])
        else:
            self.norms = nn.ModuleList(nn.LayerNorm(size) for size in channels)  # one for each convolution
        self.receptive_field, _ = _reach(self.shapes)
        self.gradient_checkpointing = False
        self.output_cache: OutputCache | None = None  # a run sets this on every module that has it

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples, 1) to (B, frames, channels). A clip too short for one frame is extended with silence."""
        speech = speech.flatten(1)
        speech = nn.functional.pad(zero_padding(speech, lengths), (0, max(self.receptive_field - speech.shape[1], 0)))
        lengths = lengths.clamp(min=self.receptive_field)
        if speech.device.type == "cpu" and not torch.compiler.is_compiling():
            # Clip by clip, nothing is spent on padding and the large early layers need less memory.
            clips = [clip[:length] for clip, length in zip(speech, lengths.tolist(), strict=True)]
            x = pad_sequence(self._run_each(clips), batch_first=True)
        else:
            x = self._run(speech, lengths)
        for kernel, stride in self.shapes:
            lengths = (lengths - kernel) // stride + 1
        return x, lengths

    def _run_each(self, clips: list[Tensor]) -> list[Tensor]:
        def compute(samples: Tensor) -> Tensor:
            return self._run(samples[None], torch.tensor([len(samples)]))[0]

        if self.output_cache is None or any(x.requires_grad for x in (*clips, *self.parameters())):
            return list(map(compute, clips))
        precision = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
        computation = digest_weights(self) + str(precision).encode()
        return [self.output_cache.get(compute, clip, computation) for clip in clips]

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
            patches, weight = self._group_normalized(patches, (lengths - kernel) // stride + 1, first.weight[:, 0])

        def all_layers(piece: Tensor) -> Tensor:
            if self.norm == "group":
                x = torch.bmm(piece, weight)
            else:
                x = self.norms[0](nn.functional.linear(piece, first.weight[:, 0], first.bias))
            for index, conv in enumerate(others, start=1):
                assert isinstance(conv, nn.Conv1d)
                x = convolve_frames(nn.functional.gelu(x), conv)
                x = self.norms[index](x) if self.norm == "layer" else x
            return nn.functional.gelu(x)

        if not infers_on_a_cpu(patches, first.weight):
            return all_layers(patches)
        # Piece by piece, the large early layers stay in the cache.
        field, hop = _reach(self.shapes[1:])
        frames = (patches.shape[1] - field) // hop + 1
        piece_count = math.ceil(frames * hop / _PIECE_FRAMES)
        step = hop * math.ceil(frames / piece_count)
        pieces = (patches[:, start : start + step - hop + field] for start in range(0, frames * hop, step))
        return torch.cat(list(map(all_layers, pieces)), dim=1)

    def _group_normalized(self, patches: Tensor, frames: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        """The first layer with its group norm, as the factors (B, T, kernel + 1) and (B, kernel + 1, channels).

        The layer is linear, so each channel's variance over a clip's own frames follows from the small covariance of
        its input, and the norm folds into one weight matrix a clip.
        """
        norm = self.norms[0]
        assert isinstance(norm, nn.GroupNorm)
        # In float64, because a high-pass filter's variance is a small difference of large terms.
        precise, count = zero_padding(patches, frames).double(), frames[:, None, None]
        centred = zero_padding(precise - precise.sum(dim=1, keepdim=True) / count, frames)
        variance = ((weight.double() @ (centred.mT @ centred / count)) * weight).sum(dim=-1)  # (B, channels)
        scale = norm.weight * torch.rsqrt(variance + norm.eps).to(weight.dtype)
        folded = torch.cat([weight.T * scale[:, None, :], norm.bias.expand(len(scale), 1, -1)], dim=1)
        return nn.functional.pad(centred.to(weight.dtype), (0, 1), value=1.0), folded  # the 1 meets the bias


def _reach(shapes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """How many inputs one output of these layers sees, and how far apart two outputs are."""
    field, hop = 1, 1
    for kernel, stride in shapes:
        field, hop = field + (kernel - 1) * hop, hop * stride
    return field, hop
