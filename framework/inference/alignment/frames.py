"""A recording's CTC frames, kept on disk so that memory does not grow with its length."""

from collections.abc import Iterable, Iterator
from typing import IO

import numpy as np

_KEPT_TOKENS = 32  # the likeliest of each frame; all others count as the last of these
_BLOCK_FRAMES = 1024


class StoredFrames:
    """Writes blocks of (frames, tokens) log-probabilities to an empty file, and keeps the greedy transcript."""

    def __init__(self, blocks: Iterable[np.ndarray], blank: int, file: IO[bytes]) -> None:
        self.file = file
        best, scores = [np.zeros(0, np.int32)], [np.zeros(0, np.float32)]
        for block in blocks:
            self.vocab_size, kept = block.shape[1], min(block.shape[1], _KEPT_TOKENS)
            self.row_type = np.dtype([("tokens", np.int32, kept), ("log_probs", np.float32, kept)])
            rows = np.empty(len(block), self.row_type)
            rows["tokens"] = np.argpartition(block, -kept, axis=1)[:, -kept:]
            rows["log_probs"] = np.take_along_axis(block, rows["tokens"], axis=1)
            file.write(rows.tobytes())
            best.append(block.argmax(axis=1).astype(np.int32))
            scores.append(rows["log_probs"].max(axis=1))
        labels = np.concatenate(best)
        self.count = len(labels)
        edges = np.flatnonzero(np.diff(labels, prepend=np.int32(-1), append=np.int32(-1)))
        is_token = labels[edges[:-1]] != blank
        self.heard_spans = np.stack([edges[:-1], edges[1:]], axis=1)[is_token]  # (N, 2) frames
        self.heard = labels[self.heard_spans[:, 0]]  # (N,) tokens
        self.heard_probabilities = np.exp(np.maximum.reduceat(np.concatenate(scores), edges[:-1])[is_token])

    def read(self, start: int, end: int) -> Iterator[np.ndarray]:
        """These frames in blocks, with one more column at the end, which has each frame's best log-probability."""
        for first in range(start, end, _BLOCK_FRAMES):
            self.file.seek(first * self.row_type.itemsize)
            content = self.file.read(min(end - first, _BLOCK_FRAMES) * self.row_type.itemsize)
            rows = np.frombuffer(content, self.row_type)
            block = rows["log_probs"].min(axis=1, keepdims=True).repeat(self.vocab_size + 1, axis=1)
            np.put_along_axis(block, rows["tokens"], rows["log_probs"], axis=1)
            block[:, -1] = rows["log_probs"].max(axis=1)
            yield block
