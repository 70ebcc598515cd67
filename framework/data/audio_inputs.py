"""The forms in which a Python program can give audio."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

from framework.data.decoding.arrays import SampleArray
from framework.data.utterance import AudioRef, as_id
from framework.utils.errors import UserError

Audio = (
    str
    | os.PathLike[str]
    | bytes
    | IO[bytes]
    | tuple[Any, int]
    | tuple[int, Any]
    | Mapping[str, Any]
    | AudioRef
    | SampleArray
)
Clips = Iterable[Audio]

_BYTES = (bytes, bytearray, memoryview)
_FORMS = 'a path, bytes, a binary file, (array, sample_rate) or {"array": ..., "sampling_rate": ...}'


def as_recording(audio: Any, track: int | None = None) -> AudioRef | SampleArray:
    """Bring any form of one clip into one that can be read more than once."""
    if track is not None and not (isinstance(track, numbers.Integral) and track >= 0):
        raise UserError(f"audio_track is a number from 0, got {track!r}")
    if isinstance(audio, Mapping):
        audio = _from_mapping(audio)
    if isinstance(audio, str | os.PathLike):
        audio = AudioRef(os.path.expanduser(os.fsdecode(audio)))
    elif isinstance(audio, _BYTES):
        audio = AudioRef("", content=bytes(audio))
    elif hasattr(audio, "read"):
        audio = AudioRef("", content=_read_whole(audio))
    elif _is_pair(audio):
        array, rate = reversed(audio) if _is_number(audio[0]) else audio
        audio = SampleArray(array, int(rate))
    if isinstance(audio, AudioRef):
        return audio if track is None else replace(audio, track=int(track))
    if not isinstance(audio, SampleArray):
        raise UserError(f"audio is {_FORMS}; an array needs its sample rate")
    if track:
        raise UserError(f"an array has no audio track {track}")
    return audio


def is_one_clip(audio: Any) -> bool:
    """False for a list, a generator or any other iterable of clips."""
    is_single = isinstance(audio, (str, Mapping, *_BYTES)) or hasattr(audio, "read") or _is_pair(audio)
    is_bare_array = hasattr(audio, "dtype") and getattr(audio.dtype, "kind", "f") in "fiu"
    return is_single or is_bare_array or not isinstance(audio, Iterable)


def named_clips(audio: Any, track: int | None = None) -> Iterator[tuple[str, AudioRef | SampleArray]]:
    """The id and recording of one clip, or of each of many as it is needed."""
    for clip in [audio] if is_one_clip(audio) else audio:
        yield _clip_id(clip), as_recording(clip, track)


def _clip_id(audio: Any) -> str:
    """The name of the clip's file without its extension, or ``audio``."""
    if isinstance(audio, Mapping):
        audio = audio.get("path")
    elif hasattr(audio, "read"):
        audio = getattr(audio, "name", None)
    return as_id(Path(audio).stem) if isinstance(audio, str | os.PathLike) else "audio"


def _from_mapping(audio: Mapping[str, Any]) -> Any:
    """The dicts of Hugging Face's datasets, decoded or not, and of its pipelines."""
    for key in ("array", "raw"):
        if audio.get(key) is not None:
            return audio[key], audio.get("sampling_rate")
    return audio.get("bytes") or audio.get("path")


def _read_whole(file: Any) -> bytes:
    """From the beginning, so that a file can be given just after writing it, or twice."""
    try:
        if getattr(file, "seekable", bool)():
            file.seek(0)
        content = file.read()
    except UnicodeDecodeError:
        content = None
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the file object: {error}") from None
    if not isinstance(content, _BYTES):
        raise UserError("a file object must give bytes: open it with mode 'rb'")
    return bytes(content)


def _is_pair(audio: Any) -> bool:
    return isinstance(audio, tuple | list) and len(audio) == 2 and _is_number(audio[0]) != _is_number(audio[1])


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real)
