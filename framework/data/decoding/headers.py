"""Whether a file has the size that its header states. Decoders play what is there, and do not say.

Bytes are compared and not seconds, since a stated duration may be an estimate, or another track's.
"""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from framework.data.decoding.files import EncodedFile

_UNKNOWN_SIZE = 0x7EFF0000  # a file written to a pipe states a size near 2 or 4 GB
_MOST_CHUNKS = 1000  # before the samples
_PAD_BYTES = 2
_TAG_BYTES = 1024  # encoders differ on whether an MP3's stated size counts a small tag
_MP3_IN_WAV = (b"\x50\x00", b"\x55\x00")
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")


class Header(NamedTuple):
    is_truncated: bool = False
    is_outgrown: bool = False  # there is more audio than it states
    is_ogg: bool = False
    may_be_plain: bool = False  # worth offering to libsndfile


def read_header(file: EncodedFile) -> Header:
    head = file.read_at(0, 64).ljust(64, b"\0")
    if head.startswith(b"OggS"):
        return Header(is_ogg=True)
    if head.startswith(b"RIFF") and head[8:12] == b"WAVE":
        return _wav(file, riff_end=8 + int.from_bytes(head[4:8], "little"))
    if head.startswith(b"ID3") or head[0] == 0xFF:
        return _mp3(file)
    return Header(is_truncated=_stated_size(file, head) > file.size + _PAD_BYTES, may_be_plain=True)


def _wav(file: EncodedFile, riff_end: int) -> Header:
    is_mp3 = False
    for name, start, size in chunks(file, 12, "<4sI", alignment=2):
        if name == b"fmt ":
            is_mp3 = file.read_at(start, 2) in _MP3_IN_WAV
        elif name == b"data":
            end = start + size + size % 2
            if end > file.size + _PAD_BYTES:
                return Header(is_truncated=size < _UNKNOWN_SIZE, may_be_plain=not is_mp3)
            # A recorder that is stopped by force leaves the sizes as they were when it last wrote them.
            is_outgrown = (size == 0 or riff_end < file.size) and not _is_metadata(file, end)
            return Header(is_outgrown=is_outgrown, may_be_plain=not (is_mp3 or is_outgrown))
    return Header(may_be_plain=True)


def _is_metadata(file: EncodedFile, offset: int) -> bool:
    """Whether what follows a WAV's samples is a chunk, a tag or next to nothing."""
    following = file.read_at(offset, 8)
    if len(following) < 8 or following.startswith((b"ID3", b"TAG", b"APETAGEX")):
        return True
    return bool(re.match(rb"[ -~]{4}", following)) and offset + int.from_bytes(following[4:], "little") <= file.size


def id3_size(head: bytes) -> int:
    """Of the tag that a file may begin with."""
    if not head.startswith(b"ID3"):
        return 0
    return 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:10])))


def _mp3(file: EncodedFile) -> Header:
    """Only an MP3 whose first frame is a Xing header states its size."""
    start = id3_size(file.read_at(0, 10))
    xing = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f].{4}(.{4})", file.read_at(start, 56), re.DOTALL)
    surplus = file.size - start - (int.from_bytes(xing[1], "big") if xing else file.size - start)
    return Header(is_truncated=surplus < -_TAG_BYTES or start > file.size, is_outgrown=surplus > _TAG_BYTES)


def _stated_size(file: EncodedFile, head: bytes) -> int:
    """The least size that the header allows, or 0 if it does not say."""
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
        return _mp4_size(file)
    match head[:4]:
        case b"\x1a\x45\xdf\xa3":
            return _matroska_size(file.read_at(0, 256))
        case b"\x30\x26\xb2\x75":
            properties = file.read_at(0, 1 << 16).partition(_ASF_FILE_PROPERTIES)[2]
            is_broadcast = int.from_bytes(properties[72:73], "little") & 1
            return 0 if is_broadcast else int.from_bytes(properties[24:32], "little")
        case b"RIFF":  # AVI
            return _if_known(int.from_bytes(head[4:8], "little"))
        case b"FORM":  # AIFF
            parts = chunks(file, 12, ">4sI", alignment=2)
            ends = (start + size for name, start, size in parts if name == b"SSND")
            return _if_known(next(ends, int.from_bytes(head[4:8], "big")))
        case b"caff":
            return next((start + size for name, start, size in chunks(file, 8, ">4sq") if name == b"data"), 0)
        case b".snd":
            return _if_known(sum(struct.unpack_from(">II", head, 4)))
        case b"RF64":
            return struct.unpack_from("<q", head, 20)[0]
        case b"riff":  # Wave64
            return _if_known(struct.unpack_from("<q", head, 16)[0])
    return 0


def _if_known(size: int) -> int:
    return size if size < _UNKNOWN_SIZE else 0


def chunks(file: EncodedFile, offset: int, layout: str, alignment: int = 1) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's name, where its content starts, and its stated size."""
    header_size = struct.calcsize(layout)
    for _ in range(_MOST_CHUNKS):
        if not 0 <= offset <= file.size - header_size:
            return
        name, size = struct.unpack(layout, file.read_at(offset, header_size))
        yield name, offset + header_size, size
        offset += header_size + size + -size % alignment


def _mp4_size(file: EncodedFile) -> int:
    """Where the last box of samples ends. Phones append other things, which are not boxes."""
    offset = stated = 0
    while offset + 8 <= file.size:
        size, name, large_size = struct.unpack(">I4sQ", file.read_at(offset, 16).ljust(16, b"\0"))
        size = large_size if size == 1 else size
        if size < 8:  # 0 means up to the end of the file
            break
        offset += size
        if name in (b"mdat", b"moov", b"moof"):
            stated = offset
    return stated


def _matroska_size(head: bytes) -> int:
    """The segment's size has as many bytes as its first has leading zeros, plus one. All ones mean unknown."""
    before, _, after = head.partition(_MATROSKA_SEGMENT)
    width = 9 - int.from_bytes(after[:1], "big").bit_length()
    all_ones = (1 << 7 * width) - 1
    size = int.from_bytes(after[:width], "big") & all_ones
    return 0 if size == all_ones else len(before) + len(_MATROSKA_SEGMENT) + width + size
