"""Tar files of audio, such as WebDataset shards, read where they are."""

import json
import os
import re
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from framework.data.audio import audio_duration
from framework.data.audio_files import is_audio_name
from framework.data.sources.columns import COLUMNS
from framework.data.utterance import AudioRef, LeaveOut, Member, Utterance, as_id
from framework.utils.errors import ClipError, UserError, first_line

_MAX_LABEL_BYTES = 1 << 24

Files = dict[str, tarfile.TarInfo]


def read_shard(path: Path, leave_out: LeaveOut) -> Iterator[Utterance]:
    """Files belong together if their names agree up to the first dot, as in WebDataset."""
    samples: dict[str, Files] = {}
    try:
        with tarfile.open(path, "r:") as tar:
            for info in tar:
                folder, slash, name = info.name.removeprefix("./").rpartition("/")
                stem, dot, extension = name.partition(".")
                if info.isreg() and stem:
                    samples.setdefault(folder + slash + stem, {})[dot + extension] = info
            assert tar.fileobj is not None
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops quietly at damage
                raise tarfile.ReadError("it has no proper end")
            for sample_key, sample in samples.items():
                for key, files in _clips_of_sample(sample_key, sample):
                    clip = _labelled_clip(tar, key, files, os.path.abspath(path))
                    try:
                        assert clip.audio.member
                        member = clip.audio.member._replace(seconds=audio_duration(clip.audio))
                        yield replace(clip, audio=replace(clip.audio, member=member))
                    except ClipError as error:
                        leave_out(clip, error)
    except tarfile.TarError as error:
        raise UserError(f"{path} is damaged, or is not an uncompressed tar file: {first_line(error)}") from None


def _clips_of_sample(key: str, sample: Files) -> Iterator[tuple[str, Files]]:
    """Each clip's name, and its files under "audio", ".txt" and ".json". ``sample`` is by whole extension."""
    # What lies between the key and the last extension tells apart the clips of a sample, as in talk.1.wav.
    audio = {_split_extension(extension)[0]: info for extension, info in sample.items() if is_audio_name(info.name)}
    labels: dict[str, Files] = {".txt": {}, ".json": {}}
    for extension, info in sample.items():
        middle, suffix = _split_extension(extension)
        labels.get(suffix, {})[middle] = info
    for middle, info in audio.items():
        files = {"audio": info}
        for suffix, by_middle in labels.items():
            whole = info.name[len(os.path.splitext(info.name)[0]) - len(middle) :]  # as in x.wav.txt
            named = [other for other in by_middle if not re.search(r"\d", other)]  # as in x.transcript.txt
            choices = [middle, whole, "", *(named if len(audio) == len(named) == 1 else [])]
            if label := next(filter(None, map(by_middle.get, choices)), None):
                files[suffix] = label
        yield key + middle if len(audio) > 1 else key, files


def _split_extension(extension: str) -> tuple[str, str]:
    middle, dot, last = extension.rpartition(".")
    return middle, dot + last.lower()


def _labelled_clip(tar: tarfile.TarFile, key: str, files: Files, location: str) -> Utterance:
    def read(suffix: str) -> str | None:
        file = tar.extractfile(files[suffix]) if suffix in files else None
        return None if file is None else file.read(_MAX_LABEL_BYTES).decode("utf-8-sig").strip()

    origin = f"{location}:{files['audio'].name}"
    try:
        labels, text = dict(json.loads(read(".json") or "{}")), read(".txt")
        uid, speaker, written = (
            next((str(labels[name]) for name in COLUMNS[field] if labels.get(name) is not None), None)
            for field in ("id", "speaker", "text")
        )
        extra = {name: str(value) for name, value in dict(labels.get("extra") or {}).items() if name.isidentifier()}
        uid = as_id(uid or "") or as_id(key.replace("/", "-"))
        "".join([uid, speaker or "", written or "", *extra.values()]).encode()  # JSON can hold half a character
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{origin}: its name and labels must be UTF-8, and its .json an object: {error}") from None
    audio = AudioRef(location, member=Member(files["audio"].offset_data, files["audio"].size, 0.0))
    return Utterance(uid, audio, written if text is None else text, speaker and as_id(speaker), extra, origin)
