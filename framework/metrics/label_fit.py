"""How well each label of a set fits what a recogniser heard in its clip.

Only the two texts are needed, so any model serves. The set itself tells a model's mistakes from a label's: a clip is
flagged where the two differ by far more than they usually do.
"""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from rapidfuzz import fuzz
from rapidfuzz.distance import Levenshtein

from framework.text.scripts import display_width

# What a model without errors is allowed: the share of its fit that a long text may lose, and the further share for one
# letter, which shrinks with the root of the length.
_LOST_FIT, _LOST_FIT_IF_SHORT = 0.25, 1.3
_DEVIATIONS = 2.5  # a fit must also lie so many robust standard deviations below the median
# Unmatched letters that are allowed at an end and within a text, and how many more for each error a letter.
_AT_END, _WITHIN = 1.5, 6.5
_MORE_AT_END, _MORE_WITHIN = 15.0, 15.0
_AGREEING_WORDS = 2
_UNHEARD_FACTOR = 2.0  # a model misses words more often than it makes them up
_MATCH_WEIGHT = 0.5  # of a matching letter against an unmatched one, since some match by chance
_LEAST_CHANCE_DISTANCE = 0.7  # edits a letter; a short text may happen to resemble its reverse
_TRIED_LENGTHS = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50, 64, 80, 100, 150, 200)
_NEIGHBOURS = {-1: "previous", 1: "next"}
_REASONS = (
    "the label lacks the start of the speech",
    "the label lacks the end of the speech",
    "the label lacks some of the speech",
    "the start of the label is not said",
    "the end of the label is not said",
    "some of the label is not said",
)


class Verdict(NamedTuple):
    misfit: float  # above 1, the label is taken to be wrong
    reason: str  # why, if it is

    @property
    def is_flagged(self) -> bool:
        return self.misfit > 1


def fit(label: str, heard: str) -> float:
    """From 1 for equal texts down to about 0 for unrelated ones, which differ as much as if one were reversed."""
    label, heard = _letters(label), _letters(heard)
    if label == heard:
        return 1.0
    by_chance = max(Levenshtein.distance(label, heard[::-1]), _LEAST_CHANCE_DISTANCE * max(len(label), len(heard)))
    return 1 - Levenshtein.distance(label, heard) / by_chance


def judge_labels(labels: Sequence[str], heard: Sequence[str]) -> tuple[list[Verdict], float]:
    """A verdict for each clip, and the set's typical fit. Both texts are cleaned, and in the order of their rows."""
    fits = np.array(list(map(fit, labels, heard)))
    neighbours = [_best_neighbour(labels, heard, row) for row in range(len(labels))]
    # A lost line shifts all the labels after it, which may be most. They still show how well the model does.
    attainable = np.maximum(fits, [other for other, _ in neighbours])
    typical = float(np.median(attainable))
    spread = 1.4826 * (float(np.quantile(attainable, 0.75)) - typical)  # from the side that wrong labels are not on

    verdicts = []
    for label, text, own, (other, side) in zip(labels, heard, fits.tolist(), neighbours, strict=True):
        length = max(display_width(_letters(label)), display_width(_letters(text)), 1)
        share = min(_LOST_FIT + _LOST_FIT_IF_SHORT / length**0.5, 0.8)
        allowed = max(share * typical, _DEVIATIONS * spread, 0.1)
        mismatch = max((typical - own) / allowed, (other - own) / max(allowed, share), 0.0)
        part = _unmatched_part(label, text, 1 - typical)
        if not (label and text):
            reason = "nothing was heard" if label else "the label is empty"
        elif other - own > max(allowed, share):
            reason = f"the label fits the {side} clip"
        elif part.is_flagged and (mismatch <= 1 or _fit_of_shorter(label, text) > typical - allowed):
            reason = part.reason
        else:
            reason = "the label does not match the speech"
        # An unmatched part may be hundreds of times what is allowed, and should not outrank a wholly wrong label.
        misfit = max(mismatch, min(part.misfit, part.misfit**0.2))
        verdicts.append(Verdict(misfit, reason if misfit > 1 else ""))
    return verdicts, typical


def _letters(text: str) -> str:
    """Where words are split says little about a label. Accents and the parts of a Hangul syllable count alone."""
    return unicodedata.normalize("NFD", text.replace(" ", ""))


def _best_neighbour(labels: Sequence[str], heard: Sequence[str], row: int) -> tuple[float, str]:
    """How well a label fits the clip before or after its own. One that rightly has the same words is no evidence."""
    rows = ((row + step, side) for step, side in _NEIGHBOURS.items() if 0 <= row + step < len(labels))
    return max(((fit(labels[row], heard[at]), side) for at, side in rows if labels[at] != labels[row]), default=(0, ""))


def _fit_of_shorter(label: str, heard: str) -> float:
    """The fit of the shorter text to its best place in the longer."""
    shorter, longer = sorted((label, heard), key=len)
    place = fuzz.partial_ratio_alignment(shorter, longer)
    return fit(shorter, longer[place.dest_start : place.dest_end]) if place else 0.0


def _unmatched_part(label: str, heard: str, usual_errors: float) -> Verdict:
    """The most suspicious stretch that only one text has, in the order of ``_REASONS``."""
    label_words, heard_words = label.split(), heard.split()
    label, heard = _letters(label), _letters(heard)
    if not (distance := Levenshtein.distance(label, heard)):
        return Verdict(0.0, "")
    sizes = np.array([_unmatched(heard, label, distance), _unmatched(label, heard, distance)])
    # A whole word before or after words that agree is no slip of spelling, however short, so its space counts too.
    sizes[0, 0] += heard_words[1 : 1 + _AGREEING_WORDS] == label_words[:_AGREEING_WORDS] and sizes[0, 0] > 0
    sizes[0, 1] += heard_words[-1 - _AGREEING_WORDS : -1] == label_words[-_AGREEING_WORDS:] and sizes[0, 1] > 0
    # A speaker whom the model finds hard gets more room than the set's usual one.
    own_errors = (distance - abs(len(label) - len(heard))) / max(min(len(label), len(heard)), 1)
    errors = max(usual_errors, own_errors)
    at_end, within = _AT_END + _MORE_AT_END * errors, _WITHIN + _MORE_WITHIN * errors
    width = display_width(label + heard) / len(label + heard)  # a Han character stands for more speech than a letter
    misfits = (max(width, 1) * sizes / np.outer([1, _UNHEARD_FACTOR], [at_end, at_end, within])).ravel()
    return Verdict(float(misfits.max()), _REASONS[misfits.argmax()])


def _unmatched(text: str, other: str, distance: int) -> tuple[float, float, float]:
    """How many letters of ``text`` have no counterpart: at its start, at its end, and in one stretch anywhere."""
    # At the ends, the edits that dropping some letters saves. An alignment would scatter the other's last letters.
    lengths = [length for length in _TRIED_LENGTHS if length <= distance]
    start = distance - min(Levenshtein.distance(text[length:], other) for length in lengths)
    end = distance - min(Levenshtein.distance(text[:-length], other) for length in lengths)
    longest = run = 0.0
    for tag, first, last, other_first, other_last in Levenshtein.opcodes(text, other).as_list():
        surplus = (last - first) - (other_last - other_first)
        run = max(run + surplus - (_MATCH_WEIGHT * (last - first) if tag == "equal" else 0), 0)
        longest = max(longest, run)
    return start, end, longest
