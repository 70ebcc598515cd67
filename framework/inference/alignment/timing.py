"""From a matching's frames to the seconds of its words."""

from collections.abc import Sequence

import numpy as np

from framework.data.silence import true_runs
from framework.inference.alignment.matching import Matching
from framework.inference.alignment.spelling import SpelledWord
from framework.inference.levels import cover_sounds
from framework.inference.results import Span, Word


class Timeline:
    """The seconds of all that a matching holds.

    Args:
        frame_seconds: the time from one of its frames to the next.
        first_frame: when the first one starts, which is before the recording if silence was added.
    """

    def __init__(
        self, matching: Matching, frame_seconds: float, first_frame: float, levels: np.ndarray, duration: float
    ) -> None:
        self.matching = matching
        said = matching.spans[matching.is_said]
        spikes = np.concatenate([said, matching.skipped]) * frame_seconds + first_frame
        order = np.argsort(spikes[:, 0], kind="stable")
        seconds = cover_sounds(spikes[order], levels, matching.letters, duration)
        is_skipped = order >= len(said)
        self.tokens = np.zeros(matching.spans.shape)  # (L, 2)
        self.tokens[matching.is_said] = seconds[~is_skipped]
        stretches = true_runs(is_skipped)
        self.skipped = [Span(start=seconds[a, 0].item(), end=seconds[b - 1, 1].item()) for a, b in stretches]

    def words(self, spelled: Sequence[SpelledWord]) -> list[Word]:
        """A word that is not said has no length, and lies at the end of the word before it."""
        words, end = [], 0.0
        for word in spelled:
            start, is_aligned = end, False
            if self.matching.is_said[word.first]:
                start, end = self.tokens[word.first, 0].item(), self.tokens[word.end - 1, 1].item()
                is_aligned = word.is_known
            confidence = self.matching.probabilities[word.first : word.end].mean().item() if is_aligned else 0.0
            words.append(
                Word(word=word.written, start=start, end=end, confidence=round(confidence, 3), aligned=is_aligned)
            )
        return words
