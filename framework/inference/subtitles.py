"""From timed words to subtitle cues of one or two lines."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from framework.config.argument_types import positive_float, positive_int
from framework.config.options import option
from framework.inference.results import Transcript, is_unsaid
from framework.text.line_breaks import INSIDE_PHRASE, SENTENCE_END, break_cost, breakable_parts, is_unbreakable
from framework.text.scripts import display_width, join_words
from framework.utils.errors import UserError

_LINGER_SECONDS = 0.3  # how long a cue stays after its last word
_READING_SECONDS = 1.0  # the least that it stays in all, if the next one leaves room
_LONG_PAUSE_SECONDS = 1.0  # this always ends a cue, and inside a phrase, twice this
_LONGEST_UNIT = 40  # characters; an endless run of punctuation is broken after all
_MOST_SKIPPED = 40  # characters of the text between one word and the next
# These costs are on the scale of break_cost.
_PAUSE_REWARD = 20.0  # a second
_CUE_COST = 3.0
_FULL_CUE_COST = 8.0  # grows with the square of the width, so that cues come out even
_TINY_CUE_COST = 14.0  # falls to nothing at half a line
_UNEVEN_LINES_COST = 50.0  # grows with the square of their difference, in lines


@dataclass(frozen=True)
class SubtitleOptions:
    max_line_width: int = option(42, positive_int, "the most columns in a line; a Chinese character takes two")
    max_cue_seconds: float = option(6.0, positive_float, "the longest that a cue is shown", metavar="S")

    def __post_init__(self) -> None:
        if not (10 <= self.max_line_width <= 200 and 1 <= self.max_cue_seconds <= 60):
            raise UserError("--max_line_width must be 10 to 200, and --max_cue_seconds 1 to 60")


@dataclass(frozen=True)
class Cue:
    start: int  # milliseconds
    end: int
    text: str  # one line, or two


@dataclass
class _Unit:
    """Text that is never broken: a word or a part of one, with its punctuation."""

    space: str  # what comes before it within a line
    text: str
    start: float
    end: float


def make_cues(transcript: Transcript, options: SubtitleOptions) -> list[Cue]:
    """Cues in order, none empty and no two overlapping. A sentence's end or a long pause always ends one."""
    layout = _Layout(_with_punctuation(_units(transcript, options)), options)
    units, parts = layout.units, list(itertools.pairwise(layout.cue_edges()))
    spoken = [(units[first].start, units[last - 1].end, "\n".join(layout.lines(first, last))) for first, last in parts]
    return time_cues(spoken, transcript["duration"], options.max_cue_seconds)


def time_cues(spoken: Sequence[tuple[float, float, str]], duration: float, longest: float = math.inf) -> list[Cue]:
    """A cue for each (start, end, text) in seconds, which stays a little longer if the next one leaves room."""
    cues, previous_end = [], 0
    next_starts = [*(start for start, _, _ in spoken[1:]), duration]
    for (start, end, text), next_start in zip(spoken, next_starts, strict=False):
        shown_until = min(max(end + _LINGER_SECONDS, start + _READING_SECONDS), next_start, start + longest)
        shown_from = max(round(start * 1000), previous_end)
        previous_end = max(round(shown_until * 1000), shown_from + 1)
        cues.append(Cue(shown_from, previous_end, text))
    return cues


def _units(transcript: Transcript, options: SubtitleOptions) -> Iterator[_Unit]:
    """The words, spaced as in the transcript's text. Parts of a word share out its time by their width."""
    text, position, previous = transcript["text"], 0, ""
    for word in transcript["words"]:
        if not (written := " ".join(word["word"].split())):
            continue
        found = text.find(written, position, position + len(written) + _MOST_SKIPPED)
        is_attached = bool(previous) and (found == position or " " not in join_words([previous[-1:], written[0]]))
        position, previous = found + len(written) if found >= 0 else position, written

        if is_unsaid(word):
            previous = ""
            continue
        width, seconds = display_width(written) or 1, word["end"] - word["start"]
        widest = min(options.max_line_width, width * options.max_cue_seconds / max(seconds, 0.001))
        space, start = "" if is_attached else " ", word["start"]
        parts = breakable_parts(written, int(widest))
        for number, part in enumerate(parts, start=1):
            end = word["end"] if number == len(parts) else start + seconds * display_width(part) / width
            if part.strip():
                yield _Unit(" " if part.startswith(" ") else space, part.strip(), start, end)
            space, start = " " if part.endswith(" ") else "", end


def _with_punctuation(units: Iterator[_Unit]) -> list[_Unit]:
    """Join what no break may part."""
    joined: list[_Unit] = []
    for unit in units:
        last = joined[-1] if joined else None
        if last is None or not is_unbreakable(last.text, unit.text) or len(last.text) > _LONGEST_UNIT:
            joined.append(unit)
            continue
        if _is_spoken(unit.text):  # a model may write punctuation at any time in a pause
            last.start, last.end = last.start if _is_spoken(last.text) else unit.start, unit.end
        last.text += unit.space + unit.text
    return joined


def _is_spoken(text: str) -> bool:
    return any(map(str.isalnum, text))


class _Layout:
    """Chooses the breaks that cost least in all. Break ``i`` lies before unit ``i``."""

    def __init__(self, units: list[_Unit], options: SubtitleOptions) -> None:
        self.units, self.line_width, self.cue_seconds = units, options.max_line_width, options.max_cue_seconds
        self.columns = [0, *itertools.accumulate(len(unit.space) + display_width(unit.text) for unit in units)]
        has_capitals = any(unit.text[0].isupper() for unit in units)
        self.costs, self.is_forced = [0.0], [True]
        for before, after in itertools.pairwise(units):
            cost, pause = break_cost(before.text, after.text, bool(after.space), has_capitals), after.start - before.end
            self.costs.append(cost - _PAUSE_REWARD * min(max(pause, 0), _LONG_PAUSE_SECONDS))
            longest_pause = 2 * _LONG_PAUSE_SECONDS if cost == INSIDE_PHRASE else _LONG_PAUSE_SECONDS
            self.is_forced.append(cost == SENTENCE_END or pause >= longest_pause)
        self.costs.append(0.0)
        self.is_forced.append(True)
        self.line_ends = self._line_ends()

    def width(self, first: int, last: int) -> int:
        return self.columns[last] - self.columns[first] - len(self.units[first].space)

    def cue_edges(self) -> list[int]:
        """Each unit is tried with at most two lines' worth of others, so the time is linear in the text."""
        count = len(self.units)
        totals, origins = [0.0] + [math.inf] * count, [0] * (count + 1)
        for first in range(count):
            latest = self.units[first].start + self.cue_seconds
            for last in range(first + 1, self.line_ends[self.line_ends[first]] + 1):
                if last > first + 1 and self.units[last - 1].end > latest:
                    break
                lines = self.width(first, last) / self.line_width
                size_cost = _FULL_CUE_COST * (lines / 2) ** 2 + _TINY_CUE_COST * max(1 - 2 * lines, 0)
                total = totals[first] + _CUE_COST + size_cost + self.costs[last]
                if total < totals[last]:
                    totals[last], origins[last] = total, first
                if self.is_forced[last]:
                    break
        edges = [count]
        while edges[-1]:
            edges.append(origins[edges[-1]])
        return edges[::-1]

    def lines(self, first: int, last: int) -> list[str]:
        if last <= self.line_ends[first]:
            return [self._text(first, last)]

        def cost(middle: int) -> float:
            difference = (self.width(first, middle) - self.width(middle, last)) / self.line_width
            return max(self.costs[middle], 0) + _UNEVEN_LINES_COST * difference**2

        fitting = (middle for middle in range(first + 1, self.line_ends[first] + 1) if last <= self.line_ends[middle])
        middle = min(fitting, key=cost)
        return [self._text(first, middle), self._text(middle, last)]

    def _line_ends(self) -> list[int]:
        """For each break, the farthest at which a line from it can end. A unit that is too wide has its own line."""
        ends, last = [], 0
        for first in range(len(self.units)):
            last = max(last, first + 1)
            while last < len(self.units) and self.width(first, last + 1) <= self.line_width:
                last += 1
            ends.append(last)
        return [*ends, len(self.units)]

    def _text(self, first: int, last: int) -> str:
        return "".join(unit.space + unit.text for unit in self.units[first:last]).lstrip()
