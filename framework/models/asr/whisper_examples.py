"""Training examples that keep a fine-tuned Whisper what it was: fit for padded input, long audio and timestamps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from framework.data.joining import PAUSE_SHARE, ClipJoiner, Example
from framework.text.whisper import WhisperCodec

_EXACT_FRAMES = 4  # of the silence after a clip, where the convolutions still hear its end
_SAMPLED_FRAMES = 24
_LATEST_FIRST_TIMESTAMP = 1.0  # seconds; decoders allow no later one


def sample_window(clip_frames: int, window_frames: int) -> tuple[Tensor, Tensor]:
    """A few frames of a padded window that act like all of them: their (T,) places, and the log of their (T,) weights.

    The frames of the padding differ only in their position, so attention to all is estimated from a stratified sample,
    in which each counts for its stretch. The clip's frames are all there, and so is the last, which sees the edge.
    """
    exact, last = clip_frames + _EXACT_FRAMES, window_frames - 1
    if exact + _SAMPLED_FRAMES >= last:
        return torch.arange(window_frames), torch.zeros(window_frames)
    edges = exact + (last - exact) * torch.linspace(0, 1, _SAMPLED_FRAMES + 1)
    widths = edges.diff()
    sampled = (edges[:-1] + widths * torch.rand(_SAMPLED_FRAMES)).long()
    places = torch.cat([torch.arange(exact), sampled, torch.tensor([last])])
    return places, torch.cat([torch.zeros(exact), widths.log(), torch.zeros(1)])


@dataclass
class WhisperClipJoiner(ClipJoiner):
    """Joins as many clips as Whisper has room for, and puts each one's text between two timestamps."""

    codec: WhisperCodec
    sample_rate: int = 16000
    max_tokens: int = 444

    joined_batches = 0.25  # the model has learnt long stretches, and only must not forget them

    def choose_clips(self, examples: Sequence[Example]) -> list[bool]:
        samples_left, tokens_left = self.max_seconds * self.sample_rate / (1 + PAUSE_SHARE), self.max_tokens
        chosen = []
        for _, clip in examples:
            samples, tokens = len(clip["speech"]), len(clip["text"]) + 2
            chosen.append(self.has_known_keys(clip) and samples <= samples_left and tokens <= tokens_left)
            if chosen[-1]:
                samples_left, tokens_left = samples_left - samples, tokens_left - tokens
        return chosen

    def joined_text(self, clips: Sequence[dict[str, Any]], starts: Sequence[int]) -> np.ndarray:
        ids: list[int] = []
        for clip, first_sample in zip(clips, starts, strict=True):
            start, end = first_sample / self.sample_rate, (first_sample + len(clip["speech"])) / self.sample_rate
            if len(clip["text"]):
                ids += self.codec.timed(clip["text"], start if ids else min(start, _LATEST_FIRST_TIMESTAMP), end)
        return np.array(ids, dtype=np.int64)
