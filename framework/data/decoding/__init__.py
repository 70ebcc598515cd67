"""From a file to its samples, as a player would play them.

FFmpeg reads everything but plain WAV, FLAC, Ogg Opus and the like. libsndfile reads a short WAV twenty times as fast,
and decodes Opus at the rate that it was made from, as the tutor page does.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from framework.data.decoding.arrays import SampleArray
from framework.data.decoding.decoder import TRUNCATED, Block, Decoder, missing_track
from framework.data.decoding.files import EncodedFile, open_encoded
from framework.data.decoding.headers import read_header
from framework.data.decoding.lengths import stated_duration
from framework.data.decoding.ogg import Link, ogg_links
from framework.data.decoding.scale import Rescaled
from framework.data.decoding.sndfile import open_plain
from framework.data.utterance import AudioRef
from framework.utils.errors import ClipError


@contextmanager
def open_decoder(audio: AudioRef | SampleArray) -> Iterator[Decoder]:
    """Open the whole of the recording that ``audio`` lies in."""
    if isinstance(audio, SampleArray):
        yield Rescaled(audio) if audio.holds_floats else audio
        return
    with open_encoded(audio) as file, _open_any(file, audio.track) as decoder:
        yield decoder


def recording_duration(audio: AudioRef, most: float = math.inf) -> float:
    """The seconds of the whole recording that ``audio`` lies in. Past ``most``, the count may stop."""
    with open_encoded(audio) as file:
        if not audio.track and (seconds := stated_duration(file)):
            return seconds
        with _open_any(file, audio.track) as decoder:
            return decoder.duration(most)


@contextmanager
def _open_any(file: EncodedFile, track: int | None) -> Iterator[Decoder]:
    if not file.size:
        raise ClipError("the file is empty")
    header = read_header(file)
    if header.is_truncated:
        raise ClipError(TRUNCATED)
    links = ogg_links(file) if header.is_ogg else []
    if len(links) > 1:
        yield _Chain(file, links, track)
    elif links:
        with _open_link(file, links[0], track) as decoder:
            yield decoder
    else:
        with _open(file, track, header.may_be_plain, header.is_outgrown) as decoder:
            yield Rescaled(decoder, file, track) if decoder.holds_floats else decoder


def _open(
    file: EncodedFile, track: int | None, may_be_plain: bool, is_outgrown: bool = False
) -> AbstractContextManager[Decoder]:
    if may_be_plain and (plain := open_plain(file)):
        if track:
            raise missing_track(track, ["default"])
        return closing(plain)
    from framework.data.decoding.ffmpeg import FfmpegDecoder  # slow to import, and most corpora do not need it

    return closing(FfmpegDecoder(file, track, is_outgrown))


def _open_link(file: EncodedFile, link: Link, track: int | None) -> AbstractContextManager[Decoder]:
    # In Vorbis, libsndfile seeks to the wrong sample on the last page.
    return _open(file.part(link.offset, link.size), track, may_be_plain=link.is_plain_opus)


class _Chain:
    """Ogg streams, one after another. Each has its own codec, rate and channels, and its times start again."""

    holds_floats = False

    def __init__(self, file: EncodedFile, links: list[Link], track: int | None) -> None:
        self.file, self.links, self.track = file, links, track
        with _open_link(file, links[0], track) as first:
            self.rate = first.rate

    def duration(self, most: float = math.inf) -> float:
        return sum(self._durations())

    def blocks(self, start: float, end: float = math.inf) -> Iterator[Block]:
        elapsed = 0.0
        for link, seconds in zip(self.links, self._durations(), strict=True):
            if start < elapsed + seconds and elapsed < end:
                with _open_link(self.file, link, self.track) as decoder:
                    yield from decoder.blocks(max(start - elapsed, 0), end - elapsed)
            elapsed += seconds

    def _durations(self) -> list[float]:
        def measure(link: Link) -> float:
            with _open_link(self.file, link, self.track) as decoder:
                return decoder.duration()

        return self.file.remember(("durations", self.track), lambda: list(map(measure, self.links)))
