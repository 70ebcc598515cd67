"""Finding validation clips among the training data, in little time and memory however large the two are."""

import heapq
import math
import os
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from framework.data.copies import LENGTH_SLACK, find_copies, is_overlapping, recording_of
from framework.data.corpus import Corpus
from framework.data.table import Table
from framework.data.utterance import Utterance
from framework.utils.console import progress

MAX_COMPARED = 1000  # clips of each set whose sound is compared
_MOST_SHARED = 100

Timed = tuple[Utterance, float]  # with its seconds
Shared = tuple[str, str]  # the id of a validation clip, and that of a training clip


def find_shared_clips(train: Corpus, valid: Corpus) -> list[Shared]:
    """The first validation clips whose audio is also trained on.

    Every clip's file and span are looked at. Copies in other files are looked for among the likeliest clips.
    """
    return (_in_same_files(train, valid) or _in_other_files(train, valid))[:_MOST_SHARED]


def _in_same_files(train: Corpus, valid: Corpus) -> list[Shared]:
    key_of = lru_cache(64)(lambda location, member, track: ascii((recording_of(location, member), track)))
    spans = Table()
    for number, (clip, seconds) in enumerate(valid.timed_utterances):
        key = key_of(clip.audio.location, clip.audio.member, clip.audio.track)
        spans.add(f"{key} {number}", f"{clip.audio.start} {seconds} {clip.id}")
    spans_in = lru_cache(1)(lambda key: [value.split(" ", 2) for value in spans.values_under(key + " ")])
    shared: dict[str, str] = {}
    for clip, seconds in progress(train.timed_utterances, "Looking for validation clips", total=train.clips):
        for start, length, uid in spans_in(key_of(clip.audio.location, clip.audio.member, clip.audio.track)):
            if is_overlapping(clip.audio.start, seconds, float(start), float(length)):
                shared.setdefault(uid, clip.id)
        if len(shared) >= _MOST_SHARED:
            break
    return list(shared.items())


def _in_other_files(train: Corpus, valid: Corpus) -> list[Shared]:
    trained = _likeliest(progress(train.timed_utterances, "Choosing clips", total=train.clips), valid.timed_utterances)
    held_out = _likeliest(valid.timed_utterances, trained)
    both = trained + held_out
    groups = find_copies([clip.audio for clip, _ in both], [seconds for _, seconds in both])
    originals = {groups.find(number): clip.id for number, (clip, _) in enumerate(trained)}
    return [
        (clip.id, originals[groups.find(number)])
        for number, (clip, _) in enumerate(held_out, len(trained))
        if groups.find(number) in originals
    ]


def _likeliest(clips: Iterable[Timed], others: Iterable[Timed]) -> list[Timed]:
    """The clips that have the most in common with some one of the others, going by their lists alone."""
    known = Table()
    for clip, seconds in others:
        for shift in (-LENGTH_SLACK, 0, LENGTH_SLACK):
            for clue, _ in _clues(clip, seconds, shift):
                known.add(clue, "")

    def scored() -> Iterator[tuple[int, Timed]]:
        for clip, seconds in clips:
            if score := sum(weight for clue, weight in _clues(clip, seconds) if clue in known):
                yield score, (clip, seconds)

    return [timed for _, timed in heapq.nlargest(MAX_COMPARED, scored(), key=lambda entry: entry[0])]


def _clues(clip: Utterance, seconds: float, shift: float = 0.0) -> Iterator[tuple[str, int]]:
    """What a copy would have too, each with its weight. None proves anything: other speakers read the same text."""
    length = math.floor((seconds + shift) / LENGTH_SLACK)
    yield f"about {length}", 1
    yield f"to the millisecond {seconds:.3f}", 1
    yield f"to the sample {seconds:.6f}", 1
    name = clip.id if clip.audio.member else os.path.splitext(os.path.basename(clip.audio.location))[0]
    yield f"name {length} {name!a}", 4
    if words := re.sub(r"\W", "", clip.text or "").casefold():
        yield f"text {length} {words[:200]}", 4
