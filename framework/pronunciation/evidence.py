"""What the model heard in the place of each expected unit."""

import functools
from collections.abc import Sequence

import numpy as np

from framework.decoders.greedy import TokenSpan, greedy_search
from framework.decoders.lattice import Lattice
from framework.decoders.viterbi import forced_align
from framework.pronunciation.inventory import Inventory
from framework.text.phonology import Unit

MAX_BLANK_PROBABILITY = 0.7  # the frames method scores the frames below this
# Any pair beats an omission plus an insertion, and a logarithm tells apart pairs that are both poor.
PAIR_GAIN, TIE_BREAK = 1.3, 0.02


class Evidence:
    """One clip's (frames, vocabulary) log-probabilities, which any number of texts can be weighed against."""

    def __init__(self, log_probs: np.ndarray, inventory: Inventory) -> None:
        self.log_probs = log_probs
        self.inventory = inventory
        self.spans = self._without_splits(greedy_search([log_probs], inventory.blank))
        # (heard, vocabulary): each heard token's competitors at its strongest frame, the blank aside
        peaks = np.array(
            [span.start + log_probs[span.start : span.end, span.token].argmax() for span in self.spans], int
        )
        self.peaks = np.exp(log_probs[peaks]) * inventory.is_unit
        self.peaks /= self.peaks.sum(axis=1, keepdims=True) + 1e-30
        self._competitors_at = functools.cache(
            Lattice(log_probs, [span.token for span in self.spans], inventory.blank).competitors
        )

    def competitors(self, units: Sequence[Unit], method: str) -> np.ndarray:
        """(units, vocabulary) log-posteriors of what was said for each unit; the blank's column is its omission.

        ``alignments`` sums over all alignments of each competitor, among the tokens that were really heard. So a wrong,
        missing or added neighbour costs a unit nothing. ``frames`` averages the frames of the text's Viterbi path.
        """
        if method == "alignments":
            return np.array([self._competitors_at(*place) for place in self.match(units)[0]])
        spans = forced_align(
            [self.log_probs], [self.inventory.id_of(unit.token) for unit in units], self.inventory.blank
        )
        ends = [*(span.start for span in spans[1:]), spans[-1].end]
        return np.array([self._frame_average(span.start, end) for span, end in zip(spans, ends, strict=True)])

    def absence(self, span: int) -> float:
        """The probability that nothing was said where this token was heard."""
        return float(np.exp(self._competitors_at(span, span + 1)[self.inventory.blank]))

    def match(self, units: Sequence[Unit], excused: int = 0) -> tuple[list[tuple[int, int]], float]:
        """Pair the units with heard tokens, in order.

        Returns each unit's range among ``spans``, which is empty if it has no partner, and the agreement of the
        two sequences from 0 to 1. Up to ``excused`` extra heard tokens do not count against that.
        """
        right = np.array([self.inventory.right_in(unit) for unit in units], np.float32)  # (units, aspects, vocabulary)
        shared = right @ self.peaks.T  # (units, aspects, heard)
        likeness = np.einsum("uah,a->uh", shared, self.inventory.weights)
        gains = PAIR_GAIN + likeness + TIE_BREAK * np.log(shared + 1e-6).mean(axis=1)
        best = np.zeros((len(units) + 1, len(self.spans) + 1))
        for row, gain in enumerate(gains):
            best[row + 1, 1:] = np.maximum.accumulate(np.maximum(best[row, 1:], best[row, :-1] + gain))

        places, agreed, heard = [], 0.0, len(self.spans)
        for row in reversed(range(len(units))):
            has_partner = best[row + 1, heard] > best[row, heard]
            while has_partner and best[row + 1, heard] == best[row + 1, heard - 1]:
                heard -= 1
            places.append((heard - int(has_partner), heard))
            if has_partner:
                heard -= 1
                agreed += float(likeness[row, heard])
        extra = min(excused, max(len(self.spans) - len(units), 0))
        return places[::-1], 2 * agreed / (len(units) + len(self.spans) - extra)

    def _without_splits(self, spans: list[TokenSpan]) -> list[TokenSpan]:
        """A model that wavers between ma2 and ma3 gives both on adjacent frames. That is one syllable."""
        kept: list[TokenSpan] = []
        for span in spans:
            parts = self.inventory.parts[self.inventory.weights > 0]
            if kept and kept[-1].end == span.start and (parts[:, kept[-1].token] == parts[:, span.token]).any():
                stronger = max(kept[-1], span, key=lambda candidate: candidate.probability)
                kept[-1] = stronger._replace(start=kept[-1].start, end=span.end)
            else:
                kept.append(span)
        return kept

    def _frame_average(self, start: int, end: int) -> np.ndarray:
        frames = np.exp(self.log_probs[start:end].astype(np.float64))
        speech = frames[frames[:, self.inventory.blank] < MAX_BLANK_PROBABILITY]
        mean = (speech if len(speech) else frames).mean(axis=0) * self.inventory.is_unit + 1e-30
        return np.log(mean / mean.sum())
