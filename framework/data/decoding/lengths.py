"""A recording's length from its header alone, for the usual corpus formats. Opening a decoder costs ten times as much.

Each figure is exactly what decoding gives. A file that is unusual in any way gets None, and is left to its decoder.
"""

import re
import struct

from framework.data.decoding.decoder import MAX_RATE, MIN_RATE
from framework.data.decoding.files import EncodedFile
from framework.data.decoding.headers import chunks, id3_size
from framework.data.decoding.ogg import ogg_links

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_SAMPLE_BITS = {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}
_MOST_CHANNELS = 64
_OPUS_CLOCK = 48000
_OPUS_RATES = (8000, 12000, 16000, 24000, 48000)
_MP3_RATES = (44100, 48000, 32000)
_MP3_RATE_DIVISORS = {3: 1, 2: 2, 0: 4}  # by the bits for MPEG 1, 2 and 2.5
_MP3_DECODER_DELAY = 529
_ID3V1_BYTES = 128
# Frames, bytes, a table for seeking and a quality; then the encoder's name, and the samples that it added.
_XING = re.compile(rb"(?:Xing|Info)\0\0\0\x0f(.{4})(.{4}).{104}(?:LAME|Lavf|Lavc).{17}(.{3})", re.DOTALL)

Length = tuple[int, int] | None  # samples, and their rate


def stated_duration(file: EncodedFile) -> float | None:
    head = file.read_at(0, 64).ljust(64, b"\0")
    read = {b"RIFF": _wav, b"fLaC": _flac, b"OggS": _opus}.get(head[:4], _mp3)
    samples, rate = read(file, head) or (0, 0)
    return samples / rate if samples > 0 and MIN_RATE <= rate <= MAX_RATE else None


def _wav(file: EncodedFile, head: bytes) -> Length:
    if head[8:16] != b"WAVEfmt ":
        return None
    kind, channels, rate, _, frame_bytes, bits = struct.unpack_from("<HHIIHH", head, 20)
    kind = int.from_bytes(head[44:46], "little") if kind == _EXTENSIBLE else kind
    if (
        bits not in _SAMPLE_BITS.get(kind, ())
        or not 0 < channels <= _MOST_CHANNELS
        or frame_bytes != channels * bits // 8
    ):
        return None
    for name, start, size in chunks(file, 12, "<4sI", alignment=2):
        if name == b"data":
            return (size // frame_bytes, rate) if file.size - start - size in (0, size % 2) else None
    return None


def _flac(file: EncodedFile, head: bytes) -> Length:
    """STREAMINFO packs the rate into 20 bits, the channels and sample size into 8, and the samples into 36."""
    offset = 4
    while not (block := file.read_at(offset, 4).ljust(4, b"\xff"))[0] & 0x80:  # which marks the last of the metadata
        offset += 4 + int.from_bytes(block[1:], "big")
    first_frame = file.read_at(offset + 4 + int.from_bytes(block[1:], "big"), 2)
    if head[4] & 0x7F or first_frame not in (b"\xff\xf8", b"\xff\xf9"):
        return None
    packed = int.from_bytes(head[18:26], "big")
    return packed & (1 << 36) - 1, packed >> 44


def _opus(file: EncodedFile, head: bytes) -> Length:
    links = ogg_links(file)
    if len(links) != 1 or links[0].opus_samples is None or links[0].size != file.size or head[28:36] != b"OpusHead":
        return None
    skipped, rate = struct.unpack_from("<HI", head, 38)
    return ((links[0].opus_samples - skipped) // (_OPUS_CLOCK // rate), rate) if rate in _OPUS_RATES else None


def _mp3(file: EncodedFile, head: bytes) -> Length:
    start = id3_size(head)
    frame = file.read_at(start, 192)
    if not (frame.startswith(b"\xff") and (xing := _XING.search(frame))):
        return None
    version, is_layer_3, rate_bits = frame[1] >> 3 & 3, frame[1] & 0xE7 == 0xE3, frame[2] >> 2 & 3
    frames, size, added = (int.from_bytes(field, "big") for field in xing.groups())
    if not is_layer_3 or version == 1 or rate_bits == 3 or file.size - start - size not in (0, _ID3V1_BYTES):
        return None
    before, after = divmod(added, 1 << 12)
    samples = frames * (1152 if version == 3 else 576) - before - max(after, _MP3_DECODER_DELAY)
    return samples, _MP3_RATES[rate_bits] // _MP3_RATE_DIVISORS[version]
