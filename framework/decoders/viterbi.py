"""The one aligner: the best CTC path for a given token sequence, in bounded memory."""

from collections.abc import Iterable, Sequence

import numpy as np

from framework.decoders.greedy import TokenSpan, runs
from framework.utils.errors import ClipError

BAND = 8192  # states followed at once: 4,096 tokens, or about four minutes of speech in letters
MAX_TOKENS = 2_000_000  # some thirty hours of speech in letters
HISTORY_BYTES = 32 << 20
_FRAMES_BETWEEN_SHIFTS = 32


def forced_align(blocks: Iterable[np.ndarray], tokens: Sequence[int], blank: int) -> list[TokenSpan]:
    """One span for each token, from a stream of (frames, tokens) log-probabilities.

    The path is exact while the text fits the band and the back-pointers fit the history. Beyond that, the band
    follows the best state, and the older half of the history is fixed from the best path so far.
    """
    if len(tokens) > MAX_TOKENS:
        raise ClipError(f"the text has {len(tokens):,} tokens, and the limit is {MAX_TOKENS:,}. Align it in parts.")
    labels = np.full(2 * len(tokens) + 1, blank)  # a state for each token, and blanks around them
    labels[1::2] = tokens
    columns, labels = np.unique(labels, return_inverse=True)
    search = _Search(labels)
    for block in blocks:
        for frame in block[:, columns]:
            search.advance(frame)

    needed = frames_for(tokens)
    if search.frames < needed:
        raise ClipError(f"the text is too long for the audio: it needs {needed} frames and there are {search.frames}")
    states, scores = search.finish()
    return [span._replace(token=tokens[span.token // 2]) for span in runs(states, scores) if span.token % 2]


def frames_for(tokens: Sequence[object]) -> int:
    """A frame for each token, and one for the blank between equal neighbours."""
    return len(tokens) + sum(a == b for a, b in zip(tokens, tokens[1:], strict=False))


class _Search:
    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels
        self.width = min(len(labels), BAND)
        # Skipping the blank between two tokens is forbidden when they are equal.
        self.skip_cost = np.full(len(labels), -np.inf)
        self.skip_cost[3::2] = np.where(labels[3::2] != labels[1:-2:2], 0, -np.inf)
        self.skip_cost[1:2] = 0
        self.low = 0  # the band's first state
        self.scores = np.full(self.width + 2, -np.inf)  # with two states below the band
        self.scores[2] = 0
        self.frames = 0
        self.history: list[tuple[int, np.ndarray, np.ndarray]] = []  # low, back-pointers, the frame
        self.history_limit = max(HISTORY_BYTES // (self.width // 4 + 4 * (int(labels.max()) + 1) + 300), 64)
        self.path: list[tuple[np.ndarray, np.ndarray]] = []

    def advance(self, frame: np.ndarray) -> None:
        if self.width < len(self.labels) and self.frames % _FRAMES_BETWEEN_SHIFTS == 0:
            self._shift_band()
        band = slice(self.low, self.low + self.width)
        stay, step, skip = self.scores[2:], self.scores[1:-1], self.scores[:-2] + self.skip_cost[band]
        best = np.maximum(stay, step)
        skips = skip > best
        back = np.packbits([(step > stay) | skips, skips], axis=1)  # the steps back are the sum of the two bits
        self.scores[2:] = np.maximum(best, skip) + frame[self.labels[band]]
        self.history.append((self.low, back, frame))
        self.frames += 1
        if len(self.history) >= self.history_limit:
            self._fix_older_half()

    def finish(self) -> tuple[np.ndarray, np.ndarray]:
        """The state and the log-probability of each frame."""
        ends = self.scores[-2:]  # the last token, and the blank after it
        if self.low + self.width < len(self.labels) or not np.isfinite(ends.max()):
            raise ClipError("the audio ends long before the text does; they do not seem to match")
        self._trace(len(self.labels) - 2 + int(ends.argmax()), len(self.history))
        states, scores = zip(*self.path, strict=True)
        return np.concatenate(states), np.concatenate(scores)

    def _shift_band(self) -> None:
        shift = min(int(self.scores[2:].argmax()) - self.width // 2, len(self.labels) - self.width - self.low)
        if shift > 0:
            self.scores[2:] = np.concatenate([self.scores[2 + shift :], np.full(shift, -np.inf)])
            self.low += shift

    def _fix_older_half(self) -> None:
        half = len(self.history) // 2
        ancestors = np.arange(self.low, self.low + self.width)
        for low, back, _ in reversed(self.history[half:]):
            ancestors -= np.add(*np.unpackbits(back, axis=1)).take(ancestors - low, mode="clip")
        chosen = int(ancestors[self.scores[2:].argmax()])
        self.scores[2:][ancestors != chosen] = -np.inf
        self._trace(chosen, half)

    def _trace(self, state: int, count: int) -> None:
        """Move the oldest ``count`` frames to the path, given the state at the last of them."""
        states, scores = np.empty(count, np.int64), np.empty(count, np.float32)
        for index in reversed(range(count)):
            low, back, frame = self.history[index]
            states[index], scores[index] = state, frame[self.labels[state]]
            state -= int(np.unpackbits(back[:, (state - low) // 8, None], axis=1)[:, (state - low) % 8].sum())
        self.path.append((states, scores))
        del self.history[:count]
