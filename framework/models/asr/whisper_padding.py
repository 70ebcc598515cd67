"""The silence that follows a clip in Whisper's window, and a quicker way to encode it."""

import math
from typing import cast

import torch
from torch import Tensor, nn

from framework.encoders.whisper import WhisperEncoder
from framework.layers.padding import zero_padding
from framework.models.acoustic import AcousticModel

SAMPLES_PER_FRAME = 320
_EXACT_STRIDES = 3  # of the silence after a clip, which are computed whole
_STRIDE = 4  # this moves the frames about as far as int8 does; 16 moves them twice as far


def with_silence(speech: Tensor, lengths: Tensor, samples: int) -> tuple[Tensor, Tensor]:
    """(B, samples) clips, each followed by silence up to this length, and their new (B,) lengths."""
    samples = samples - 1  # the last one would begin a frame that Whisper does not have
    speech = nn.functional.pad(zero_padding(speech, lengths), (0, samples - speech.shape[1]))
    return speech, torch.full_like(lengths, samples)


def plain_encoder(acoustic: AcousticModel) -> WhisperEncoder | None:
    """The encoder, if it is Whisper's with nothing added, and so can run on a sample of its frames."""
    encoder = acoustic.encoder
    is_changed = not isinstance(encoder, WhisperEncoder) or encoder.pool_after or acoustic.postencoder
    return None if is_changed else encoder  # type: ignore[return-value]


def encode_sampled_window(speech: Tensor, acoustic: AcousticModel, window_frames: int) -> Tensor:
    """One clip (1, samples) to nearly the (1, window_frames, D) frames that it has when it is padded.

    The frames of the silence differ only in their position, so one in a few is computed, and stands for its neighbours.
    The window's last frame, which sees the edge, stands for itself.
    """
    encoder = plain_encoder(acoustic)
    assert encoder is not None
    last = window_frames - 1
    # Counted in whole strides, since the exporter rounds the quotient of a negative size the wrong way.
    exact_strides = speech.shape[1] // (SAMPLES_PER_FRAME * _STRIDE) + _EXACT_STRIDES
    exact = exact_strides * _STRIDE
    count = cast(int, torch.sym_min(exact + math.ceil(last / _STRIDE) - exact_strides + 1, window_frames))
    steps = torch.arange(count + 1)
    edges = steps + (steps - exact).clamp(min=0) * (_STRIDE - 1)
    edges = torch.where(steps < count, edges.clamp(max=last), last + 1)
    widths = edges[1:] - edges[:-1]

    lengths = torch.full((1,), speech.shape[1])
    features, _ = acoustic.features(*with_silence(speech, lengths, count * SAMPLES_PER_FRAME))
    places = edges[:-1] + widths // 2
    frames = encoder.forward_at(features, places, widths.float().log()[None], window_frames)
    wanted = torch.arange(last)
    stand_ins = torch.where(wanted < exact, wanted, exact + (wanted - exact) // _STRIDE)
    return torch.cat([frames.index_select(1, stand_ins), frames[:, -1:]], dim=1)
