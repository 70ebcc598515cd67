"""Clip lengths, measured once and cached."""

import itertools
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from framework.data.audio import audio_duration, segment_duration
from framework.data.utterance import AudioRef, Utterance
from framework.utils.console import progress
from framework.utils.errors import ClipError

_THREADS = 4
_CHUNK = 999  # as many values as any SQLite takes in a query
_SAVE_SECONDS = 10  # a commit waits for the disk
_TRIED_ALONE, _SLOW_SECONDS = 4, 0.001

Seconds = Mapping[AudioRef, float]


def clip_seconds(clips: Sequence[Utterance]) -> Seconds:
    """The length of each clip that can be read."""
    measured = progress(measure_durations(clips), "Measuring audio", total=len(clips))
    return {clip.audio: seconds for clip, seconds in measured if not isinstance(seconds, ClipError)}


def measure_durations(
    clips: Iterable[Utterance], cache_path: Path | None = None
) -> Iterator[tuple[Utterance, float | ClipError]]:
    """Each clip with its seconds, or what is wrong with it. A file is read again when its size or time has changed."""
    if cache_path:
        cache_path.parent.mkdir(parents=True, exist_ok=True)
    remaining, saved = iter(clips), time.monotonic()
    with closing(sqlite3.connect(cache_path or "")) as cache, ThreadPoolExecutor(_THREADS) as pool:
        cache.execute("CREATE TABLE IF NOT EXISTS durations (file BLOB PRIMARY KEY, seconds REAL) WITHOUT ROWID")
        cache.execute("PRAGMA synchronous = NORMAL")
        while chunk := list(itertools.islice(remaining, _CHUNK)):
            keys = [None if clip.audio.member else _key(clip.audio) for clip in chunk]
            query = f"SELECT file, seconds FROM durations WHERE file IN ({','.join('?' * len(keys))})"
            known = dict(cache.execute(query, keys))
            new = {key: clip.audio for key, clip in zip(keys, chunk, strict=True) if key and key not in known}
            known.update(zip(new, _measure_all(list(new.values()), pool), strict=True))
            fresh = [(key, known[key]) for key in new if isinstance(known[key], float)]
            cache.executemany("INSERT OR REPLACE INTO durations VALUES (?, ?)", fresh)
            if time.monotonic() - saved > _SAVE_SECONDS:
                cache.commit()
                saved = time.monotonic()
            for clip, key in zip(chunk, keys, strict=True):
                yield clip, _clip_duration(clip.audio, clip.audio.member.seconds if clip.audio.member else known[key])
        cache.commit()


def _measure_all(files: Sequence[AudioRef], pool: ThreadPoolExecutor) -> list[float | ClipError]:
    """Threads hide a slow disk or decoder. Where a file takes microseconds, they only contend for the interpreter."""
    began = time.perf_counter()
    first = list(map(_measure, files[:_TRIED_ALONE]))
    is_slow = time.perf_counter() - began > _TRIED_ALONE * _SLOW_SECONDS
    return first + list((pool.map if is_slow else map)(_measure, files[_TRIED_ALONE:]))


def whole_recording(audio: AudioRef) -> AudioRef:
    return replace(audio, start=0.0, end=None) if audio.is_segment else audio


def _key(recording: AudioRef) -> bytes:
    try:
        status = os.stat(recording.location)
        key = f"{recording.location} {status.st_size} {status.st_mtime_ns}"
    except OSError:
        key = recording.location
    if recording.track is not None:
        key += f" track {recording.track}"
    return os.fsencode(key)


def _measure(recording: AudioRef) -> float | ClipError:
    try:
        return audio_duration(whole_recording(recording))
    except ClipError as error:
        return error.with_traceback(None)


def _clip_duration(audio: AudioRef, recording: float | ClipError) -> float | ClipError:
    try:
        return recording if isinstance(recording, ClipError) else segment_duration(audio, recording)
    except ClipError as error:
        return error
