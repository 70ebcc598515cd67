"""A Conformer that is trained on chunks of varying size, so that its latency can be chosen afterwards."""

from typing import Any

import torch
from torch import Tensor

from framework.config.conf import require_positive
from framework.encoders.abs_encoder import ChunkState
from framework.encoders.conformer import ConformerEncoder


class StreamingConformerEncoder(ConformerEncoder):
    """A Conformer whose attention and convolutions stop at the end of a frame's chunk (arXiv:2304.09325).

    Offline, a clip is one chunk, and this is the plain Conformer with the same weights.

    Args:
        chunk_prob: the share of training clips that are cut into chunks. The others are seen whole.
        max_chunk_size: each of those draws its chunks' size from 1 to so many frames.
        chunk_size: of a stream for which no latency was chosen.
    """

    streams = True
    is_offline = True
    # A stream's level is not known until it ends.
    input_defaults = {"frontend": "log_mel", "frontend_conf": {"dynamic_range": None}}

    def __init__(
        self,
        input_size: int,
        chunk_prob: float = 0.75,
        max_chunk_size: int = 16,
        chunk_size: int = 8,
        **conformer_conf: Any,
    ) -> None:
        super().__init__(input_size, **conformer_conf)
        require_positive(max_chunk_size=max_chunk_size, chunk_size=chunk_size)
        if not 0 <= chunk_prob <= 1:
            raise ValueError(f"chunk_prob must be from 0 to 1, got {chunk_prob}")
        if not self.input_layer.padded or self.half_rate is not None or self.cgmlp_kernels:
            raise ValueError("a streaming Conformer can have neither classic nor half_rate_blocks nor cgmlp_kernels")
        if self.positions not in ("rotary", "relative") or not self.attention_window:
            raise ValueError("an endless stream needs rotary or relative positions, and an attention_window above 0")
        self.chunk_prob, self.max_chunk_size, self.chunk_size = chunk_prob, max_chunk_size, chunk_size
        self.stride = self.input_layer.stride
        self.look_ahead = self.input_layer.reach // self.stride
        # The earlier frames of a layer's input that reach a frame of its output.
        self.history = self.attention_window + self.cnn_module_kernel // 2

    def use_chunks(self, most_frames: int) -> None:
        self.chunk_size, self.is_offline = max(most_frames, 1), False

    def run_stack(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        frames, ahead = x.shape[1], None
        if self.training and self.chunk_prob:
            sizes = torch.randint(1, self.max_chunk_size + 1, (len(x), 1), device=x.device)
            is_chunked = torch.rand(len(x), 1, device=x.device) < self.chunk_prob
            ahead = _frames_ahead(0, frames, torch.where(is_chunked, sizes, frames), x.device)
        elif not self.is_offline:
            ahead = _frames_ahead(0, frames, self.chunk_size, x.device)
        return self.layers(x, *self.layer_context(frames, lengths), ahead, keep_all=keep_all)

    def advance(self, features: Tensor, state: ChunkState, is_last: bool) -> Tensor:
        """Encode the start of (1, T, input_size): the whole chunks whose look-ahead is there, or all if ``is_last``.

        Each part runs again on the end of its earlier input, and what it makes of that is dropped.
        """
        ready = max(features.shape[1] // self.stride - self.look_ahead, 0) // self.chunk_size * self.chunk_size
        if is_last:
            ready = self.input_layer.output_frames(features.shape[1])
        if not ready:
            return features.new_zeros(1, 0, self.size)

        margin = self.stride * -(-self.input_layer.reach // self.stride)  # whole frames, to stay on their grid
        taken, waiting = features[:, : ready * self.stride], features[:, ready * self.stride :]
        joined = state.after_history(self.input_layer, taken, margin)
        first = (joined.shape[1] - taken.shape[1]) // self.stride
        joined = torch.cat([joined, waiting], dim=1)
        x = self.embed(joined, torch.tensor([joined.shape[1]], device=joined.device))[0][:, first : first + ready]

        frames = min(state.frames_done, self.history) + ready
        state.frames_done += ready
        context = self.layer_context(frames, torch.tensor([frames], device=x.device))
        ahead = _frames_ahead(state.frames_done - frames, frames, self.chunk_size, x.device)
        for layer in self.layers:
            x = layer(state.after_history(layer, x, self.history), *context, ahead)[:, -ready:]
        return self.norm(x)


def _frames_ahead(first: int, count: int, chunk_sizes: Tensor | int, device: torch.device) -> Tensor:
    """(B or 1, count): how many frames follow each one in its chunk. chunk_sizes: (B, 1), or one for all."""
    return chunk_sizes - 1 - torch.arange(first, first + count, device=device)[None] % chunk_sizes
