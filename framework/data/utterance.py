"""What a corpus is made of, whatever its layout."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from framework.utils.errors import ClipError, UserError


class Member(NamedTuple):
    """An audio file inside a tar shard."""

    offset: int
    size: int
    seconds: float


@dataclass(frozen=True, slots=True)
class AudioRef:
    """Where a clip is: a file, a member of one, a shell command that writes one or its bytes, and a span in seconds."""

    location: str
    start: float = 0.0
    end: float | None = None
    is_command: bool = False
    member: Member | None = None
    track: int | None = None  # among the file's audio tracks, from 0; None is its default one
    content: bytes | None = field(default=None, repr=False)

    @property
    def is_segment(self) -> bool:
        return self.start > 0 or self.end is not None


@dataclass(slots=True)
class Utterance:
    id: str
    audio: AudioRef
    text: str | None = None
    speaker: str | None = None
    extra: dict[str, str] = field(default_factory=dict)
    origin: str = ""  # FILE:LINE, for messages
    split: str | None = None  # the corpus's own, such as "test"

    @classmethod
    def of_row(cls, origin: str) -> "Utterance":
        """Stands for a row that gave no clip, in a report of what was left out."""
        return cls("the row", AudioRef(""), origin=origin)


# Receives each problem that a reader finds. `check` collects them; everything else stops at the first.
Report = Callable[[str], None]
# Receives a clip that cannot be used, and the reason.
LeaveOut = Callable[[Utterance, ClipError], None]


def refuse(problem: str) -> None:
    raise UserError(problem)


def add_unique(by_id: dict[str, Utterance], utterance: Utterance) -> None:
    if (first := by_id.setdefault(utterance.id, utterance)) is not utterance:
        raise UserError(f"{utterance.origin}: duplicate id '{utterance.id}', first at {first.origin}")


def choose_track(clips: Iterable[Utterance], track: int | None) -> list[Utterance]:
    """The clips, each to be read from that audio track of its file. None leaves them as they are."""
    return [clip if track is None else replace(clip, audio=replace(clip.audio, track=track)) for clip in clips]


def as_id(name: str) -> str:
    """An id is the first field of a line, so it cannot hold white space."""
    return re.sub(r"\s+", "_", name.strip())


def parse_span(start: str, end: str) -> tuple[float, float | None]:
    """Read a segment's times. An end of -1, or none, is the end of the recording."""
    try:
        first, last = float(start or 0), float(end or -1)
    except ValueError:
        raise ValueError(f"start and end must be seconds such as 1.25, got '{start}' and '{end}'") from None
    if not (0 <= first < float("inf") and (last == -1 or first < last < float("inf"))):
        raise ValueError(f"a segment cannot run from {start} to {end}")
    return first, None if last == -1 else last
