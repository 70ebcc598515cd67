"""Decoding by FFmpeg: one audio track of any container, on that container's clock."""

import bisect
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer

from framework.data.decoding.clock import Clock
from framework.data.decoding.decoder import TRUNCATED, Block, checked_rate, frames_between, missing_track
from framework.data.decoding.files import EncodedFile
from framework.utils.errors import ClipError

logger = logging.getLogger(__name__)

# Formats, by the first of FFmpeg's names for them. The rest store no timestamps, and FFmpeg's guesses can be wrong.
_WITH_TIMESTAMPS = {"matroska", "mov", "mpegts", "mpeg", "ogg", "avi", "asf", "flv", "nut", "mxf", "wtv"}
_JOINED_END_TO_END = {"mpegts", "mpeg"}
_EXACT_AFTER_SEEKING = {"matroska", "mov", "mp3", "aac", "flac"}
_STATING_DURATION_ONLY = {"flac", "wv", "tta", "ape", "flv"}

_LONGEST_STREAM_GAP = 10  # seconds; where FFmpeg's own tools take a jump for a join
_PRE_ROLL_SECONDS = 1.0  # a decoder needs some packets to settle
_SEEK_FROM_SECONDS = 5
_BOOKMARK_SECONDS = 10
_PACKETS_COMPARED = 8
_BLOCK_SECONDS = 2  # longer blocks are slower, since each takes fresh memory from the system
_PAUSE_BYTES = 7  # during a pause, AMR sends packets up to this size, which FFmpeg before version 9 does not decode
_MP3_TAGS = (b"ID3", b"TAG")  # in the middle of files that were joined
_JUNK_PACKETS = 2  # as padding makes, or a stream that starts in the middle of a packet
_MOST_DAMAGE = 0.1  # a share of the packets
_SLACK_SECONDS = 0.25
# Before version 19, which needs Python 3.11, PyAV refuses a file with a tag that is not UTF-8 unless it is told not to.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}

# A packet, the seconds of silence that it brings, and then its sound.
_Played = tuple[av.Packet, float, Sequence[av.AudioFrame]]


class _Bookmark(NamedTuple):
    """A packet, and the clock after it."""

    pts: int
    byte: int
    clock: Clock


class FfmpegDecoder:
    """Plays a track from any time, with the samples that playing it from the beginning gives there."""

    def __init__(self, file: EncodedFile, track: int | None, is_outgrown: bool) -> None:
        self.file, self.track, self.is_outgrown = file, track, is_outgrown
        self._open()
        self.format = self.container.format.name.partition(",")[0]
        self.rate = checked_rate(self.stream.codec_context.rate)
        self.channels = self.stream.codec_context.channels
        self.holds_floats = self.stream.codec_context.name.startswith(("pcm_f", "wavpack"))
        self.tick = float(self.stream.time_base or 0)
        self._packets = self._damaged = 0  # since playback last began

    def close(self) -> None:
        self.container.close()

    def duration(self, most: float = math.inf) -> float:
        """Found by playing the end, since a header's figure may be an estimate, or the picture's."""
        stated = (self.container.duration or 0) / av.time_base
        # Without a figure, as from a browser's recorder, or with no exact seeking, the whole track would be decoded.
        if most < (stated or math.inf) and self._packets_outlast(most):
            return math.inf
        clock, played = self._play_from(stated)
        for _ in played:
            pass
        return round(clock.position * self.rate) / self.rate

    def _packets_outlast(self, seconds: float) -> bool:
        """Whether their stated lengths leave no doubt of it. They are read, but not decoded."""
        self._is_at_beginning = False
        totals = itertools.accumulate(packet.duration or 0 for packet in self.container.demux(self.stream))
        with suppress(av.FFmpegError):  # playing will name the fault
            return any(ticks * self.tick > seconds + _PRE_ROLL_SECONDS for ticks in totals)
        return False

    def blocks(self, start: float, end: float = math.inf) -> Iterator[Block]:
        clock, played = self._play_from(start)
        position = clock.position
        for block in self._gathered(played, clock, end):
            wanted = frames_between(start - position, end - position, block.rate, len(block.samples))
            if wanted:
                yield Block(block.samples[wanted.start : wanted.stop], block.rate)
            if (position := position + len(block.samples) / block.rate) >= end:
                break
        if self._damaged > _JUNK_PACKETS + _MOST_DAMAGE * self._packets:
            raise ClipError(TRUNCATED)
        if self._damaged > _JUNK_PACKETS:
            name = getattr(self.file.stream, "name", "the audio")
            logger.warning("%s: %d damaged packets were read as silence", name, self._damaged)

    def _open(self) -> None:
        options = {}
        if self.is_outgrown and self.file.read_at(8, 4) == b"WAVE":
            options["ignore_length"] = "1"
        self.file.stream.seek(0)
        try:
            self.container = open_container(self.file.stream, options)
        except (av.FFmpegError, OSError):
            raise ClipError("not an audio file, or a damaged one") from None
        self.stream = _choose_track(self.container, self.track)
        self._is_at_beginning = True

    def _play_from_beginning(self) -> tuple[Clock, Iterator[_Played]]:
        if not self._is_at_beginning:  # seeking would not restore the decoder's first state
            self.close()
            self._open()
        self._is_at_beginning = False
        clock = Clock(precision=min(1.5 * self.tick, 0.002) + 0.25 / self.rate)
        if self.format in _JOINED_END_TO_END:
            clock.longest_gap = _LONGEST_STREAM_GAP
        if len(self.container.streams) > 1 and self.container.start_time is not None:
            clock.origin = max(self.container.start_time / av.time_base, 0)
        return clock, self._play(self.container.demux(self.stream), clock)

    def _play_from(self, seconds: float) -> tuple[Clock, Iterator[_Played]]:
        """Start at or before a time. The clock says where, and keeps up with the packets."""
        found = None
        if seconds > _SEEK_FROM_SECONDS and self.format in _EXACT_AFTER_SEEKING and not self.is_outgrown:
            found = self._seek_by_timestamp(seconds)
        if found is None and seconds > _BOOKMARK_SECONDS + _SEEK_FROM_SECONDS:
            found = self._seek_by_bookmark(seconds)
        return found or self._play_from_beginning()

    def _seek_by_timestamp(self, seconds: float) -> tuple[Clock, Iterator[_Played]] | None:
        """Timestamps are rounded, so they give the exact sample only where packets are equal and evenly spaced."""
        clock, played = self._play_from_beginning()
        opening = [frames for _, _, frames in itertools.islice(played, _PACKETS_COMPARED)]
        if not (opening and opening[-1]) or (first_pts := opening[-1][0].pts) is None:
            return None
        size = _seconds(opening[-1])
        if clock.origin is None:  # a format without timestamps of its own
            clock.origin = first_pts * self.tick + size - clock.position
        with suppress(av.FFmpegError):
            self._seek(clock.origin + seconds - _PRE_ROLL_SECONDS - _PACKETS_COMPARED * size)
            packets = self.container.demux(self.stream)
            is_even = []
            for packet in itertools.islice(packets, _PACKETS_COMPARED):
                frames = packet.decode()
                if frames and (pts := frames[0].pts) is not None:
                    skipped = clock.whole_packets(pts * self.tick - clock.origin - clock.position, size)
                    is_even.append(skipped is not None and _seconds(frames) == size)
                    clock.position += (skipped or 0) + size
                    clock.last_timestamp = pts * self.tick
            if len(is_even) == _PACKETS_COMPARED and all(is_even) and clock.position < seconds - _PRE_ROLL_SECONDS / 2:
                return clock, self._play(packets, clock)
        return None

    def _seek_by_bookmark(self, seconds: float) -> tuple[Clock, Iterator[_Played]] | None:
        """Go to a packet whose place is known from one pass over the whole track."""
        bookmarks = self.file.remember(("bookmarks", self.track), self._find_bookmarks)
        count = bisect.bisect(bookmarks, seconds - _PRE_ROLL_SECONDS, key=lambda bookmark: bookmark.clock.position)
        if not count:
            return None
        bookmark = bookmarks[count - 1]
        self._play_from_beginning()  # the same state, whether or not the bookmarks were remembered
        with suppress(av.FFmpegError):
            # Joined streams repeat their timestamps, and a G.722 file misstates its bytes a second.
            if by_byte := self.format == "mpegts" or self.stream.codec_context.name == "g722":
                self.container.seek(bookmark.byte, unsupported_byte_offset=True)
            else:  # a seek is to the picture, which may be stored some way from its sound
                self._seek(bookmark.pts * self.tick - (_PRE_ROLL_SECONDS if self.container.streams.video else 0))
            packets = self.container.demux(self.stream)
            for packet in packets:
                if packet.pos == bookmark.byte and (by_byte or packet.pts == bookmark.pts):
                    with suppress(av.FFmpegError):
                        packet.decode()
                    clock = copy(bookmark.clock)
                    return clock, self._play(packets, clock)
                if (packet.pos or 0) > bookmark.byte:
                    break
        return None

    def _find_bookmarks(self) -> list[_Bookmark]:
        bookmarks, due = [], _BOOKMARK_SECONDS
        clock, played = self._play_from_beginning()
        with suppress(ClipError):  # the segments before a fault can still be read
            for packet, _, _ in played:
                if clock.position >= due and packet.pts is not None and packet.pos is not None:
                    bookmarks.append(_Bookmark(packet.pts, packet.pos, copy(clock)))
                    due = int(clock.position) + _BOOKMARK_SECONDS
        return bookmarks

    def _seek(self, timestamp: float) -> None:
        self.container.seek(round(timestamp * av.time_base))

    def _play(self, packets: Iterable[av.Packet], clock: Clock) -> Iterator[_Played]:
        """Decode and advance the clock. As in a player, a packet that cannot be decoded becomes silence."""
        has_timestamps, decode = self.format in _WITH_TIMESTAMPS, self.stream.codec_context.decode
        self._packets = self._damaged = 0
        try:
            for packet in packets:
                self._packets += 1
                try:
                    frames = decode(packet)
                except av.FFmpegError:
                    self._damaged += packet.size > _PAUSE_BYTES and not bytes(packet).startswith(_MP3_TAGS)
                    lost = 0.0 if has_timestamps else (packet.duration or 0) * self.tick
                    clock.advance(lost, 0)
                    yield packet, lost, ()
                    continue
                if not frames:
                    continue
                if not has_timestamps or (pts := frames[0].pts) is None:
                    clock.position += _seconds(frames)
                    yield packet, 0.0, frames
                elif (gap := clock.silence_before(pts * self.tick, _seconds(frames))) is not None:
                    yield packet, gap, frames
        except av.FFmpegError:
            raise ClipError(TRUNCATED) from None
        if self.format in _STATING_DURATION_ONLY and len(self.container.streams) == 1:
            stated = ((self.container.duration or 0) - (self.container.start_time or 0)) / av.time_base
            if clock.position < stated - _SLACK_SECONDS:
                raise ClipError(TRUNCATED)

    def _gathered(self, played: Iterable[_Played], clock: Clock, end: float) -> Iterator[Block]:
        """Join frames of one kind into blocks, since an array for each frame costs more than decoding it."""
        queue, due = av.AudioFifo(), min(clock.position + _BLOCK_SECONDS, end)
        rate, channels = self.rate, self.channels
        for _, silence, frames in played:
            if silence:
                yield from _emptied(queue)
                for left in range(round(silence * rate), 0, -_BLOCK_SECONDS * rate):
                    yield Block(np.zeros((min(left, _BLOCK_SECONDS * rate), channels), np.float32), rate)
            for frame in frames:
                frame.pts = None  # the queue would insist on timestamps that start at zero
                try:
                    if frame.layout.nb_channels != channels:  # which older versions of PyAV do not notice
                        raise ValueError
                    queue.write(frame)
                except ValueError:
                    yield from _emptied(queue)
                    queue, rate, channels = av.AudioFifo(), checked_rate(frame.rate), frame.layout.nb_channels
                    queue.write(frame)
            if clock.position >= due:
                yield from _emptied(queue)
                due = min(clock.position + _BLOCK_SECONDS, end)
        yield from _emptied(queue)


def open_container(source: Any, options: dict[str, str]) -> InputContainer:
    """No protocol is allowed, so a playlist posing as audio opens no other file or address."""
    return av.open(source, "r", container_options=options | {"protocol_whitelist": "none"}, **_LENIENT_TAGS)


def _choose_track(container: InputContainer, track: int | None) -> av.AudioStream:
    """The track of that number or, as in a player, the first that is marked as the default."""
    streams = container.streams.audio
    if not streams:
        raise ClipError("the file has no audio track")
    default = min(streams, key=lambda stream: (not _is_decodable(stream), not _is_default(stream)))
    if track is not None and track >= len(streams):
        labels = ([stream.language, "default" if stream is default else None] for stream in streams)
        raise missing_track(track, [", ".join(filter(None, words)) for words in labels])
    chosen = default if track is None else streams[track]
    if not _is_decodable(chosen):
        raise ClipError("the audio track is damaged, or in a format that FFmpeg cannot decode")
    return chosen


def _is_decodable(stream: av.AudioStream) -> bool:
    codec = stream.codec_context
    return bool(codec and codec.rate and codec.channels)


def _is_default(stream: av.AudioStream) -> bool:
    return av.stream.Disposition.default in stream.disposition


def _seconds(frames: Sequence[av.AudioFrame]) -> float:
    seconds = 0.0
    for frame in frames:
        seconds += frame.samples / frame.rate
    return seconds


def _emptied(queue: av.AudioFifo) -> Iterator[Block]:
    if (frame := queue.read()) is not None:
        yield from frame_blocks(frame)


def frame_blocks(frame: av.AudioFrame) -> Iterator[Block]:
    if frame.format.name == "fltp" and frame.layout.nb_channels <= 2:  # what most decoders give
        yield Block(frame.to_ndarray().T, checked_rate(frame.rate))
        return
    for packed in av.AudioResampler(format="flt").resample(frame):
        yield Block(packed.to_ndarray().reshape(packed.samples, -1), checked_rate(frame.rate))
