"""What the columns of a manifest mean, told from their names."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

# The names that each field goes by, the likeliest first.
COLUMNS = {
    "audio": (
        *("path", "audio", "audio_path", "audio_filepath", "audio_file", "wav", "wav_path", "wav_filename"),
        *("file", "file_name", "filename", "file_path", "filepath", "source"),
    ),
    "text": ("text", "sentence", "transcript", "transcription", "txt", "wrd", "target", "normalized_text", "raw_text"),
    "id": ("id", "utt_id", "utterance_id", "uid", "key"),
    "speaker": ("speaker", "speaker_id", "client_id", "spk", "spk_id", "speaker_name"),
    "split": ("split", "partition", "data_split", "split_name"),
    "subset": ("subset", "set", "fold", "dataset"),  # a split only where its values are named like one
}
_TIME_WORDS = {
    "start": ("start", "begin", "beg", "beginning", "onset", "from", "tmin", "xmin", "t0", "offset"),
    "end": ("end", "stop", "finish", "to", "tmax", "xmax", "t1", "t2"),
    "duration": ("duration", "dur", "length", "len"),
}
_UNIT_WORDS = {
    "s": ("s", "sec", "secs", "second", "seconds"),
    "ms": ("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"),
    "samples": ("sample", "samples"),
}
_FILLER_WORDS = {"time", "timestamp", "t", "at", "in", "segment", "seg", "utterance", "utt", "clip", "audio"}
_RUN_TOGETHER = re.compile("(clip|segment|seg|utt|t)?(start|begin|end|stop)(time)?(ms|secs?|seconds|samples?)?")


@dataclass(frozen=True)
class Columns:
    names: dict[str, str]  # as written, by field
    units: dict[str, str | None]  # of the time fields; None where the name gives none
    unused: list[str]


@functools.lru_cache(1024)
def plain_name(name: str) -> str:
    """``Start (s)`` is ``start_s``, and ``startTime`` ``start_time``."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def find_columns(names: Iterable[str]) -> Columns:
    plain = {name: plain_name(name) for name in names}
    joined = {words.replace("_", ""): name for name, words in reversed(plain.items())}
    found = {}
    for field, aliases in COLUMNS.items():
        if name := next(filter(None, (joined.get(alias.replace("_", "")) for alias in aliases)), None):
            found[field] = name

    times = {name: time for name, words in plain.items() if (time := _read_time_name(words))}
    if any(word == "onset" for word, _ in times.values()):  # as in lists of sound events, where an offset is the end
        times = {name: ("end" if word == "offset" else word, unit) for name, (word, unit) in times.items()}
    if "t2" in plain.values():  # the times are counted from 1
        times = {name: ("start" if word == "t1" else word, unit) for name, (word, unit) in times.items()}
    units = {}
    for field, words in _TIME_WORDS.items():
        if matching := [name for name, (word, _) in times.items() if word in words]:
            found[field] = min(matching, key=lambda name: words.index(times[name][0]))
            units[field] = times[found[field]][1]
    return Columns(found, units, [name for name in plain if name and name not in found.values()])


def _read_time_name(plain: str) -> tuple[str, str | None] | None:
    """The word that says which time a column holds, and its unit."""
    match = _RUN_TOGETHER.fullmatch(plain)
    parts = list(filter(None, match.groups())) if match else re.sub("_hh?_mm_ss$", "", plain).split("_")
    words = [word.removesuffix("time") for word in parts if word not in _FILLER_WORDS]
    unit = next((unit for unit, spellings in _UNIT_WORDS.items() if set(words) & set(spellings)), None)
    rest = [word for word in words if not (unit and word in _UNIT_WORDS[unit])]
    return (rest[0], unit) if len(rest) == 1 and any(rest[0] in known for known in _TIME_WORDS.values()) else None
