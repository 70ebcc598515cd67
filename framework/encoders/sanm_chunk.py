"""SAN-M on chunks, for streaming."""

from typing import Any

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive
from framework.encoders.abs_encoder import ChunkState
from framework.encoders.sanm import SANMEncoder


class SANMChunkEncoder(SANMEncoder):
    """SAN-M with attention limited to chunks, so that it can stream.

    In every layer, a chunk sees the keys and values of the frames just before it, and its own copy of those after.
    The copy is what keeps the look-ahead from growing with depth. There are no absolute positions, which a stream
    would soon take beyond any seen in training: the memory gives the order.

    Args:
        chunk_size, history, look_ahead: in frames.
    """

    streams = True
    # A stream's level is not known until it ends.
    input_defaults = {"frontend": "log_mel", "frontend_conf": {"dynamic_range": None}}

    def __init__(
        self, input_size: int, chunk_size: int = 8, history: int = 16, look_ahead: int = 4, **sanm_conf: Any
    ) -> None:
        super().__init__(input_size, **sanm_conf)
        require_positive(chunk_size=chunk_size)
        if min(history, look_ahead) < 0:
            raise ValueError("history and look_ahead cannot be negative")
        self.chunk_size, self.history, self.look_ahead = chunk_size, history, look_ahead

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        return self._run_chunks(x, lengths, x.shape[1], None, keep_all)

    def advance(self, features: Tensor, state: ChunkState, is_last: bool) -> Tensor:
        """Encode the start of (1, T, input_size): the whole chunks whose look-ahead is there, or all if ``is_last``.

        Returns (1, T', D), and moves ``state`` on. The next call's features begin with those left over.
        """
        count = features.shape[1]
        ready = count if is_last else max(count - self.look_ahead, 0) // self.chunk_size * self.chunk_size
        if not ready:
            return features.new_zeros(1, 0, self.size)
        x, lengths = self.embed(features, torch.tensor([count], device=features.device))
        (out,) = self._run_chunks(x, lengths, ready, state, keep_all=False)
        state.frames_done += ready
        return out

    def _run_chunks(
        self, x: Tensor, lengths: Tensor, frames: int, state: ChunkState | None, keep_all: bool
    ) -> list[Tensor]:
        """The outputs for the first ``frames`` of x. All chunks of all clips run at once, as rows of one batch."""
        size, history, clips = self.chunk_size, self.history, x.shape[0]
        offsets = torch.arange(-history, size + self.look_ahead, device=x.device)
        places = torch.arange(0, frames, size, device=x.device)[:, None] + offsets  # (chunks, frames that each sees)
        stream_start = -state.frames_done if state else 0
        valid = (places >= stream_start) & (places < lengths[:, None, None])
        valid = valid | (offsets == 0)  # so that a chunk of nothing but padding has something to attend to

        def joined(chunks: Tensor) -> Tensor:
            return chunks[:, :size].reshape(clips, -1, chunks.shape[2])

        def recall(layer: nn.Module, own: Tensor) -> Tensor:
            past = state.history.get(layer) if state else None
            if past is None:
                past = own.new_zeros(clips, history, own.shape[2])
            past = torch.cat([past, joined(own)], dim=1)
            if state:
                state.history[layer] = past[:, past.shape[1] - history :].clone()
            earlier = past.index_select(1, (places[:, :history] + history).flatten())
            return torch.cat([earlier.view(own.shape[0], history, own.shape[2]), own], dim=1)

        chunks = x[:, places[:, history:].clamp(max=x.shape[1] - 1)].flatten(0, 1)
        outputs = self.layers(chunks, valid.flatten(0, 1), recall, keep_all=keep_all)
        steps = torch.arange(frames, device=x.device)  # not a slice, whose bounds torch.export cannot prove
        *earlier, last = (joined(output).index_select(1, steps) for output in outputs)
        return [*earlier, self.norm(last)]
