"""Rows of CSV, TSV and JSON Lines files, with their columns found by name."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from framework.data.audio_files import is_audio_name
from framework.utils.errors import UserError
from framework.utils.files import read_lines, read_text

# The names that each field goes by, the likeliest first.
COLUMNS = {
    "audio": (
        *("path", "audio", "audio_path", "audio_filepath", "audio_file", "wav", "wav_path", "wav_filename"),
        *("file", "file_name", "filename", "file_path", "filepath", "source"),
    ),
    "text": ("text", "sentence", "transcript", "transcription", "txt", "wrd", "target"),
    "id": ("id", "utt_id", "utterance_id", "uid", "key"),
    "speaker": ("speaker", "speaker_id", "client_id", "spk", "spk_id"),
    "start": ("start", "start_time", "offset"),
    "end": ("end", "end_time"),
    "duration": ("duration",),
}
_MAX_TITLE_LINES = 20
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_OPEN_QUOTE = re.compile(r'"(?:[^"]|"")*')
_MAX_CELL_LINES = 20

Row = tuple[int, dict[str, str]]  # line number, and cells by field


def _find_columns(names: Iterable[str]) -> dict[str, list[int]]:
    """For each field that is present, the positions of the columns with its likeliest name."""
    plain = [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in names]
    found = {field: next((name for name in aliases if name in plain), None) for field, aliases in COLUMNS.items()}
    return {field: [i for i, other in enumerate(plain) if other == name] for field, name in found.items() if name}


def split_tabs(line: str) -> list[str]:
    """Split a TSV line. A lone quote is text, as in Common Voice; a cell quoted as a whole is a spreadsheet's."""
    cells = [cell.strip() for cell in line.split("\t")]
    return [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells]


def read_json_lines(path: Path) -> Iterator[Row]:
    for number, line in read_lines(path):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{path}:{number}: expected one complete JSON object on each line")
        values = list(record.values())
        cells = {field: values[positions[0]] for field, positions in _find_columns(record).items()}
        if isinstance(cells.get("audio"), dict):  # as Hugging Face datasets write it
            cells["audio"] = cells["audio"].get("path")
        for field, value in cells.items():
            if isinstance(value, list | dict):
                raise UserError(f"{path}:{number}: the {field} must be a string or a number")
        yield number, {field: str(value).strip() for field, value in cells.items() if value is not None}


def read_delimited(path: Path) -> Iterator[Row]:
    lines = read_text(path).split("\n")
    header_line, delimiter, header = _find_header(path, lines)
    columns = _find_columns(header)
    for positions in columns.values():
        if len(positions) > 1:
            raise UserError(f"{path}:{header_line}: two columns are called '{header[positions[0]]}'")
    for number, cells in _split_rows(path, lines, header_line, delimiter):
        if not any(cells) or cells == header:
            continue
        if any(cells[max(i for i, name in enumerate(header) if name) + 1 :]):
            raise UserError(
                f"{path}:{number}: more cells than the header has. Text that holds a {delimiter!r} needs quotes."
            )
        cells += [""] * (len(header) - len(cells))
        row = {field: cells[positions[0]] for field, positions in columns.items()}
        # Times are seconds, so a comma in one is a decimal mark.
        yield number, row | {key: row[key].replace(",", ".") for key in ("start", "end", "duration") if key in row}


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first row that names an audio column. Spreadsheets put titles above it, and may use semicolons."""
    lone_header = None
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], start=1):
        for delimiter in "\t,;|":
            cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
            if "audio" in _find_columns(cells):
                if sum(map(bool, cells)) > 1:
                    return number, delimiter, cells
                lone_header = number, delimiter if len(cells) > 1 else "\t", cells
    if lone_header:
        return lone_header
    raise UserError(
        f"{path}: found no header row that names the audio column. "
        f"Call it one of: {', '.join(COLUMNS['audio'][:4])}; and the transcript's: {', '.join(COLUMNS['text'][:3])}."
    )


def _split_tab_rows(lines: list[str], header_line: int) -> Iterator[tuple[int, list[str]]]:
    """A quoted cell may span lines. One that would make a row wider than the header opens with a lone quote."""
    start, width = header_line, lines[header_line - 1].count("\t")
    while start < len(lines):
        end = start + 1
        if _OPEN_QUOTE.fullmatch(lines[start].rpartition("\t")[2]):
            for last in range(start + 1, min(start + _MAX_CELL_LINES, len(lines))):
                row = "\n".join(lines[start : last + 1])
                if row.count("\t") <= width and _QUOTED.fullmatch(row.split("\t")[lines[start].count("\t")]):
                    end = last + 1
                    break
        yield start + 1, split_tabs("\n".join(lines[start:end]))
        start = end


def _split_rows(path: Path, lines: list[str], header_line: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == "\t":
        yield from _split_tab_rows(lines, header_line)
        return
    body = (line + "\n" for line in lines[header_line:])
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = header_line + 1
    try:
        for cells in reader:
            # A quoted cell may span lines, but one that takes in a file name has swallowed a row.
            if any("\n" in cell and any(map(is_audio_name, re.split(f"[\n{delimiter}]", cell))) for cell in cells):
                raise csv.Error
            yield number, [cell.strip() for cell in cells]
            number = header_line + reader.line_num + 1
    except csv.Error:
        raise UserError(f'{path}:{number}: a quote is not closed. Inside quotes, write " as "".') from None
