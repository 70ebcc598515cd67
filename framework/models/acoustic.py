"""The path from a waveform to encoded frames, which all tasks share."""

import argparse
import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from framework.encoders.abs_encoder import AbsEncoder
from framework.frontends.abs_frontend import AbsFrontend
from framework.layers.padding import zero_padding
from framework.layers.transform import AbsTransform
from framework.models import ACOUSTIC_CHOICES
from framework.utils.errors import UserError


class AcousticModel(nn.Module):
    """frontend, normalize, specaug, preencoder, encoder, postencoder. Only the encoder is required."""

    def __init__(
        self,
        encoder: AbsEncoder,
        sample_rate: int = 16000,
        frontend: AbsFrontend | None = None,
        normalize: AbsTransform | None = None,
        specaug: AbsTransform | None = None,
        preencoder: AbsTransform | None = None,
        postencoder: AbsTransform | None = None,
    ) -> None:
        super().__init__()
        self.sample_rate = sample_rate
        self.frontend = frontend
        self.normalize = normalize
        self.specaug = specaug
        self.preencoder = preencoder
        self.encoder = encoder
        self.postencoder = postencoder

    @classmethod
    def from_args(cls, args: argparse.Namespace) -> "AcousticModel":
        """A part that ``args`` has no flag for is left out."""
        frontend_choices, *later_choices = ACOUSTIC_CHOICES
        frontend = frontend_choices.build(args, sample_rate=args.sample_rate)
        size = 1 if frontend is None else frontend.output_size()
        parts = {}
        for choices in later_choices:
            if choices.name in args and (part := choices.build(args, input_size=size)) is not None:
                parts[choices.name], size = part, part.output_size()
        return cls(sample_rate=args.sample_rate, frontend=frontend, **parts)

    @property
    def takes_channels(self) -> bool:
        return self.encoder.takes_channels

    def output_size(self) -> int:
        return (self.postencoder or self.encoder).output_size()

    def fit_normalizer(self, batches: Iterable[dict[str, Any]]) -> None:
        if self.normalize is not None:
            rows = (
                _channels_as_rows(batch["speech"], batch["speech_lengths"]) for batch in batches if "speech" in batch
            )
            self.normalize.fit(self._raw_features(speech[live], lengths[live]) for speech, lengths, live in rows)

    def features(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples) to the encoder's (B, T, input_size) input, with its lengths.

        (B, samples, channels) gives (B, T, channels, input_size), in which a silent channel is all zeros.
        """
        if speech.ndim == 3:
            rows, row_lengths, live = _channels_as_rows(speech, lengths)
            x, row_lengths = self.features(rows, row_lengths)
            x = (x * live[:, None, None]).unflatten(0, (len(speech), -1)).transpose(1, 2)
            return x, row_lengths[:: speech.shape[2]]
        # Half precision would overflow the power spectrum and round away quiet sounds.
        with torch.autocast(speech.device.type, enabled=False):
            x, lengths = self._raw_features(speech, lengths)
            for step in (self.normalize, self.specaug):
                if step is not None:
                    x, lengths = step(x, lengths)
        return (x, lengths) if self.preencoder is None else self.preencoder(x, lengths)

    def forward(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples) to (B, frames, output_size), with each clip's number of frames."""
        result = self.encoder(*self.features(speech, lengths))
        if not (isinstance(result, tuple) and len(result) == 3):
            raise UserError(f"{type(self.encoder).__name__}.forward must return (output, lengths, states)")
        x, lengths, _ = result
        return (x, lengths) if self.postencoder is None else self.postencoder(x, lengths)

    def layer_outputs(
        self, speech: Tensor, lengths: Tensor, layers: Sequence[int] | str | None
    ) -> tuple[list[Tensor], Tensor]:
        """The (B, frames, size) outputs of some of the encoder's layers, with each clip's number of frames.

        Layers are counted from 1, or back from -1. ``"all"`` gives every one, and None what ``forward`` gives.
        """
        if layers is None:
            frames, lengths = self(speech, lengths)
            return [frames], lengths
        outputs, lengths = self.encoder.layer_outputs(*self.features(speech, lengths))
        if isinstance(layers, str):
            return outputs, lengths
        if not all(1 <= abs(layer) <= len(outputs) for layer in layers):
            raise UserError(f"layers must be numbers from 1 to {len(outputs)}, or back from -1")
        return [outputs[layer - 1 if layer > 0 else layer] for layer in layers], lengths

    def why_not_streamable(self) -> str | None:
        """To stream, every step must need no more than a fixed stretch of the audio."""
        if not self.encoder.streams:
            return "it needs an encoder that streams, such as streaming_conformer or sanm_chunk_opt"
        if self.frontend is None or self.frontend.reach is None:
            return "it needs the front end kaldi_fbank, or log_mel with no dynamic_range"
        for name in ("normalize", "preencoder", "postencoder"):
            if (part := getattr(self, name)) is not None and not part.is_frame_wise:
                return f"its {name}, {type(part).__name__}, needs the whole clip"
        return None

    @property
    def runs_in_chunks(self) -> bool:
        """Whether a whole clip gives what a stream of it does, so that a long one need not be cut into windows."""
        return not self.why_not_streamable() and not self.encoder.is_offline

    def latency(self) -> int:
        """For a model that streams, the most samples from a frame's start until it is encoded."""
        assert self.frontend is not None and self.frontend.reach is not None
        features = (self.encoder.chunk_size + self.encoder.look_ahead) * self.encoder.stride
        return (features - 1) * self.frontend.hop_length + self.frontend.reach[1]

    def limit_latency(self, seconds: float) -> None:
        """From now on, run a model that streams in the largest chunks that keep within this latency."""
        assert self.frontend is not None
        limit, samples_per_frame = round(seconds * self.sample_rate), self.encoder.stride * self.frontend.hop_length
        self.encoder.use_chunks(self.encoder.chunk_size + (limit - self.latency()) // samples_per_frame)
        if self.latency() > limit:
            least = math.ceil(1000 * self.latency() / self.sample_rate) / 1000
            raise UserError(f"this model needs a latency of at least {least:g} s")

    @torch.no_grad()
    def samples_per_frame(self) -> int:
        """Measured on two lengths, so that no part has to declare its stride."""
        hop = 32 if self.frontend is None else self.frontend.hop_length
        # A multiple of the usual strides. Few follow frames of 50 ms or more, of which 240 would take seconds to run.
        # So would those of a front end that is a whole model.
        is_quick = 20 * hop < self.sample_rate and (self.frontend is None or self.frontend.gives_spectra)
        step = hop * (240 if is_quick else 24)
        device = next(self.parameters()).device
        _, frames = self(torch.zeros(2, 2 * step, device=device), torch.tensor([step, 2 * step], device=device))
        return round(step / int(frames[1] - frames[0]))

    def _raw_features(self, speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return (speech.unsqueeze(-1), lengths) if self.frontend is None else self.frontend(speech, lengths)


def _channels_as_rows(speech: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(B, samples, channels) to (B * channels, samples), with the rows' lengths and which of them hold any sound."""
    if speech.ndim == 3:
        speech, lengths = speech.mT.flatten(0, 1), lengths.repeat_interleave(speech.shape[2])
    return speech, lengths, zero_padding(speech, lengths).ne(0).any(dim=1)
