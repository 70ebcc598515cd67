"""Word, character and mixed error rates."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from framework.text.cleaner import TextCleaner
from framework.text.scripts import LETTER, UNSPACED, drop_idle_spaces
from framework.text.vocabulary import UNKNOWN
from framework.utils.errors import UserError

METRIC_NAMES = {"word": "WER", "char": "CER", "mixed": "MER"}
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED}]")
_SPACED_LETTER = re.compile(f"[{LETTER}]")
_MIXED_UNIT = re.compile(f"[{UNSPACED}]|[^\\s{UNSPACED}]+")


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
    has_spaced = has_unspaced = False
    for text in texts:
        text = cleaner.for_scoring(text.replace(UNKNOWN, " "))  # which may spell 5kg in Hanzi
        has_unspaced = has_unspaced or bool(_UNSPACED_CHARACTER.search(text))
        has_spaced = has_spaced or bool(_SPACED_LETTER.search(text))
    if not has_unspaced:
        return "word"
    # Japanese is cleaned of all its spaces, so its Latin words cannot be told apart.
    return "mixed" if has_spaced and cleaner.language != "ja" else "char"


def split_units(text: str, unit: str) -> list[str]:
    """Words; characters, spaces included where the script uses them; or, mixed, words and unspaced characters."""
    if unit == "mixed":
        return _MIXED_UNIT.findall(text)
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
    unread_numbers: list[str]  # on either side, which are compared as they are written

    @property
    def total(self) -> ErrorCounts:
        return add_up(utterance.counts for utterance in self.utterances)


def evaluate(
    references: Mapping[str, str], hypotheses: Mapping[str, str], cleaner: TextCleaner, unit: str
) -> Evaluation:
    utterances = []
    for uid, text in references.items():
        heard = hypotheses.get(uid, "")
        reference = split_units(cleaner.for_scoring(text, against=heard), unit)
        hypothesis = split_units(cleaner.for_scoring(heard, against=text), unit)
        utterances.append(ScoredUtterance(uid, reference, hypothesis, count_errors(reference, hypothesis)))
    if not any(utterance.reference for utterance in utterances):
        raise UserError("every reference is empty, so there is no error rate. Each line should be 'ID TEXT'.")
    missing = [uid for uid in references if uid not in hypotheses]
    unexpected = [uid for uid in hypotheses if uid not in references]
    texts = (text for uid, said in references.items() for text in (said, hypotheses.get(uid, "")))
    unread = dict.fromkeys(number for text in texts for number in cleaner.unread_numbers(text))
    return Evaluation(unit, utterances, missing, unexpected, list(unread))
