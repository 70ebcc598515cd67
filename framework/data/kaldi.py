"""Kaldi data directories: wav.scp, and optionally segments, text and utt2spk."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from framework.data.audio_files import AudioLocator
from framework.data.utterance import AudioRef, Report, Utterance, parse_span, refuse
from framework.utils.errors import UserError
from framework.utils.files import read_lines

DATA_FILES = ("wav.scp", "segments", "text", "utt2spk")


class Entry(NamedTuple):
    value: str
    line: int


def read_table(path: Path, report: Report = refuse) -> dict[str, Entry]:
    """Read ``ID VALUE`` lines. The value may hold spaces, or be empty."""
    table: dict[str, Entry] = {}
    for number, line in read_lines(path):
        key, *value = line.split(maxsplit=1)
        if key in table:
            report(f"{path}:{number}: duplicate id '{key}', first on line {table[key].line}")
        else:
            table[key] = Entry("".join(value).strip(), number)
    return table


def read_values(path: Path) -> dict[str, str]:
    return {key: entry.value for key, entry in read_table(path).items()}


def is_data_dir(path: Path) -> bool:
    return (path / "wav.scp").is_file()


def read_wav_scp(path: Path, allow_pipes: bool = False, report: Report = refuse) -> list[Utterance]:
    locator = AudioLocator(path.parent)
    recordings = []
    for key, (value, line) in read_table(path, report).items():
        origin = f"{path}:{line}"
        if not value:
            report(f"{origin}: expected 'ID PATH', but '{key}' has no path")
        elif not value.endswith("|"):
            audio = AudioRef(locator.by_path(value) or locator.expected_path(value))
            recordings.append(Utterance(key, audio, origin=origin))
        elif allow_pipes:
            recordings.append(Utterance(key, AudioRef(value[:-1].strip(), is_command=True), origin=origin))
        else:
            report(f"{origin}: '{key}' is a shell command, which was not run. If you trust it, pass --allow_pipes.")
    return recordings


def _read_segments(path: Path, recordings: list[Utterance], report: Report) -> list[Utterance]:
    audio_by_id = {recording.id: recording.audio for recording in recordings}
    utterances = []
    for key, (value, line) in read_table(path, report).items():
        fields = value.split()
        try:
            if len(fields) != 3:
                raise ValueError("expected 'ID RECORDING START END'")
            if fields[0] not in audio_by_id:
                raise ValueError(f"the recording '{fields[0]}' is not in wav.scp")
            start, end = parse_span(fields[1], fields[2])
        except ValueError as error:
            report(f"{path}:{line}: {error}")
            continue
        utterances.append(
            Utterance(key, replace(audio_by_id[fields[0]], start=start, end=end), origin=f"{path}:{line}")
        )
    return utterances


def read_audio_list(folder: Path, allow_pipes: bool = False, report: Report = refuse) -> list[Utterance]:
    """A data directory's clips, without their labels."""
    if not is_data_dir(folder):
        reason = "it has no wav.scp; `speechtask prepare` makes one" if folder.is_dir() else "there is no such folder"
        raise UserError(f"{folder} is not a data directory: {reason}")
    utterances = read_wav_scp(folder / "wav.scp", allow_pipes, report)
    if (folder / "segments").is_file():
        return _read_segments(folder / "segments", utterances, report)
    return utterances


def read_data_dir(folder: Path, allow_pipes: bool = False, extra_files: Sequence[str] = ()) -> list[Utterance]:
    utterances = read_audio_list(folder, allow_pipes)
    texts, speakers = (read_values(folder / name) if (folder / name).is_file() else {} for name in ("text", "utt2spk"))
    extras = {name: read_values(folder / name) for name in extra_files}
    for utterance in utterances:
        utterance.text = texts.get(utterance.id)
        # Kaldi's way to say that the speaker is unknown is to repeat the id.
        utterance.speaker = speaker if (speaker := speakers.get(utterance.id)) not in ("", utterance.id) else None
        utterance.extra = {name: values[utterance.id] for name, values in extras.items() if utterance.id in values}
    return utterances


def format_data_dir(utterances: Sequence[Utterance]) -> dict[str, str]:
    """The name and content of each file of a data directory, sorted by id."""
    utterances = sorted(utterances, key=lambda utterance: utterance.id)
    has_segments = any(utterance.audio.is_segment for utterance in utterances)
    lines: dict[str, list[str]] = {name: [] for name in DATA_FILES}
    recording_ids: dict[str, str] = {}
    for utterance in utterances:
        audio = utterance.audio
        location = f"{audio.location} |" if audio.is_command else audio.location
        if not has_segments or location not in recording_ids:
            recording_ids[location] = utterance.id
            lines["wav.scp"].append(f"{utterance.id} {location}")
        if has_segments:
            lines["segments"].append(f"{utterance.id} {recording_ids[location]} {audio.start} {audio.end or -1}")
        if utterance.text is not None:
            lines["text"].append(" ".join([utterance.id, *utterance.text.split()]))
        lines["utt2spk"].append(f"{utterance.id} {utterance.speaker or utterance.id}")
    return {name: "\n".join(content) + "\n" for name, content in lines.items() if content}
