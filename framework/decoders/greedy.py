"""Greedy CTC decoding into timed tokens."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class TokenSpan(NamedTuple):
    token: int
    start: int  # frames; the end is exclusive
    end: int
    probability: float  # at its best frame


def runs(labels: np.ndarray, log_probs: np.ndarray) -> list[TokenSpan]:
    """Merge each run of equal frame labels, both (T,)."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    ends = np.append(starts[1:], len(labels))
    peaks = np.exp(np.maximum.reduceat(log_probs, starts))
    return [TokenSpan(*span) for span in zip(*(a.tolist() for a in (labels[starts], starts, ends, peaks)), strict=True)]


def greedy_search(blocks: Iterable[np.ndarray], blank: int) -> list[TokenSpan]:
    """Decode a stream of (frames, tokens) log-probabilities, keeping two numbers a frame."""
    labels, scores = zip(*((block.argmax(axis=1), block.max(axis=1)) for block in blocks), strict=True)
    return [span for span in runs(np.concatenate(labels), np.concatenate(scores)) if span.token != blank]
