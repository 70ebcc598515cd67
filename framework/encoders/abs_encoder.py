"""The encoder interface."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, Protocol

from torch import Tensor, nn


class Latents(NamedTuple):
    """What an encoder in the manner of wav2vec 2.0 adds at its masking point."""

    raw: Tensor  # (B, T, C): its convolutions' output
    normalized: Tensor  # the same after a layer norm, which the quantiser takes in place of the frames
    mask_embedding: Tensor  # (D,): its own vector for a hidden frame


class MaskFn(Protocol):
    def __call__(self, frames: Tensor, lengths: Tensor, latents: Latents | None = None, /) -> Tensor:
        """Return the (B, T, D) frames with some of them hidden."""


class AbsEncoder(nn.Module, ABC):
    """Built as ``cls(input_size=..., **encoder_conf)``. A clip's output must not depend on its batch."""

    # If set, a recogniser's input is (B, T, channels, input_size), with zeros in the channels that a clip lacks.
    takes_channels = False
    # Defaults for the flags of the parts before it, such as {"frontend": None} to read the waveform.
    input_defaults: ClassVar[dict[str, Any]] = {}
    # If set, training from scratch is in bf16 wherever that is quicker, on a CPU too.
    runs_in_half_precision = False
    # If set, it has ``chunk_size`` and ``look_ahead`` in frames, and the methods ``new_state`` and ``advance``.
    streams = False
    # Weights of a pretrained encoder that a new one may have no place for, if its conf does without them.
    optional_weights: tuple[str, ...] = ()

    @classmethod
    def continuing_conf(cls, fine_tunes: bool) -> dict[str, Any]:
        """Changes to a pretrained encoder's conf, for fine-tuning it or for going on with its pretraining."""
        return {}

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

    def normalize_intermediate(self, x: Tensor) -> Tensor:
        """Ready a lower layer's (B, T', D) output for the head, by the ``norm`` that the last one goes through."""
        return getattr(self, "norm", nn.Identity())(x)


class LayeredEncoder(AbsEncoder):
    """An encoder made of an input layer and a stack, which offers the masking point and every layer."""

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
