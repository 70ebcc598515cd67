"""Word, character and mixed error rates."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from framework.text.cleaner import UNKNOWN_LETTER, TextCleaner, all_for_scoring, clean_plain_texts
from framework.text.scripts import LETTER, UNSPACED, drop_idle_spaces
from framework.utils.console import progress
from framework.utils.errors import UserError

METRIC_NAMES = {"word": "WER", "char": "CER", "mixed": "MER"}
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_SPACED_LETTER = re.compile(f"[{LETTER}]")
_PART_OF_WORD = re.compile(f"[^\\s{UNSPACED}]")
_MIXED_UNIT = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")
_WINDOW = 4096  # units of a long text that are aligned at once
_SURROUNDINGS = 100  # units on each side of a cut, in which the two texts must be alike
_UNLIKE = 0.6  # edits a unit; unrelated texts have 0.75 or more

_Cut = tuple[int, int]  # a place in the reference, and the same in the hypothesis


class ErrorCounts(NamedTuple):
    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    reference_length: int = 0

    @property
    def errors(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def error_rate(self) -> float:
        return self.errors / max(self.reference_length, 1)


def add_up(counts: Iterable[ErrorCounts]) -> ErrorCounts:
    return ErrorCounts(*map(sum, zip(*counts, strict=True)))


def choose_unit(texts: Iterable[str], cleaner: TextCleaner) -> str:
    """Words for scripts with spaces, characters for those without, and ``mixed`` where the texts have both."""
    return _unit_of_cleaned(all_for_scoring(texts, cleaner), cleaner)  # which may spell 5kg in Hanzi


def _unit_of_cleaned(texts: Iterable[str], cleaner: TextCleaner) -> str:
    text = " ".join(texts).replace(UNKNOWN_LETTER, " ")
    if text.isascii() or not _UNSPACED_CHARACTER.search(text):
        return "word"
    # Japanese is cleaned of all its spaces, so its Latin words cannot be told apart.
    return "mixed" if _SPACED_LETTER.search(text) and cleaner.language != "ja" else "char"


def split_units(text: str, unit: str) -> list[str]:
    """Words; characters, spaces included where the script uses them; or, mixed, words and unspaced characters."""
    return list(_units(text, unit))


def _units(text: str, unit: str) -> Sequence[str]:
    """Characters stay a string, which is quicker to align."""
    if unit == "word":
        return text.split()
    if unit == "char":
        return drop_idle_spaces(text) if " " in text and not text.isascii() else text
    return _MIXED_UNIT.findall(text) if _PART_OF_WORD.search(text) else "".join(text.split())


def count_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> ErrorCounts:
    if len(reference) > 2 * _WINDOW:
        edits = [edit for piece in _pieces(reference, hypothesis) for edit in Levenshtein.editops(*piece).as_list()]
    else:
        edits = Levenshtein.editops(reference, hypothesis).as_list()
    tags = [edit[0] for edit in edits]
    return ErrorCounts(tags.count("replace"), tags.count("delete"), tags.count("insert"), len(reference))


def _pieces(reference: Sequence[str], hypothesis: Sequence[str]) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """Cut long texts into pairs of pieces, since an alignment's time grows with the square of the length."""

    def between(start: _Cut, end: _Cut) -> tuple[Sequence[str], Sequence[str]]:
        return reference[start[0] : end[0]], hypothesis[start[1] : end[1]]

    def distance(start: _Cut, end: _Cut) -> int:
        return Levenshtein.distance(*between(start, end))

    start, cuts = (0, 0), [*_cuts(reference, hypothesis), (len(reference), len(hypothesis))]
    for cut, following in itertools.pairwise(cuts):
        if distance(start, cut) + distance(cut, following) == distance(start, following):  # or it would add errors
            yield between(start, cut)
            start = cut
    yield between(start, cuts[-1])


def _cuts(reference: Sequence[str], hypothesis: Sequence[str]) -> Iterator[_Cut]:
    """Places where the texts plainly agree. The window doubles to reach past a passage that one of them lacks."""
    ref_start, hyp_start, window = 0, 0, _WINDOW
    while len(reference) - ref_start > 2 * window and len(hypothesis) - hyp_start > 2 * window:
        if cut := _sure_cut(reference[ref_start : ref_start + window], hypothesis[hyp_start : hyp_start + window]):
            ref_start, hyp_start, window = ref_start + cut[0], hyp_start + cut[1], _WINDOW
            yield ref_start, hyp_start
        else:
            window *= 2


def _sure_cut(said: Sequence[str], heard: Sequence[str]) -> _Cut | None:
    """A place in the longest match near the windows' middle, where their arbitrary ends do not bend the alignment."""
    first, last = len(said) // 2, len(said) * 3 // 4
    blocks = Levenshtein.opcodes(said, heard).as_matching_blocks()
    near = [block for block in blocks if max(block.a, block.b) < last and max(block.a, block.b) + block.size > first]
    if not near:
        return None
    best = max(near, key=lambda block: block.size)
    cut = best.a + best.size // 2, best.b + best.size // 2
    ours, theirs = (
        units[max(at - _SURROUNDINGS, 0) : at + _SURROUNDINGS] for units, at in zip((said, heard), cut, strict=True)
    )
    return cut if Levenshtein.normalized_distance(ours, theirs) < _UNLIKE else None


def align_units(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """Pair the units up, with None opposite a deletion or an insertion."""
    pairs: list[tuple[str | None, str | None]] = []
    for said, heard in _pieces(reference, hypothesis):
        for _, ref_start, ref_end, hyp_start, hyp_end in Levenshtein.opcodes(said, heard).as_list():
            pairs += itertools.zip_longest(said[ref_start:ref_end], heard[hyp_start:hyp_end])
    return pairs


class ScoredUtterance(NamedTuple):
    id: str
    reference: str  # cleaned, as is the hypothesis
    hypothesis: str
    counts: ErrorCounts


@dataclass(frozen=True)
class Evaluation:
    unit: str
    utterances: list[ScoredUtterance]
    missing: list[str]  # ids with no hypothesis, which count as deletions
    unexpected: list[str]  # ids with no reference, which are not scored
    unread_numbers: list[str]  # on either side, which are compared as they are written

    @cached_property
    def total(self) -> ErrorCounts:
        return add_up(utterance.counts for utterance in self.utterances)


def evaluate(
    references: Mapping[str, str], hypotheses: Mapping[str, str], cleaner: TextCleaner, unit: str | None = None
) -> Evaluation:
    """Score each reference. The unit by default suits their script."""
    count, unread = len(references), dict[str, None]()
    written = [*references.values(), *(hypotheses.get(uid, "") for uid in references)]
    cleaned: list[str] = []
    for text, plain in progress(clean_plain_texts(written, cleaner), "Cleaning", total=2 * count, unit="line"):
        if plain is None:
            unread.update(dict.fromkeys(cleaner.unread_numbers(text)))
            plain = cleaner.for_scoring(text, against=written[len(cleaned) - count])  # the other side, either way
        cleaned.append(plain)
    said, heard = cleaned[:count], cleaned[count:]
    if not any(said):
        raise UserError("every reference is empty, so there is no error rate. Each line should be 'ID TEXT'.")
    unit = unit or _unit_of_cleaned(said, cleaner)
    utterances = [
        ScoredUtterance(uid, ours, theirs, count_errors(_units(ours, unit), _units(theirs, unit)))
        for uid, ours, theirs in progress(zip(references, said, heard, strict=True), "Scoring", total=count)
    ]
    missing = [uid for uid in references if uid not in hypotheses]
    unexpected = [uid for uid in hypotheses if uid not in references]
    return Evaluation(unit, utterances, missing, unexpected, list(unread))
