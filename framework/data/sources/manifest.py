"""Manifests: CSV, TSV (Common Voice among them), JSON and Excel with named columns, and OpenSLR's lists."""

import functools
import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from framework.data.audio_files import AudioLocator, file_ids, is_audio_name
from framework.data.kaldi import DATA_FILES
from framework.data.sources.columns import COLUMNS, Columns, find_columns, plain_name
from framework.data.sources.spans import SpanReader, is_time_like
from framework.data.sources.split_names import split_in_name
from framework.data.sources.tables import read_table_rows, split_tabs
from framework.data.utterance import AudioRef, LeaveOut, Utterance, as_id
from framework.utils.errors import ClipError, UserError, first_few
from framework.utils.files import encode_text, read_lines

logger = logging.getLogger(__name__)

MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl")
_OTHER_TABLES = {".xls": "the old Excel", ".ods": "OpenDocument"}
_LONGEST_NAME, _MOST_FILES = 60, 100
_SPEAKER_AND_CLIP = re.compile(r"([a-z]+_\d+)_\d+")  # clf_01523_00034985


def read_manifest(path: Path, leave_out: LeaveOut) -> list[Utterance]:
    if kind := _OTHER_TABLES.get(path.suffix.lower()):
        raise UserError(f"{path} is a table in {kind} format, which is not read. Save it as .xlsx or CSV.")
    return read_rows(path, ((f"{path}:{place}", record) for place, record in read_table_rows(path)), leave_out)


def read_line_index(path: Path) -> list[Utterance]:
    """OpenSLR's ``line_index.tsv``: a clip's name, a tab and its text, with no header."""
    locator = AudioLocator(path.parent)
    utterances = []
    for number, line in read_lines(path):
        cells = [cell for cell in split_tabs(line) if cell]
        if not cells:
            continue
        name, *text = cells
        location = locator.by_path_or_name(name)
        # Without a tab, the line is a name with an empty transcript only if there is such a file.
        if len(text) > 1 or not ("\t" in line or location):
            raise UserError(f"{path}:{number}: expected a clip's name, one tab and its text")
        uid = as_id(Path(name).stem if is_audio_name(name) else Path(name).name)
        speaker = match[1] if (match := _SPEAKER_AND_CLIP.fullmatch(uid)) else None
        audio = AudioRef(location or locator.expected_path(name))
        utterances.append(Utterance(uid, audio, "".join(text), speaker, origin=f"{path}:{number}"))
    return utterances


def lists_transcribed_audio(path: Path) -> bool:
    """Whether a file of a kind that has many other uses is a manifest."""
    with suppress(UserError):
        for _, record in read_table_rows(path):
            return {"audio", "text"} <= find_columns(record).names.keys()
    return False


def read_rows(
    path: Path, rows: Iterable[tuple[str, Mapping[str, Any]]], leave_out: LeaveOut, are_cut: bool = False
) -> list[Utterance]:
    """Make a clip of each row, given with its origin.

    Args:
        are_cut: each row has audio of its own, so its times may only say where that was cut from.
    """
    reader, utterances = _RowReader(path.parent, are_cut), []
    for origin, record in rows:
        try:
            utterances.append(reader.read(record, origin))
        except ValueError as error:
            raise UserError(f"{origin}: {error}") from None
        except ClipError as error:
            leave_out(Utterance.of_row(origin), error)

    files = list(dict.fromkeys(utterance.audio.location for utterance in utterances if not utterance.id))
    names = dict(zip(files, file_ids(files), strict=True))
    for utterance in utterances:
        if not utterance.id:
            offset = f"-{round(utterance.audio.start * 1000):08d}" if utterance.audio.is_segment else ""
            utterance.id = names[utterance.audio.location] + offset
    if reader.file_names:
        logger.info(
            "%s: these columns become files of their own: %s", path, first_few([*reader.file_names.values()], 20)
        )
    if reader.unused:
        logger.info("%s: these columns are not used: %s", path, first_few(list(reader.unused), 20))
    if utterances and all(utterance.text is None for utterance in utterances):
        logger.warning("%s has no transcripts: no column is called %s", path, ", ".join(COLUMNS["text"]))
    return utterances


class _RowReader:
    def __init__(self, folder: Path, are_cut: bool) -> None:
        self._are_cut = are_cut
        self.file_names: dict[str, str] = {}  # of the further columns, by their names as written
        self.unused: dict[str, None] = {}
        self._locator, self._spans = AudioLocator(folder), SpanReader()
        self._columns = functools.lru_cache(64)(find_columns)  # each line of JSON has its own
        self._open_ended: dict[str, tuple[Utterance, dict[str, str]]] = {}

    def read(self, record: Mapping[str, Any], origin: str) -> Utterance:
        columns = self._columns(tuple(record))
        cells = {name: "" if value is None else str(value).strip() for name, value in record.items()}
        row = _fields(record, columns)
        if not (written := row.get("audio")):
            raise ValueError("the row names no audio file")
        audio = AudioRef(self._locator.by_path_or_name(written) or self._locator.expected_path(written))
        is_whole = self._are_cut and not self._spans.is_part(cells, columns, audio)
        start, end = (0.0, None) if is_whole else self._spans.read(cells, columns, audio)
        speaker = as_id(row.get("speaker", "")) or None
        clip = Utterance(as_id(row.get("id", "")), AudioRef(audio.location, start, end), row.get("text"), speaker)
        clip.origin, clip.split = origin, _split(row)
        further = columns.unused
        if "subset" in row and not split_in_name(row["subset"]):  # such as a fold's number
            further = [*further, columns.names["subset"]]
        if plain_name(columns.names.get("text", "")) == "target":  # in FunASR a transcript, and elsewhere a label
            further = [*further, columns.names["text"]]
        for name in further:
            if (file_name := self._file_name(name)) and cells[name]:
                clip.extra[file_name] = _as_text(record[name])
        if end is None:
            self._refuse_overlap(clip, {name: cells[name] for name in columns.unused if is_time_like(cells[name])})
        return clip

    def _file_name(self, column: str) -> str | None:
        """``Emotion label`` is written to ``emotion_label``. A column that cannot have a file of its own gets None."""
        if column not in self.file_names and column not in self.unused:
            name, taken = plain_name(column), (*DATA_FILES, *self.file_names.values())
            if name.isidentifier() and len(name) <= _LONGEST_NAME and name not in taken and len(taken) < _MOST_FILES:
                self.file_names[column] = name
            else:
                self.unused[column] = None
        return self.file_names.get(column)

    def _refuse_overlap(self, clip: Utterance, unread_times: dict[str, str]) -> None:
        """Two texts for audio that runs to the same end show that the rows' times were not understood."""
        first, first_times = self._open_ended.setdefault(clip.audio.location, (clip, unread_times))
        if first.text == clip.text:
            return
        differing = [f"'{name}'" for name, cell in unread_times.items() if first_times.get(name) != cell]
        problem = f"the row gives {os.path.basename(clip.audio.location)} another text than {first.origin} does"
        if first.audio.start != clip.audio.start:
            raise ValueError(f"{problem}, and neither has an end. Add a column called end or duration.")
        if differing:
            raise ValueError(f"{problem}. If there are times in {first_few(differing)}, call them start and end.")


def _as_text(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else str(value).strip()
    return encode_text(text).decode()  # JSON can hold half a character


def _fields(record: Mapping[str, Any], columns: Columns) -> dict[str, str]:
    values = {field: record[name] for field, name in columns.names.items()}
    if isinstance(values.get("audio"), dict):  # as Hugging Face datasets write it
        values["audio"] = values["audio"].get("path")
    for field, value in values.items():
        if isinstance(value, list | dict) and field != "subset":
            raise ValueError(f"the {field} must be a string or a number")
        if isinstance(value, str) and not value.isascii() and (half := re.search("[\ud800-\udfff]", value)):
            raise ValueError(f"the {field} holds half of a character, {ascii(half[0])}, as when an emoji is cut in two")
    return {field: str(value).strip() for field, value in values.items() if value is not None}


def _split(row: Mapping[str, str]) -> str | None:
    """A split with a name of its own keeps it, as far as a folder can."""
    if name := unicodedata.normalize("NFKC", row.get("split", "")):
        return split_in_name(name) or re.sub(r"\W", "_", name.lower())[:50]
    return split_in_name(row.get("subset", ""))
