"""Word and character error rates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from framework.text.cleaner import TextCleaner
from framework.text.scripts import UNSPACED_LANGUAGES, drop_idle_spaces
from framework.utils.errors import UserError

METRIC_NAMES = {"word": "WER", "char": "CER"}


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


def default_unit(language: str | None) -> str:
    return "char" if language in UNSPACED_LANGUAGES else "word"


def split_units(text: str, unit: str) -> list[str]:
    """Words, or characters. Spaces count as characters, except within scripts that do not use them."""
    return text.split() if unit == "word" else list(drop_idle_spaces(text))


def count_errors(reference: Sequence[str], hypothesis: Sequence[str]) -> ErrorCounts:
    tags = [edit.tag for edit in Levenshtein.editops(reference, hypothesis)]
    return ErrorCounts(tags.count("replace"), tags.count("delete"), tags.count("insert"), len(reference))


def align_units(reference: Sequence[str], hypothesis: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """Pair the units up, with None opposite a deletion or an insertion."""
    pairs: list[tuple[str | None, str | None]] = []
    for tag, ref_start, ref_end, hyp_start, hyp_end in Levenshtein.opcodes(reference, hypothesis).as_list():
        said, heard = reference[ref_start:ref_end], hypothesis[hyp_start:hyp_end]
        if tag == "delete":
            pairs += [(unit, None) for unit in said]
        elif tag == "insert":
            pairs += [(None, unit) for unit in heard]
        else:
            pairs += zip(said, heard, strict=True)
    return pairs


@dataclass(frozen=True)
class ScoredUtterance:
    id: str
    reference: list[str]
    hypothesis: list[str]
    counts: ErrorCounts


@dataclass(frozen=True)
class Evaluation:
    unit: str
    utterances: list[ScoredUtterance]
    missing: list[str]  # ids with no hypothesis, which count as deletions
    unexpected: list[str]  # ids with no reference, which are not scored

    @property
    def total(self) -> ErrorCounts:
        return add_up(utterance.counts for utterance in self.utterances)


def evaluate(
    references: Mapping[str, str], hypotheses: Mapping[str, str], cleaner: TextCleaner, unit: str
) -> Evaluation:
    utterances = []
    for uid, text in references.items():
        reference, hypothesis = (split_units(cleaner.for_scoring(t), unit) for t in (text, hypotheses.get(uid, "")))
        utterances.append(ScoredUtterance(uid, reference, hypothesis, count_errors(reference, hypothesis)))
    if not any(utterance.reference for utterance in utterances):
        raise UserError("every reference is empty, so there is no error rate. Each line should be 'ID TEXT'.")
    missing = [uid for uid in references if uid not in hypotheses]
    return Evaluation(unit, utterances, missing, [uid for uid in hypotheses if uid not in references])
