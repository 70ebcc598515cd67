"""Tar files of audio, such as WebDataset shards, read where they are."""

import json
import os
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from framework.data.audio import audio_duration
from framework.data.audio_files import is_audio_name
from framework.data.sources.tables import COLUMNS
from framework.data.utterance import AudioRef, LeaveOut, Member, Utterance, as_id
from framework.utils.errors import ClipError, UserError, first_line

_MAX_LABEL_BYTES = 1 << 24


def read_shard(path: Path, leave_out: LeaveOut) -> Iterator[Utterance]:
    """Files that differ only in their extension belong together."""
    samples: dict[str, dict[str, tarfile.TarInfo]] = {}
    try:
        with tarfile.open(path, "r:") as tar:
            for info in tar:
                key, suffix = os.path.splitext(info.name.removeprefix("./"))
                if info.isreg() and not os.path.basename(key).startswith("."):
                    samples.setdefault(key, {})["audio" if is_audio_name(info.name) else suffix.lower()] = info
            assert tar.fileobj is not None
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile stops quietly at damage
                raise tarfile.ReadError("it has no proper end")
            for key, files in samples.items():
                if "audio" in files:
                    clip = _labelled_clip(tar, key, files, os.path.abspath(path))
                    try:
                        assert clip.audio.member
                        member = clip.audio.member._replace(seconds=audio_duration(clip.audio))
                        yield replace(clip, audio=replace(clip.audio, member=member))
                    except ClipError as error:
                        leave_out(clip, error)
    except tarfile.TarError as error:
        raise UserError(f"{path} is damaged, or is not an uncompressed tar file: {first_line(error)}") from None


def _labelled_clip(tar: tarfile.TarFile, key: str, files: dict[str, tarfile.TarInfo], location: str) -> Utterance:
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
