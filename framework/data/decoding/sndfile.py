"""Decoding by libsndfile, for files that hold one run of samples and say how many."""

import math
from collections.abc import Iterator

import soundfile

from framework.data.decoding.decoder import BLOCK_SECONDS, TRUNCATED, Block, checked_rate, frames_between
from framework.data.decoding.files import EncodedFile
from framework.utils.errors import ClipError

_UNKNOWN_FRAMES = 1 << 62  # as in a FLAC stream that was written to a pipe


class SndfileDecoder:
    def __init__(self, sound: soundfile.SoundFile) -> None:
        self.sound = sound
        self.rate = checked_rate(sound.samplerate)
        self.holds_floats = sound.subtype in ("FLOAT", "DOUBLE")
        self._position = 0

    def close(self) -> None:
        self.sound.close()

    def duration(self, most: float = math.inf) -> float:
        return self.sound.frames / self.rate

    def blocks(self, start: float, end: float = math.inf) -> Iterator[Block]:
        wanted = frames_between(start, end, self.rate, self.sound.frames)
        try:
            if wanted and wanted.start != self._position:
                self._position = self.sound.seek(wanted.start)
            while wanted and self._position < wanted.stop:
                count = min(wanted.stop - self._position, BLOCK_SECONDS * self.rate)
                samples = self.sound.read(count, "float32", always_2d=True)
                if not len(samples):
                    raise ClipError(TRUNCATED)
                self._position += len(samples)
                yield Block(samples, self.rate)
        except soundfile.LibsndfileError:
            raise ClipError(TRUNCATED) from None


def open_plain(file: EncodedFile) -> SndfileDecoder | None:
    """None unless libsndfile knows the file's length, and can go to any of its samples."""
    file.stream.seek(0)
    try:
        sound = soundfile.SoundFile(file.stream)
    except (soundfile.LibsndfileError, TypeError):  # the latter for a name that ends in .raw
        return None
    if sound.seekable() and 0 < sound.frames < _UNKNOWN_FRAMES:
        return SndfileDecoder(sound)
    sound.close()
    return None
