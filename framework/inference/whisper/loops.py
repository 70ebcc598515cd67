"""Telling a repetition loop from speech that repeats itself, by whether there was time to say it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from framework.data.silence import true_runs

_FEWEST_REPEATS = 3
_FEWEST_TOKENS = 10  # in all the repeats together
_LONGEST_PERIOD = 80
_CHECK_INTERVAL = 8  # tokens
# More than this is no proof of a loop, as some scripts take several tokens a letter.
_SPARE_TOKENS, _TOKENS_PER_SECOND = 16, 8
_FASTEST_TOKEN_SECONDS, _FASTEST_REPEAT_SECONDS = 0.03, 0.08


class Repetition(NamedTuple):
    """The tokens from ``start`` up to ``end`` repeat every ``period``."""

    start: int
    end: int
    period: int


def repetitions(tokens: Sequence[int]) -> Iterator[Repetition]:
    """Each run of several repeats, those of the shortest period first."""
    ids = np.array(tokens)
    for period in range(1, min(len(ids) // _FEWEST_REPEATS, _LONGEST_PERIOD) + 1):
        for start, end in true_runs(ids[period:] == ids[:-period]).tolist():
            if end + period - start >= max(_FEWEST_REPEATS * period, _FEWEST_TOKENS):
                yield Repetition(start, end + period, period)


def has_run_away(tokens: Sequence[int], seconds: float) -> bool:
    """Whether a search has written more than is usual for so much audio, and is repeating itself."""
    is_due = len(tokens) >= _SPARE_TOKENS + round(_TOKENS_PER_SECOND * seconds) and len(tokens) % _CHECK_INTERVAL == 0
    return is_due and final_repetition(tokens) is not None


def final_repetition(tokens: Sequence[int]) -> Repetition | None:
    return next((run for run in repetitions(tokens) if run.end == len(tokens)), None)


def find_loop(tokens: Sequence[int], times: np.ndarray, has_ended: bool) -> Repetition | None:
    """A repetition that never ended, or whose repeats take no time. times: (tokens + 1,) seconds."""
    if not has_ended and (run := final_repetition(tokens)):
        return run
    for run in repetitions(tokens):
        durations = np.diff(times[run.start : run.end + 1 : run.period])
        if np.sum(durations < max(_FASTEST_TOKEN_SECONDS * run.period, _FASTEST_REPEAT_SECONDS)) >= 2:
            return run
    return None
