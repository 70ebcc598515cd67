"""New times for the cues of a subtitle file, from the alignment of their text."""

import bisect
import itertools
import logging
from collections.abc import Sequence

from framework.data import cues as read
from framework.inference.results import Transcript, Word, is_unsaid
from framework.inference.subtitles import Cue, time_cues
from framework.utils.errors import first_few

logger = logging.getLogger(__name__)


def text_to_align(cues: Sequence[read.Cue]) -> str:
    """A line for each cue, in the order in which they are shown."""
    return "\n".join(cue.text for cue in sorted(cues, key=lambda cue: cue.start))


def retime(cues: Sequence[read.Cue], alignment: Transcript) -> list[Cue]:
    """The cues in the same order, as plain text. One with no said word, such as "[music]", moves with its neighbour."""
    order = sorted(range(len(cues)), key=lambda number: cues[number].start)
    cues = [cues[number] for number in order]
    said = _said_words(cues, alignment["words"])
    if missing := [str(order[number] + 1) for number, cue in enumerate(cues) if cue.text and number not in said]:
        logger.warning("these cues are not said, and only move with their neighbours: %s", first_few(missing))
    found = sorted(said)
    spans = []
    for number, cue in enumerate(cues):
        if words := said.get(number):
            spans.append((words[0]["start"], words[-1]["end"]))
            continue
        place = bisect.bisect(found, number)
        nearest = min(found[max(place - 1, 0) : place + 1], key=lambda other: abs(cues[other].start - cue.start))
        shift = said[nearest][0]["start"] - cues[nearest].start
        earliest = spans[-1][1] if spans else 0.0
        latest = said[found[place]][0]["start"] if place < len(found) else alignment["duration"]
        start, end = (min(max(time + shift, earliest), latest) for time in (cue.start, cue.end))
        spans.append((start, end))
    texts = ("\n".join(read.plain_lines(cue.written)) for cue in cues)
    retimed = time_cues([(*span, text) for span, text in zip(spans, texts, strict=True)], alignment["duration"])
    return [cue for _, cue in sorted(zip(order, retimed, strict=True))]


def _said_words(cues: Sequence[read.Cue], words: Sequence[Word]) -> dict[int, list[Word]]:
    """By the number of their cue. The words have all the letters and digits of the cues, in the same order."""
    cue_ends = list(itertools.accumulate(sum(map(str.isalnum, cue.text)) for cue in cues))
    said: dict[int, list[Word]] = {}
    position = 0
    for word in words:
        letters = sum(map(str.isalnum, word["word"]))
        if letters and not is_unsaid(word):
            said.setdefault(bisect.bisect(cue_ends, position), []).append(word)
        position += letters
    return said
