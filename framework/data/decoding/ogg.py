"""The links of an Ogg file: streams that follow one another, as in a radio recording or files joined by ``cat``."""

import itertools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from framework.data.decoding.decoder import TRUNCATED
from framework.data.decoding.files import EncodedFile
from framework.utils.errors import ClipError

_CAPTURE = b"OggS"
_PAGE_HEADER = struct.Struct("<4sxBq12xB")  # capture pattern, flags, granule position, number of segments
_BEGINS_STREAM, _ENDS_STREAM = 2, 4
_FULL_SEGMENT = 255  # says that its packet goes on
_SEARCH_BYTES = 1 << 16
_LARGE_FILE = 1 << 20
_OPUS_GAP, _OPUS_PACKET = 2400, 960  # 50 ms, and the usual 20 ms


class Link(NamedTuple):
    offset: int
    size: int
    is_plain_opus: bool  # one stream, with no jump in its times
    opus_samples: int | None  # at 48 kHz, of a plain stream whose times start at zero


class _Page(NamedTuple):
    offset: int
    end: int
    flags: int
    granule: int  # for audio, the number of samples up to the page's end
    packets: int


def ogg_links(file: EncodedFile) -> list[Link]:
    return file.remember("links", lambda: _find_links(file)) if file.size > _LARGE_FILE else _find_links(file)


def _find_links(file: EncodedFile) -> list[Link]:
    groups: list[list[_Page]] = []
    for page in _pages(file):
        if not groups or (page.flags & _BEGINS_STREAM and not groups[-1][-1].flags & _BEGINS_STREAM):
            groups.append([])
        groups[-1].append(page)
    links = []
    for pages in groups:
        if sound := [page for page in pages if page.granule > 0 and page.packets]:
            is_multiplexed = any(page.flags & _BEGINS_STREAM for page in pages[1:2])
            is_opus = b"OpusHead" in file.read_at(pages[0].offset, 36)
            is_plain_opus = is_opus and not is_multiplexed and not _has_gap(sound)
            samples = sound[-1].granule if is_plain_opus and _starts_at_zero(sound) else None
            links.append(Link(pages[0].offset, pages[-1].end - pages[0].offset, is_plain_opus, samples))
    return links


def _starts_at_zero(pages: list[_Page]) -> bool:
    """A stream that was cut from a longer one has more time up to its first page's end than that page's packets."""
    return pages[0].granule <= pages[0].packets * _OPUS_PACKET and bool(pages[-1].flags & _ENDS_STREAM)


def _has_gap(pages: list[_Page]) -> bool:
    """Whether a page of Opus spans more time than its packets fill, as where a call's recorder leaves silence out."""
    spans = [(page.granule - before.granule, page.packets) for before, page in itertools.pairwise(pages)]
    # The first page may start late, and the last may end early.
    full_pages = [(pages[0].granule, pages[0].packets), *spans[:-1]]
    packet_samples = min(samples / packets for samples, packets in full_pages)
    return any(samples > packets * packet_samples + _OPUS_GAP for samples, packets in spans)


def _pages(file: EncodedFile) -> Iterator[_Page]:
    """Some recorders never mark a stream's end, so only a file that stops in the middle of a page is truncated."""
    offset, flags = 0, 0
    while offset < file.size:
        header = file.read_at(offset, _PAGE_HEADER.size + 255)
        if not header.startswith(_CAPTURE) or len(header) < _PAGE_HEADER.size:
            offset = _next_page(file, offset + 1)
            if offset == file.size and not flags & _ENDS_STREAM:
                raise ClipError(TRUNCATED)
            continue
        _, flags, granule, count = _PAGE_HEADER.unpack_from(header)
        segments = header[_PAGE_HEADER.size : _PAGE_HEADER.size + count]
        end = offset + _PAGE_HEADER.size + count + sum(segments)
        if end > file.size:
            raise ClipError(TRUNCATED)
        yield _Page(offset, end, flags, granule, count - segments.count(_FULL_SEGMENT))
        offset = end


def _next_page(file: EncodedFile, offset: int) -> int:
    """Where the next page begins after a tag or other junk, or the file's size."""
    for start in range(offset, file.size, _SEARCH_BYTES):
        if (found := file.read_at(start, _SEARCH_BYTES + len(_CAPTURE)).find(_CAPTURE)) >= 0:
            return start + found
    return file.size
