"""Choosing among a word's pronunciations, and finding the words that were not read."""

import itertools
from dataclasses import replace

import numpy as np
import torch

from framework.decoders.ctc import ctc_losses
from framework.pronunciation.evidence import Evidence
from framework.pronunciation.inventory import Inventory
from framework.text.phonology import TargetWord, Unit, all_units
from framework.text.pinyin import NEUTRAL, TONES

MIN_READING_SHARE = 0.01  # with less of the probability than this, no reading is what was meant
_SHORTEST_SKIP = 7  # units; a model also misses shorter stretches that were said


def _places_by_word(words: list[TargetWord], evidence: Evidence) -> list[list[tuple[int, int]]]:
    places = iter(evidence.match(all_units(words))[0])
    return [list(itertools.islice(places, len(word.units))) for word in words]


def choose_variants(words: list[TargetWord], evidence: Evidence) -> list[TargetWord]:
    """Give each word the pronunciation that is likeliest between its two neighbours."""
    if not any(word.variants for word in words):
        return words
    places, chosen = _places_by_word(words, evidence), [word.units for word in words]
    starts = [0, *(span.end for span in evidence.spans)]
    ends = [*(span.start for span in evidence.spans), len(evidence.log_probs)]
    for index, word in enumerate(words):
        if word.variants:
            first = max(index - 1, 0)
            near = [place for own in places[first : index + 2] for place in own]
            frames = evidence.log_probs[starts[near[0][0]] : ends[near[-1][1]]]
            before, after = sum(chosen[first:index], []), sum(chosen[index + 1 : index + 2], [])
            options = [word.units, *word.variants]
            chosen[index] = min(options, key=lambda option: _cost([*before, *option, *after], frames, evidence))  # noqa: B023
    return [TargetWord(word.written, units) for word, units in zip(words, chosen, strict=True)]


def choose_readings(words: list[TargetWord], evidence: Evidence) -> list[TargetWord]:
    """Hold a Hanzi that may be read as several syllables to the one that was said, so that chang3 is wrong for 长."""
    units = all_units(words)
    if not any(unit.also_right for unit in units):
        return words
    chosen = map(
        _choose_reading, units, evidence.competitors(units, "alignments"), itertools.repeat(evidence.inventory)
    )
    return [TargetWord(word.written, [next(chosen) for _ in word.units]) for word in words]


def _choose_reading(unit: Unit, competitors: np.ndarray, inventory: Inventory) -> Unit:
    def probability(token: str) -> float:
        index = inventory.vocabulary.find(token)
        return 0.0 if index is None else float(np.exp(competitors[index]))

    accepted = [inventory.tokens[index] for index in inventory.accepted_ids(unit)]
    shares = {token[:-1]: sum(probability(token[:-1] + tone) for tone in TONES) for token in accepted}
    if len(shares) == 1 or unit.is_erhua:
        return unit
    best = max(shares, key=shares.__getitem__)
    chosen = best if shares[best] >= MIN_READING_SHARE else unit.token[:-1]
    own = [token for token in accepted if token[:-1] == chosen]
    full = [token for token in own if not token.endswith(NEUTRAL)]
    token = unit.token if unit.token in own else max(full or own, key=probability)
    return replace(unit, token=token, also_right=frozenset(own) - {token})


def _cost(units: list[Unit], log_probs: np.ndarray, evidence: Evidence) -> float:
    if not len(log_probs):
        return np.inf
    text = torch.tensor([[evidence.inventory.id_of(unit.token) for unit in units]])
    frames, count = torch.tensor([[len(log_probs)], [len(units)]])
    # The loss is zero for a text that does not fit.
    return float(ctc_losses(torch.from_numpy(log_probs)[None], frames, text, count, evidence.inventory.blank)) or np.inf


def were_read(words: list[TargetWord], evidence: Evidence) -> list[bool]:
    """False for each word in a stretch that has next to nothing heard in its place."""
    heard = [3 * sum(end - start for start, end in own) > len(own) for own in _places_by_word(words, evidence)]
    result: list[bool] = []
    for is_heard, run in itertools.groupby(zip(heard, words, strict=True), key=lambda pair: pair[0]):
        stretch = [word for _, word in run]
        result += [is_heard or len(all_units(stretch)) < _SHORTEST_SKIP] * len(stretch)
    return result
