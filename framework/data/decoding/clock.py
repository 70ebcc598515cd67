"""Keeping decoded audio in step with its container's timestamps."""

import math
from dataclasses import dataclass

from framework.utils.errors import ClipError

_LATE_SECONDS, _EARLY_SECONDS = 0.05, 0.1  # timestamps that are off by less only jitter
_SHORTEST_PACKET = 0.0099  # shorter ones cannot be told from jitter when they go missing
_MOST_DRIFT = 0.01  # a share of the audio; timestamps that would drop more are wrong
_MOST_SILENCE_SECONDS, _MOST_SILENCE_TO_SOUND = 3600, 10


@dataclass(slots=True)
class Clock:
    """Where playback stands. All times are in seconds.

    Attributes:
        precision: how far rounding can move a timestamp.
        longest_gap: a longer jump ahead is the start of another recording's timestamps.
        origin: the timestamp at which playback began, or None to take the first packet's.
        position: how much has been played, silence included.
    """

    precision: float
    longest_gap: float = math.inf
    origin: float | None = None
    position: float = 0.0
    last_timestamp: float = -math.inf
    silence: float = 0.0
    dropped: float = 0.0

    def silence_before(self, timestamp: float, seconds: float) -> float | None:
        """Play a packet of ``seconds``. Return the gap before it, or None if it is dropped to catch up."""
        step, self.last_timestamp = timestamp - self.last_timestamp, timestamp
        if self.origin is None or step < -_EARLY_SECONDS or self.longest_gap < step < math.inf:
            self.origin = timestamp - self.position
        lag = timestamp - self.origin - self.position
        if step == math.inf and lag < 0:
            self.origin, lag = self.origin + lag, 0.0
        if lag < -_EARLY_SECONDS and self.dropped + seconds <= _MOST_DRIFT * self.position:
            self.dropped += seconds
            return None
        gap = 0.0
        if lag > self.precision:
            gap = self.whole_packets(lag, seconds) or (lag if lag > _LATE_SECONDS or not self.position else 0.0)
        self.advance(gap, seconds)
        return gap

    def whole_packets(self, span: float, seconds: float) -> float | None:
        """A span between timestamps without their rounding, if it is a whole number of packets of ``seconds``."""
        exact = round(span / seconds) * seconds
        return exact if seconds > _SHORTEST_PACKET and abs(exact - span) <= self.precision else None

    def advance(self, silence: float, sound: float) -> None:
        """Play some silence and then some sound."""
        self.position += silence + sound
        if silence:
            self.silence += silence
            # A file of a few bytes could otherwise ask for years of samples.
            if self.silence > _MOST_SILENCE_SECONDS + _MOST_SILENCE_TO_SOUND * (self.position - self.silence):
                raise ClipError(f"the file's timestamps leave {self.silence / 3600:.1f} hours without audio")
