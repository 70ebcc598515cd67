"""The encoder interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor, nn


class Latents(NamedTuple):
    """What an encoder in the manner of wav2vec 2.0 adds at its masking point."""

    raw: Tensor  # (B, T, C): its convolutions' output
    normalized: Tensor  # the same after a layer norm, which the quantiser takes in place of the frames
    mask_embedding: Tensor  # (D,): its own vector for a hidden frame


class MaskFn(Protocol):
    def __call__(self, frames: Tensor, lengths: Tensor, latents: Latents | None = None, /) -> Tensor:
        """Return the (B, T, D) frames with some of them hidden."""


@dataclass
class ChunkState:
    """What a stream carries from one call to the next."""

    frames_done: int = 0
    history: dict[nn.Module, Tensor] = field(default_factory=dict)  # for each part, (1, frames, size)

    def after_history(self, part: nn.Module, x: Tensor, keep: int) -> Tensor:
        """(1, T, size) with the part's history before it. The last ``keep`` frames of that are the next history."""
        x = torch.cat([self.history.get(part, x[:, :0]), x], dim=1)
        self.history[part] = x[:, max(x.shape[1] - keep, 0) :].clone()
        return x


class AbsEncoder(nn.Module, ABC):
    """Built as ``cls(input_size=..., **encoder_conf)``. A clip's output must not depend on its batch."""

    # If set, a recogniser's input is (B, T, channels, input_size), with zeros in the channels that a clip lacks.
    takes_channels = False
    # Defaults for the flags of the parts before it, such as {"frontend": None} to read the waveform.
    input_defaults: ClassVar[dict[str, Any]] = {}
    # If set, training from scratch is in bf16 wherever that is quicker, on a CPU too.
    runs_in_half_precision = False
    # Unset it where the frames are so many that a batch's shape seldom comes again. Training then keeps few kernels.
    shapes_recur = True
    # If set, it has ``advance(features, state, is_last)``, which returns the frames that are ready. The state begins
    # as ``new_state()``, and the next call's features begin with those left over.
    streams = False
    # Of one that streams: the frames in a chunk and those that it waits for beyond it, and the features for a frame.
    chunk_size: int
    look_ahead: int
    stride = 1
    # If set, ``forward`` sees a clip whole, though a stream is run in chunks.
    is_offline = False
    # Weights of a pretrained encoder that a new one may have no place for, if its conf does without them.
    optional_weights: tuple[str, ...] = ()

    @classmethod
    def continuing_conf(cls, fine_tunes: bool) -> dict[str, Any]:
        """Changes to a pretrained encoder's conf, for fine-tuning it or for going on with its pretraining."""
        return {}

    def new_state(self) -> ChunkState:
        return ChunkState()

    def use_chunks(self, most_frames: int) -> None:
        """If its ``chunk_size`` can be chosen, take the nearest to this, in ``forward`` too."""

    @abstractmethod
    def output_size(self) -> int: ...

    @abstractmethod
    def forward(self, xs_pad: Tensor, ilens: Tensor, prev_states: Any = None) -> tuple[Tensor, Tensor, Any]:
        """(B, T, input_size) and (B,) lengths to (B, T', output_size), the new lengths and any state."""

    def layer_outputs(
        self, xs_pad: Tensor, ilens: Tensor, mask_fn: MaskFn | None = None
    ) -> tuple[list[Tensor], Tensor]:
        """Each layer's (B, T', D) output, ending with what ``forward`` gives, and the lengths.

        ``mask_fn`` acts after the input layer. This fallback masks the input itself, and has only the last layer.
        """
        out, lengths, _ = self(mask_fn(xs_pad, ilens) if mask_fn else xs_pad, ilens)
        return [out], lengths

    def hidden_states(self, xs_pad: Tensor, ilens: Tensor) -> tuple[list[Tensor], Tensor]:
        """What a weighted sum of layers reads: ``layer_outputs``, which an encoder may open with its layers' input."""
        return self.layer_outputs(xs_pad, ilens)

    def normalize_intermediate(self, x: Tensor) -> Tensor:
        """Ready a lower layer's (B, T', D) output for the head, by the ``norm`` that the last one goes through."""
        return getattr(self, "norm", nn.Identity())(x)


class LayeredEncoder(AbsEncoder):
    """An encoder made of an input layer and a stack, which offers the masking point and every layer."""

    size: int  # of its output

    def output_size(self) -> int:
        return self.size

    @abstractmethod
    def embed(self, xs_pad: Tensor, ilens: Tensor) -> tuple[Tensor, Tensor]:
        """The input layer: (B, T, input_size) to (B, T', D), with the new lengths."""

    @abstractmethod
    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        """The final output in a list, after every earlier layer's if ``keep_all``."""

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """Override this if the layers change the frame rate."""
        return lengths

    def forward(self, xs_pad: Tensor, ilens: Tensor, prev_states: Any = None) -> tuple[Tensor, Tensor, None]:
        x, lengths = self.embed(xs_pad, ilens)
        return self.run_layers(x, lengths, keep_all=False)[-1], self.output_lengths(lengths), None

    def layer_outputs(
        self, xs_pad: Tensor, ilens: Tensor, mask_fn: MaskFn | None = None
    ) -> tuple[list[Tensor], Tensor]:
        x, lengths = self.embed(xs_pad, ilens)
        x = mask_fn(x, lengths) if mask_fn else x
        return self.run_layers(x, lengths, keep_all=True), self.output_lengths(lengths)
