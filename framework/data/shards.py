"""Writing WebDataset tar shards. A data directory lists where each clip lies in them, so any clip is one read away."""

import io
import itertools
import json
import os
import re
import tarfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import soundfile

from framework.data.audio import audio_duration, audio_rate, load_audio
from framework.data.audio_files import is_audio_name
from framework.data.utterance import AudioRef, LeaveOut, Member, Utterance
from framework.utils.console import progress
from framework.utils.errors import ClipError
from framework.utils.files import atomic_path

_FLAC_CHANNELS = 8


def shard_names(clips: int, size: int) -> list[str]:
    return [f"shard-{number:06d}.tar" for number in range(-(-clips // size))]


def write_shards(folder: Path, clips: Sequence[Utterance], size: int, leave_out: LeaveOut) -> list[Utterance]:
    """Write ``size`` clips to a shard, in the order given, and return them as they lie there."""
    written = []
    remaining = iter(progress(clips, "Writing shards", unit="clip"))
    for name in shard_names(len(clips), size):
        with atomic_path(folder / name) as partial, tarfile.open(partial, "w") as tar:
            for clip in itertools.islice(remaining, size):
                try:
                    written.append(replace(clip, audio=AudioRef(name, member=_add_clip(tar, clip))))
                except ClipError as error:
                    leave_out(clip, error)
    return written


def _add_clip(tar: tarfile.TarFile, clip: Utterance) -> Member:
    audio = clip.audio
    seconds, suffix = audio_duration(audio), os.path.splitext(audio.location)[1].lower()
    is_part_of_file = audio.is_segment or audio.member or audio.track is not None
    if is_part_of_file or audio.is_command or not is_audio_name(audio.location):
        samples = load_audio(audio, rate := audio_rate(audio), mono=False)
        suffix = ".flac" if samples.shape[1] <= _FLAC_CHANNELS else ".wav"
        soundfile.write(buffer := io.BytesIO(), samples, rate, "PCM_24", format=suffix[1:])
        content = buffer.getvalue()
    else:
        content = Path(audio.location).read_bytes()
    # WebDataset's key ends at the first dot.
    key = re.sub(r"[%./\\]", lambda match: f"%{ord(match[0]):02X}", clip.id)
    labels = {"id": clip.id, "duration": seconds, "speaker": clip.speaker, "extra": clip.extra}
    _add_file(tar, key + ".json", json.dumps(labels, ensure_ascii=False).encode())
    if clip.text is not None:
        _add_file(tar, key + ".txt", clip.text.encode())
    return Member(_add_file(tar, key + suffix, content), len(content), seconds)


def _add_file(tar: tarfile.TarFile, name: str, content: bytes) -> int:
    """Returns where the content begins."""
    info = tarfile.TarInfo(name)
    info.size = len(content)
    tar.addfile(info, io.BytesIO(content))
    return tar.offset - -(-len(content) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
