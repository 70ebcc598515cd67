"""Clip lengths, read from the headers once and cached."""

import itertools
import os
import sqlite3
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from framework.data.audio import audio_duration, segment_duration
from framework.data.utterance import AudioRef, Utterance
from framework.utils.errors import ClipError

_THREADS = 4
_CHUNK = 2000  # bounds the number of pending jobs


def measure_durations(clips: Iterable[Utterance], cache_path: Path) -> Iterator[tuple[Utterance, float | ClipError]]:
    """Each clip with its seconds, or what is wrong with it. A file is read again when its size or time has changed."""
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    remaining = iter(clips)
    with closing(sqlite3.connect(cache_path)) as cache, ThreadPoolExecutor(_THREADS) as pool:
        cache.execute("CREATE TABLE IF NOT EXISTS durations (file BLOB PRIMARY KEY, seconds REAL) WITHOUT ROWID")
        cache.execute("PRAGMA synchronous = NORMAL")
        while chunk := list(itertools.islice(remaining, _CHUNK)):
            files = {clip.audio.location: clip.audio for clip in chunk if clip.audio.member is None}
            keys = {location: _key(location) for location in files}
            known: dict[str, float | ClipError] = {}
            for location, key in keys.items():
                if row := cache.execute("SELECT seconds FROM durations WHERE file = ?", (key,)).fetchone():
                    known[location] = row[0]
            new = [location for location in files if location not in known]
            known.update(zip(new, pool.map(_measure, map(files.get, new)), strict=True))
            with cache:
                fresh = [(keys[file], known[file]) for file in new if isinstance(known[file], float)]
                cache.executemany("INSERT OR REPLACE INTO durations VALUES (?, ?)", fresh)
            for clip in chunk:
                audio = clip.audio
                yield clip, _clip_duration(audio, audio.member.seconds if audio.member else known[audio.location])


def _key(location: str) -> bytes:
    with suppress(OSError):
        status = os.stat(location)
        location = f"{location} {status.st_size} {status.st_mtime_ns}"
    return os.fsencode(location)


def _measure(audio: AudioRef) -> float | ClipError:
    try:
        return audio_duration(AudioRef(audio.location, is_command=audio.is_command))
    except ClipError as error:
        return error.with_traceback(None)


def _clip_duration(audio: AudioRef, recording: float | ClipError) -> float | ClipError:
    try:
        return recording if isinstance(recording, ClipError) else segment_duration(audio, recording)
    except ClipError as error:
        return error
