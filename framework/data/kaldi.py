"""Kaldi data directories: wav.scp, and optionally segments, text and utt2spk."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from framework.data.audio_files import AudioLocator
from framework.data.table import Table, read_table
from framework.data.utterance import AudioRef, Member, Report, Utterance, parse_span, refuse
from framework.utils.errors import UserError

DATA_FILES = ("wav.scp", "segments", "text", "utt2spk")
_TRACK = re.compile(r"(.+)#track=([0-9]{1,9})")
_MEMBER = re.compile(r"(.+\.tar):([0-9]{1,18}):([0-9]{1,18}):([0-9]{1,9}(?:\.[0-9]+)?(?:e-[0-9]+)?)")


def read_values(path: Path) -> dict[str, str]:
    return {key: entry.value for key, entry in read_table(path).items()}


def is_data_dir(path: Path) -> bool:
    return (path / "wav.scp").is_file()


class _WavScp:
    """Iterating gives its recordings, and reports each faulty line."""

    def __init__(self, path: Path, allow_pipes: bool, report: Report) -> None:
        self.path, self.allow_pipes, self.report = path, allow_pipes, report
        self.table = read_table(path, report)
        locator = AudioLocator(path.parent)
        # Neighbouring lines often name one shard, and neighbouring segments one recording.
        self._find = functools.lru_cache(4096)(locator.locate)

    def __iter__(self) -> Iterator[Utterance]:
        path = str(self.path)
        for key, (value, line) in self.table.items():
            origin = f"{path}:{line}"
            if audio := self.audio(value):
                yield Utterance(key, audio, origin=origin)
            elif value:
                advice = "If you trust it, pass --allow_pipes."
                self.report(f"{origin}: '{key}' is a shell command, which was not run. {advice}")
            else:
                self.report(f"{origin}: expected 'ID PATH', but '{key}' has no path")

    def audio(self, value: str | None) -> AudioRef | None:
        if value and "#track=" in value and (match := _TRACK.fullmatch(value)):
            return (audio := self._whole_file(match[1])) and replace(audio, track=int(match[2]))
        return self._whole_file(value)

    def _whole_file(self, value: str | None) -> AudioRef | None:
        if not value or value.endswith("|"):
            return AudioRef(value[:-1].strip(), is_command=True) if value and self.allow_pipes else None
        if ".tar:" in value and (match := _MEMBER.fullmatch(value)):
            return AudioRef(self._find(match[1]), member=Member(int(match[2]), int(match[3]), float(match[4])))
        return AudioRef(self._find(value))


def read_wav_scp(path: Path, allow_pipes: bool = False) -> list[Utterance]:
    return list(_WavScp(path, allow_pipes, refuse))


def _segments(path: Path, recordings: _WavScp, report: Report) -> Iterator[Utterance]:
    for _ in recordings:  # to report its faulty lines
        pass
    for key, (value, line) in read_table(path, report).items():
        fields = value.split()
        try:
            if len(fields) != 3:
                raise ValueError("expected 'ID RECORDING START END'")
            if not (audio := recordings.audio(recordings.table.value(fields[0]))):
                raise ValueError(f"the recording '{fields[0]}' is not in wav.scp")
            start, end = parse_span(fields[1], fields[2])
        except ValueError as error:
            report(f"{path}:{line}: {error}")
            continue
        yield Utterance(key, replace(audio, start=start, end=end), origin=f"{path}:{line}")


def iter_audio_list(folder: Path, allow_pipes: bool = False, report: Report = refuse) -> Iterator[Utterance]:
    """A data directory's clips, without their labels."""
    if not is_data_dir(folder):
        reason = "it has no wav.scp; `speechtask prepare` makes one" if folder.is_dir() else "there is no such folder"
        if inner := [str(folder / name) for name in ("train", "valid") if is_data_dir(folder / name)]:
            reason = f"give {' or '.join(inner)}"
        raise UserError(f"{folder} is not a data directory: {reason}")
    recordings = _WavScp(folder / "wav.scp", allow_pipes, report)
    return _segments(folder / "segments", recordings, report) if (folder / "segments").is_file() else iter(recordings)


def iter_data_dir(
    folder: Path, allow_pipes: bool = False, extra_files: Sequence[str] = (), with_text: bool = True
) -> Iterator[Utterance]:
    utterances = iter_audio_list(folder, allow_pipes)
    texts = read_table(folder / "text") if with_text and (folder / "text").is_file() else Table()
    speakers = read_table(folder / "utt2spk") if (folder / "utt2spk").is_file() else Table()
    extras = {name: read_table(folder / name) for name in extra_files}
    for utterance in utterances:
        utterance.text = texts.value(utterance.id)
        # Kaldi's way to say that the speaker is unknown is to repeat the id.
        utterance.speaker = speaker if (speaker := speakers.value(utterance.id)) not in ("", utterance.id) else None
        utterance.extra = {name: entry.value for name, table in extras.items() if (entry := table.get(utterance.id))}
        yield utterance


def read_data_dir(folder: Path, allow_pipes: bool = False) -> list[Utterance]:
    return list(iter_data_dir(folder, allow_pipes))


def format_audio(audio: AudioRef) -> str:
    """As wav.scp has it."""
    if audio.track is not None:
        return f"{format_audio(replace(audio, track=None))}#track={audio.track}"
    if audio.is_command:
        return f"{audio.location} |"
    return ":".join(map(str, (audio.location, *(audio.member or ()))))


def format_data_dir(utterances: Sequence[Utterance]) -> dict[str, str]:
    """The name and content of each file of a data directory, sorted by id."""
    utterances = sorted(utterances, key=lambda utterance: utterance.id)
    has_segments = any(utterance.audio.is_segment for utterance in utterances)
    lines: dict[str, list[str]] = defaultdict(list)
    recording_ids: dict[str, str] = {}
    for utterance in utterances:
        audio = utterance.audio
        location = format_audio(audio)
        if not has_segments or location not in recording_ids:
            recording_ids[location] = utterance.id
            lines["wav.scp"].append(f"{utterance.id} {location}")
        if has_segments:
            lines["segments"].append(f"{utterance.id} {recording_ids[location]} {audio.start} {audio.end or -1}")
        if utterance.text is not None:
            lines["text"].append(" ".join([utterance.id, *utterance.text.split()]))
        lines["utt2spk"].append(f"{utterance.id} {utterance.speaker or utterance.id}")
        for name in utterance.extra.keys() - DATA_FILES:
            lines[name].append(" ".join([utterance.id, *utterance.extra[name].splitlines()]))
    return {name: "\n".join(content) + "\n" for name, content in lines.items()}
