"""Clip lengths, read from the headers once and cached."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from framework.data.audio import audio_duration, segment_duration
from framework.data.utterance import AudioRef, Utterance
from framework.utils.console import progress
from framework.utils.errors import ClipError
from framework.utils.files import write_file

_THREADS = 4
_CHUNK = 1000  # bounds the number of pending jobs


def measure_durations(utterances: Sequence[Utterance], cache_path: Path) -> list[float | ClipError]:
    """Each clip's seconds, or what is wrong with it. A file is read again when its size or time has changed."""
    cache: dict[str, float] = {}
    with suppress(FileNotFoundError, ValueError):
        cache = json.loads(cache_path.read_bytes())

    def measure(recording: AudioRef) -> tuple[str, float | ClipError]:
        key = recording.location
        with suppress(OSError):
            status = os.stat(key)
            key = f"{status.st_size} {status.st_mtime_ns} {key}"
        try:
            return key, cache.get(key) or audio_duration(recording)
        except ClipError as error:
            return key, error.with_traceback(None)

    whole = [AudioRef(clip.audio.location, is_command=clip.audio.is_command) for clip in utterances]
    recordings = list(dict.fromkeys(whole))
    with ThreadPoolExecutor(_THREADS) as pool:
        chunks = (pool.map(measure, recordings[start : start + _CHUNK]) for start in range(0, len(recordings), _CHUNK))
        results = (result for chunk in chunks for result in chunk)
        bar = progress(results, "Measuring audio", total=len(recordings), unit="file")
        measured = dict(zip(recordings, bar, strict=True))
    fresh = {key: seconds for key, seconds in measured.values() if isinstance(seconds, float)}
    if fresh != cache:
        write_file(cache_path, json.dumps(fresh))
    return [_clip_duration(clip.audio, measured[file][1]) for clip, file in zip(utterances, whole, strict=True)]


def _clip_duration(audio: AudioRef, recording: float | ClipError) -> float | ClipError:
    try:
        return recording if isinstance(recording, ClipError) else segment_duration(audio, recording)
    except ClipError as error:
        return error
