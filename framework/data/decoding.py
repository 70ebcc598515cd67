"""Decoders that give a file's samples in blocks: libsndfile for its formats, FFmpeg for the rest."""

import io
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import numpy as np
import soundfile

from framework.data.utterance import AudioRef, Member
from framework.utils.errors import ClipError, ShardError

BLOCK_SECONDS = 10
_BYTES_IN_ONE_READ = 1 << 21
_TRUNCATED = "the file is truncated or damaged"


class Decoder(Protocol):
    rate: int

    def frame_count(self) -> int: ...

    def blocks(self, start: int, stop: int | None) -> Iterator[np.ndarray]:
        """Yield float32 (frames, channels) from frame ``start`` up to ``stop`` or the end."""


class _SndfileDecoder:
    def __init__(self, file: soundfile.SoundFile) -> None:
        self.file = file
        self.rate: int = file.samplerate
        # libsndfile quietly shortens such files, and says so only in its log.
        sizes = re.search(r"^\s*(?:data|SSND) : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        # A WAV written to a pipe declares a size near 2 or 4 GB, since the real one is not yet known.
        if sizes and int(sizes[2]) + 2 < int(sizes[1]) < 0x7FFF0000:
            raise ClipError(_TRUNCATED)
        if file.format == "OGG" and re.search("lacks an end-of-stream|Junk after the last page", file.extra_info):
            raise ClipError(_TRUNCATED)

    def frame_count(self) -> int:
        return self.file.frames

    def blocks(self, start: int, stop: int | None) -> Iterator[np.ndarray]:
        stop = self.file.frames if stop is None else min(stop, self.file.frames)
        try:
            if 0 < start < stop:
                self.file.seek(start)
            while start < stop:
                block = self.file.read(min(stop - start, BLOCK_SECONDS * self.rate), "float32", always_2d=True)
                if not len(block):
                    raise ClipError(_TRUNCATED)
                start += len(block)
                yield block
        except soundfile.LibsndfileError:
            raise ClipError(_TRUNCATED) from None


class _FfmpegDecoder:
    def __init__(self, file: BinaryIO) -> None:
        import av

        try:
            # No protocol is allowed, so a playlist posing as audio opens no other file or address.
            self.container = av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore")
        except (av.FFmpegError, OSError):
            raise ClipError("not an audio file, or a damaged one") from None
        if not self.container.streams.audio or not self.container.streams.audio[0].codec_context:
            raise ClipError("the file has no audio track")
        self.stream = self.container.streams.audio[0]
        self.rate: int = self.stream.rate
        self.skipped_bytes = 0
        self.declared_frames = self._declared_frames()

    def _declared_frames(self) -> int | None:
        """The length that the header states. Raw MP3 and AAC streams have only an estimate from their bit rate."""
        if self.container.format.name in ("aac", "wav"):
            return None
        if self.container.format.name == "mp3" and not self.stream.start_time:
            return None
        if self.stream.duration and self.stream.time_base:
            return int(self.stream.duration * self.stream.time_base * self.rate)
        if self.container.duration and len(self.container.streams) == 1:
            return self.container.duration * self.rate // 1_000_000
        return None

    def frame_count(self) -> int:
        return self.declared_frames or sum(map(len, self.blocks(0, None)))

    def blocks(self, start: int, stop: int | None) -> Iterator[np.ndarray]:
        import av

        to_float = av.AudioResampler(format="flt", rate=self.rate)
        origin, tick = self.stream.start_time or 0, self.stream.time_base
        position, has_jumped = 0, False
        try:
            if tick and start > 5 * self.rate:
                # A second early, since a decoder needs some packets to settle.
                self.container.seek(origin + int((start / self.rate - 1) / tick), stream=self.stream)
                has_jumped = True
            for packed in self._decoded_frames():
                if has_jumped and tick:
                    position, has_jumped = round(((packed.pts or 0) - origin) * tick * self.rate), False
                for frame in to_float.resample(packed):
                    block = frame.to_ndarray().reshape(frame.samples, -1)
                    if position + len(block) > start:
                        yield block[max(start - position, 0) : None if stop is None else max(stop - position, 0)]
                    position += len(block)
                    if stop is not None and position >= stop:
                        return
        except (av.FFmpegError, ValueError):
            raise ClipError(_TRUNCATED) from None
        # The length of a padded MP3 is estimated from its size, so what was skipped counts towards it.
        position += 8 * self.skipped_bytes * self.rate // (self.stream.bit_rate or 10**9)
        if self.declared_frames and position < self.declared_frames - self.rate // 4:
            raise ClipError(_TRUNCATED)

    def _decoded_frames(self) -> Iterator[Any]:
        """Skips the odd bad packet, as players do: padded and joined MP3 files have them."""
        import av

        bad_packets = 0
        for count, packet in enumerate(self.container.demux(self.stream)):
            try:
                yield from packet.decode()
            except av.InvalidDataError:
                bad_packets += 1
                self.skipped_bytes += packet.size
                if bad_packets > 2 + count // 1000:
                    raise


def _open_bytes(source: AudioRef | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if source.is_command:
        result = subprocess.run(source.location, shell=True, capture_output=True, stdin=subprocess.DEVNULL)
        if result.returncode:
            raise ClipError(f"the command failed: {result.stderr.decode(errors='replace').strip()[-200:]}")
        return io.BytesIO(result.stdout)
    try:
        return (
            Path(source.location).open("rb") if source.member is None else _read_member(source.location, source.member)
        )
    except OSError as error:
        raise (ShardError if source.member else ClipError)(f"cannot read {source.location}: {error.strerror}") from None


class _Stretch(io.RawIOBase):
    """A member of a shard, as a file of its own."""

    def __init__(self, shard: str, member: Member) -> None:
        self.shard, self.member, self.position = shard, member, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(offset + (0, self.position, self.member.size)[whence], 0)
        return self.position

    def readinto(self, buffer: Any) -> int:
        with open(self.shard, "rb", buffering=0) as file:
            file.seek(self.member.offset + self.position)
            count = file.readinto(memoryview(buffer)[: max(self.member.size - self.position, 0)])
        self.position += count
        return count


def _read_member(shard: str, member: Member) -> BinaryIO:
    with open(shard, "rb") as file:
        if file.seek(0, io.SEEK_END) < member.offset + member.size:
            raise ShardError(f"the shard {shard} is truncated")
        if member.size > _BYTES_IN_ONE_READ:  # a long recording, of which a crop or a segment needs little
            return io.BufferedReader(_Stretch(shard, member), _BYTES_IN_ONE_READ // 8)
        file.seek(member.offset)
        return io.BytesIO(file.read(member.size))


@contextmanager
def open_decoder(source: AudioRef | bytes) -> Iterator[Decoder]:
    with _open_bytes(source) as file:
        if not file.seekable():
            file = io.BytesIO(file.read())
        head = file.read(3)
        if not head:
            raise ClipError("the file is empty")
        file.seek(0)
        # libsndfile only estimates the length of an MP3 that has no index, and stops reading there.
        is_mp3 = head == b"ID3" or head[0] == 0xFF
        try:
            sound = None if is_mp3 else soundfile.SoundFile(file)
        except (soundfile.LibsndfileError, TypeError):
            sound = None
        # A FLAC stream written to a pipe has no length, which libsndfile cannot work with.
        if sound is not None and sound.frames < 1 << 62:
            with sound:
                yield _SndfileDecoder(sound)
        else:
            file.seek(0)
            decoder = _FfmpegDecoder(file)
            with decoder.container:
                yield decoder
