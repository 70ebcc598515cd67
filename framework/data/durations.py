"""Clip lengths, measured once and cached."""

import itertools
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from framework.data.audio import audio_duration, segment_duration
from framework.data.utterance import AudioRef, Utterance
from framework.utils.console import progress
from framework.utils.errors import ClipError

_THREADS = 4
_CHUNK = 2000  # bounds the number of pending jobs

Seconds = Mapping[AudioRef, float]


def clip_seconds(clips: Sequence[Utterance]) -> Seconds:
    """The length of each clip that can be read."""
    with tempfile.TemporaryDirectory() as scratch:
        measured = progress(measure_durations(clips, Path(scratch, "durations")), "Measuring audio", total=len(clips))
        return {clip.audio: seconds for clip, seconds in measured if not isinstance(seconds, ClipError)}


def measure_durations(clips: Iterable[Utterance], cache_path: Path) -> Iterator[tuple[Utterance, float | ClipError]]:
    """Each clip with its seconds, or what is wrong with it. A file is read again when its size or time has changed."""
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    remaining = iter(clips)
    with closing(sqlite3.connect(cache_path)) as cache, ThreadPoolExecutor(_THREADS) as pool:
        cache.execute("CREATE TABLE IF NOT EXISTS durations (file BLOB PRIMARY KEY, seconds REAL) WITHOUT ROWID")
        cache.execute("PRAGMA synchronous = NORMAL")
        while chunk := list(itertools.islice(remaining, _CHUNK)):
            recordings = [whole_recording(clip.audio) for clip in chunk]
            keys = {recording: _key(recording) for recording in dict.fromkeys(recordings) if not recording.member}
            known: dict[AudioRef, float | ClipError] = {}
            for recording, key in keys.items():
                if row := cache.execute("SELECT seconds FROM durations WHERE file = ?", (key,)).fetchone():
                    known[recording] = row[0]
            new = [recording for recording in keys if recording not in known]
            known.update(zip(new, pool.map(_measure, new), strict=True))
            with cache:
                fresh = [(keys[file], known[file]) for file in new if isinstance(known[file], float)]
                cache.executemany("INSERT OR REPLACE INTO durations VALUES (?, ?)", fresh)
            for clip, recording in zip(chunk, recordings, strict=True):
                seconds = recording.member.seconds if recording.member else known[recording]
                yield clip, _clip_duration(clip.audio, seconds)


def whole_recording(audio: AudioRef) -> AudioRef:
    return replace(audio, start=0.0, end=None) if audio.is_segment else audio


def _key(recording: AudioRef) -> bytes:
    key = recording.location
    with suppress(OSError):
        status = os.stat(recording.location)
        key += f" {status.st_size} {status.st_mtime_ns}"
    if recording.track is not None:
        key += f" track {recording.track}"
    return os.fsencode(key)


def _measure(recording: AudioRef) -> float | ClipError:
    try:
        return audio_duration(recording)
    except ClipError as error:
        return error.with_traceback(None)


def _clip_duration(audio: AudioRef, recording: float | ClipError) -> float | ClipError:
    try:
        return recording if isinstance(recording, ClipError) else segment_duration(audio, recording)
    except ClipError as error:
        return error
