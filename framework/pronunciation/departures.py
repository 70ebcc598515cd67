"""Where a speaker left the text, as opposed to saying it badly: units that were added, and other words."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from framework.pronunciation.evidence import Evidence
from framework.text.phonology import Phonology, TargetWord, Unit, all_units

# A heard unit counts as added only if its absence is less likely than this: a breath can sound like a syllable.
MAX_ABSENCE = 0.02


class Added(NamedTuple):
    span: int  # among the heard tokens
    before_word: int


def find_added(words: list[TargetWord], evidence: Evidence, phonology: Phonology) -> Iterator[Added]:
    """The heard tokens that are no part of the text. Those near a word with no known reading may be that word."""
    units, tokens = all_units(words), evidence.inventory.tokens
    places = evidence.match(units)[0]
    owners = [-1, *(number for number, word in enumerate(words) for _ in word.units), len(words)]
    starts, ends = [0, *(end for _, end in places)], [*(start for start, _ in places), len(evidence.spans)]
    for gap, (start, end) in enumerate(zip(starts, ends, strict=True)):
        nearby = words[max(owners[gap] - 1, 0) : owners[gap + 1] + 2]
        if not all(word.units for word in nearby):
            continue
        is_suffix = (
            start < end and gap > 0 and units[gap - 1].is_erhua and tokens[evidence.spans[start].token][:-1] == "er"
        )
        sure = [span for span in range(start + is_suffix, end) if evidence.absence(span) < MAX_ABSENCE]
        if len(sure) >= phonology.shortest_addition:
            yield from map(Added, sure, itertools.repeat(owners[gap + 1]))


def is_another_syllable(unit: Unit, heard: int, evidence: Evidence, phonology: Phonology) -> bool:
    """Whether a heard token has another initial and another rhyme, by more than what learners confuse."""
    inventory = evidence.inventory
    sounds = np.flatnonzero(inventory.weights)
    if len(sounds) < 2 or inventory.right_in(unit)[sounds, heard].any():
        return False
    token = inventory.tokens[heard]
    return phonology.rhyme(unit.token) != phonology.rhyme(token) and phonology.family(unit.token) != phonology.family(
        token
    )


def other_syllables(units: Sequence[Unit], evidence: Evidence, phonology: Phonology) -> list[bool]:
    """For each unit, whether another syllable was heard in its place."""
    return [
        start < end and is_another_syllable(unit, evidence.spans[start].token, evidence, phonology)
        for unit, (start, end) in zip(units, evidence.match(units)[0], strict=True)
    ]
