"""The part of a recording that a manifest's row means."""

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from framework.data.audio import audio_duration, audio_rate
from framework.data.sources.columns import Columns, plain_name
from framework.data.utterance import AudioRef, parse_span
from framework.utils.errors import ClipError

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]\d(\.\d+)?)")
_TIME_LIKE = re.compile(r"[\[(]?\s*\d[\d.,:\s]*(m?s)?(\s*(-->|-)\s*\d[\d.,:]*)?[\])]?")
_TIME_RANGE = re.compile(r"[\[(][\d.:]+,\s*[\d.:]+[\])]|[\d.,:]+\s*(-->|-)\s*[\d.,:]+")
_EDGE_NAME = re.compile("(^|_)(start|begin|onset|offset|end|stop|from_|to_)")
_RANGE_NAME = re.compile("time|span|interval|^(range|segment)$")
# These have other uses too, such as the time of day.
_POSSIBLE_EDGE_NAME = re.compile("time|^(in|out|st|et|fin|t|ts|tc|pos|position)(_(s|sec|in|out|point))?$")
_COUNT_NAME = re.compile("samples|frames")
_PER_SECOND = {"s": 1, "ms": 1000}
_ROUNDING = 0.1  # seconds by which a stated duration may differ from the times
_UNIT_ADVICE = "Say the unit in the columns' names: start_s, start_ms or start_samples, and the same for the end."


def is_time_like(cell: str) -> bool:
    return bool(_TIME_LIKE.fullmatch(cell))


class SpanReader:
    """Reads times in seconds, milliseconds, samples or as h:mm:ss. A ValueError says what is unclear in the row."""

    def __init__(self) -> None:
        # The rows of one recording lie together.
        self._rate = functools.lru_cache(64)(audio_rate)
        self._duration = functools.lru_cache(64)(audio_duration)

    def read(self, cells: Mapping[str, str], columns: Columns, audio: AudioRef) -> tuple[float, float | None]:
        written = dict(_written_times(cells, columns))
        # A duration alone only describes the file; beside a start it ends a segment.
        if "start" not in written or len(written) == 1:
            self._refuse_unread_times(cells, columns, audio, has_start="start" in written)
        if not written.keys() - {"duration"}:
            return 0.0, None
        units = {field: columns.units[field] for field in written}
        # One name may give the unit for both, as in `start_ms, end`.
        unit = units.get("start") or units.get("end")
        if "end" in written and (unit or not is_time_like(written.get("duration", ""))):
            written.pop("duration", None)  # nothing depends on it
        numbers = {field: _number(cell, units[field] or unit) for field, cell in written.items()}
        try:
            unit = unit or self._implied_unit(numbers, units.get("duration"), audio)
            seconds = {field: numbers[field] / self._per_second(units[field] or unit, audio) for field in numbers}
        except ClipError as error:
            raise ClipError(f"its times need the recording's sample rate: {error}") from None
        if seconds.keys() == {"start", "duration"}:
            seconds["end"] = seconds["start"] + seconds["duration"]
        is_unit_assumed = unit != "s" and None in units.values() and any(units.values())
        if is_unit_assumed and "end" in seconds and seconds["end"] - seconds.get("start", 0) < _ROUNDING:
            name = next(columns.names[field] for field in units if not units[field])
            raise ValueError(f"'{name}' cannot be in {unit}, as the row's other time is. {_UNIT_ADVICE}")
        return parse_span(*(str(round(seconds[field], 6)) if field in seconds else "" for field in ("start", "end")))

    def is_part(self, cells: Mapping[str, str], columns: Columns, audio: AudioRef) -> bool:
        """Whether the row has a start and an end, and its audio is clearly longer than the time between them."""
        with suppress(KeyError, ValueError, ClipError):
            start, end = (float(cells[columns.names[field]]) for field in ("start", "end"))
            return 0 < (end - start) / self._per_second(columns.units["end"] or "s", audio) < self._duration(audio) - 1
        return False

    def _refuse_unread_times(
        self, cells: Mapping[str, str], columns: Columns, audio: AudioRef, has_start: bool
    ) -> None:
        for name in columns.unused:
            cell, plain = cells[name], plain_name(name)
            is_range = _TIME_RANGE.fullmatch(cell) and _RANGE_NAME.search(plain)
            is_edge = _EDGE_NAME.search(plain) or (has_start and _COUNT_NAME.search(plain))
            is_possible_edge = _POSSIBLE_EDGE_NAME.search(plain) or _CLOCK.fullmatch(cell)
            if is_range or (is_edge and is_time_like(cell)) or (is_possible_edge and self._lies_within(cell, audio)):
                raise ValueError(f"the column '{name}' looks like a time, and is not understood. {_UNIT_ADVICE}")

    def _lies_within(self, cell: str, audio: AudioRef) -> bool:
        """Whether it could be a time in the recording, other than its length cut down to whole seconds."""
        with suppress(ValueError, ClipError):
            return 0 < _number(cell, None) < self._duration(audio) - 1
        return False

    def _per_second(self, unit: str, audio: AudioRef) -> int:
        return _PER_SECOND.get(unit) or self._rate(audio)

    def _implied_unit(self, numbers: Mapping[str, float], duration_unit: str | None, audio: AudioRef) -> str:
        """Seconds, unless the row's duration shows another unit, as SpeechBrain's shows samples."""
        start, end = numbers.get("start", 0.0), numbers.get("end")
        if end is not None and "duration" in numbers:
            duration = numbers["duration"] / self._per_second(duration_unit or "s", audio)
            for unit in ("s", "ms", "samples"):
                # A duration that reaches the end may be the file's.
                if end > duration and abs((end - start) / self._per_second(unit, audio) - duration) <= _ROUNDING:
                    return unit
        last = end if end is not None else start + (0 if duration_unit else numbers.get("duration", 0))
        with suppress(ClipError):
            if last > 2 * (length := self._duration(audio)) + 1:
                raise ValueError(f"{last:g} cannot be seconds in a recording of {length:.1f} s. {_UNIT_ADVICE}")
        return "s"


def _written_times(cells: Mapping[str, str], columns: Columns) -> Iterator[tuple[str, str]]:
    for field in columns.units:
        name = columns.names[field]
        is_other_use = plain_name(name) in ("from", "to") and not is_time_like(cells[name])  # such as languages
        if cells[name] and not is_other_use and (field, cells[name]) != ("end", "-1"):
            yield field, cells[name]


def _number(cell: str, unit: str | None) -> float:
    if unit in ("ms", "samples") and re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", cell):
        raise ValueError(f"the comma in '{cell}' may mark thousands or decimals. Write the number without it.")
    text = cell.replace(",", ".")
    # 1:30 may be minutes or hours.
    if (clock := _CLOCK.fullmatch(text)) and (clock[1] or clock[4]) and unit in (None, "s"):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"start and end must be seconds such as 1.25, or h:mm:ss; got '{cell}'") from None
    if unit == "samples" and not number.is_integer():
        raise ValueError(f"'{cell}' is not a whole number of samples")
    return number
