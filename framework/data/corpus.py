"""The usable clips of a run's data directories, kept on disk and read by number."""

import hashlib
import json
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from framework.data.utterance import AudioRef, Member, Utterance
from framework.utils.files import atomic_path, write_file

# Batches are planned within a pool of rows, so that no array is as long as the corpus.
POOL_ROWS = 100_000
# Where a row's clip is in the clips file, and the seconds that the row puts into a batch.
RECORD = np.dtype([("offset", "<i8"), ("seconds", "<f8")])


@dataclass
class Corpus:
    """A clip is one row, or if it is longer than ``crop_seconds`` as many as it has room for."""

    clips_path: Path  # a line for each clip: its seconds, and the result of pack()
    rows: int
    clips: int
    seconds: float
    longest: float
    crop_seconds: float | None
    dropped: dict[str, str]  # the reason, by id
    fingerprint: str = ""

    def __len__(self) -> int:
        return self.rows

    @property
    def records_path(self) -> Path:
        return self.clips_path.with_suffix(".index")

    @property
    def utterances(self) -> Iterator[Utterance]:
        return (clip for clip, _ in self.timed_utterances)

    @property
    def timed_utterances(self) -> Iterator[tuple[Utterance, float]]:
        """Each clip, with its seconds."""
        with self.clips_path.open("rb") as file:
            yield from map(_read_line, file)

    def write(self, clips: Iterable[tuple[Utterance, float, float]]) -> None:
        """Fill an empty corpus. Each clip comes with its seconds, and those that it will have when preprocessed."""
        with (
            atomic_path(self.clips_path) as clips_path,
            atomic_path(self.records_path) as records_path,
            clips_path.open("wb") as lines,
            records_path.open("wb") as records,
        ):
            offset = 0
            for clip, seconds, planned in clips:
                cropped = min(planned, self.crop_seconds or planned)
                rows = round(planned / cropped)
                records.write(struct.pack("<qd", offset, cropped) * rows)
                offset += lines.write(f"{seconds!r} {pack(clip)}\n".encode())
                self.rows += rows
                self.clips += 1
                self.seconds += seconds
                self.longest = max(self.longest, cropped)

    def remember(self, stamp: str) -> None:
        """Note what this corpus was made from, for ``recall``."""
        summary = {key: value for key, value in asdict(self).items() if key != "clips_path"}
        write_file(self.clips_path.with_suffix(".json"), json.dumps(summary | {"stamp": stamp}))

    @classmethod
    def recall(cls, clips_path: Path, stamp: str) -> "Corpus | None":
        """The corpus that was made from the same things. Any other is forgotten."""
        summary_path = clips_path.with_suffix(".json")
        with suppress(FileNotFoundError, ValueError):
            summary = json.loads(summary_path.read_bytes())
            if summary.pop("stamp") == stamp and clips_path.exists():
                return cls(clips_path, **summary)
        summary_path.unlink(missing_ok=True)
        return None

    def pools(self) -> list[range]:
        count = -(-self.rows // POOL_ROWS)
        return [range(self.rows * pool // count, self.rows * (pool + 1) // count) for pool in range(count)]

    def durations(self, pool: range) -> np.ndarray:
        return np.fromfile(self.records_path, RECORD, len(pool), offset=pool.start * RECORD.itemsize)["seconds"].copy()

    def read(self, rows: Iterable[int]) -> Iterator[tuple[Utterance, float]]:
        """Each row's clip, with the seconds of all of it."""
        with self.records_path.open("rb") as records, self.clips_path.open("rb") as clips:
            for row in rows:
                records.seek(row * RECORD.itemsize)
                clips.seek(np.frombuffer(records.read(RECORD.itemsize), RECORD)["offset"][0])
                yield _read_line(clips.readline())

    def take_fingerprint(self) -> str:
        """Changes with the clips, their lengths or their labels, but not when the corpus is moved."""
        digest = hashlib.sha256()
        for pool in self.pools():
            digest.update(self.durations(pool).tobytes())
        for clip in self.utterances:
            digest.update(repr((clip.id, clip.audio.start, clip.text, clip.extra)).encode())
        return digest.hexdigest()[:16]


def _read_line(line: bytes) -> tuple[Utterance, float]:
    seconds, _, packed = line.decode().partition(" ")
    return unpack(packed), float(seconds)


def pack(clip: Utterance) -> str:
    audio = clip.audio
    where = audio.location, audio.start, audio.end, audio.is_command, audio.member, audio.track
    return json.dumps([clip.id, where, clip.text, clip.speaker, clip.extra, clip.origin])


def unpack(packed: str) -> Utterance:
    uid, (location, start, end, is_command, member, *track), *labels = json.loads(packed)
    return Utterance(uid, AudioRef(location, start, end, is_command, member and Member(*member), *track), *labels)
