"""A recording's bytes, wherever they are: a file, a member of a shard, a command's output or memory."""

import functools
import io
import os
import stat
import subprocess
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar

from framework.data.utterance import AudioRef
from framework.utils.errors import ClipError, ShardError

_BYTES_IN_ONE_READ = 1 << 21
_FILES_REMEMBERED = 1 << 16

T = TypeVar("T")


@dataclass
class EncodedFile:
    """A seekable file of audio that has yet to be decoded."""

    stream: BinaryIO
    size: int
    identity: Hashable | None = None  # changes when the content does; None for bytes that are in no file

    def read_at(self, offset: int, count: int) -> bytes:
        self.stream.seek(offset)
        return self.stream.read(count)

    def part(self, offset: int, size: int) -> "EncodedFile":
        """Some of the bytes, as a file of their own."""
        if (offset, size) == (0, self.size):
            return self
        identity = self.identity and (self.identity, offset)
        if size <= _BYTES_IN_ONE_READ:
            return EncodedFile(io.BytesIO(self.read_at(offset, size)), size, identity)
        # A long recording, of which a crop or a segment needs little.
        return EncodedFile(io.BufferedReader(_Stretch(self, offset, size), _BYTES_IN_ONE_READ // 8), size, identity)

    def remember(self, name: Hashable, find: Callable[[], T]) -> T:
        """Keep what takes a pass over the whole file to find, so that its many segments share one pass."""
        findings = {} if self.identity is None else _findings(self.identity)
        if name not in findings:
            findings[name] = find()
        return findings[name]


@functools.lru_cache(_FILES_REMEMBERED)
def _findings(identity: Hashable) -> dict[Hashable, Any]:
    return {}


class _Stretch(io.RawIOBase):
    def __init__(self, file: EncodedFile, offset: int, size: int) -> None:
        self.file, self.offset, self.size, self.position = file, offset, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = max(offset + (0, self.position, self.size)[whence], 0)
        return self.position

    def readinto(self, buffer: Any) -> int:
        content = self.file.read_at(self.offset + self.position, min(len(buffer), max(self.size - self.position, 0)))
        buffer[: len(content)] = content
        self.position += len(content)
        return len(content)


@contextmanager
def open_encoded(audio: AudioRef) -> Iterator[EncodedFile]:
    if audio.content is not None or audio.is_command:
        yield _in_memory(_output_of(audio.location) if audio.content is None else audio.content)
        return
    try:
        stream = open(audio.location, "rb")  # noqa: SIM115 - only a failure to open is the clip's
    except OSError as error:
        raise (ShardError if audio.member else ClipError)(f"cannot read {audio.location}: {error.strerror}") from None
    with stream:
        status = os.fstat(stream.fileno())
        if stat.S_ISREG(status.st_mode):
            identity = audio.location, status.st_ino, status.st_size, status.st_mtime_ns
            file = EncodedFile(stream, status.st_size, identity)
        elif stream.seekable():  # a device, which may never end
            raise ClipError(f"{audio.location} is not a file")
        else:
            file = _in_memory(stream.read())
        if audio.member and file.size < audio.member.offset + audio.member.size:
            raise ShardError(f"the shard {audio.location} is truncated")
        yield file.part(audio.member.offset, audio.member.size) if audio.member else file


def _in_memory(content: bytes) -> EncodedFile:
    return EncodedFile(io.BytesIO(content), len(content))


def _output_of(command: str) -> bytes:
    result = subprocess.run(command, shell=True, capture_output=True, stdin=subprocess.DEVNULL)
    if result.returncode:
        raise ClipError(f"the command failed: {result.stderr.decode(errors='replace').strip()[-200:]}")
    return result.stdout
