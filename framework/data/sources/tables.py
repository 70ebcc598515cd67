"""Rows of CSV, TSV, JSON and Excel files."""

import csv
import gzip
import itertools
import json
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import time, timedelta
from pathlib import Path
from typing import Any

from framework.data.audio_files import is_audio_name
from framework.data.sources.columns import COLUMNS, find_columns, plain_name
from framework.data.sources.split_names import split_in_name
from framework.utils.errors import UserError, first_line
from framework.utils.files import read_lines, read_text

JSON_SUFFIXES = (".jsonl", ".json", ".ndjson", ".jsonl.gz", ".json.gz")
_MAX_TITLE_LINES = 20
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_OPEN_QUOTE = re.compile(r'"(?:[^"]|"")*')
_MAX_CELL_LINES = 20

# Its place in the file, such as a line number, and its cells by the name of their column.
Row = tuple[int | str, dict[str, Any]]


def split_tabs(line: str) -> list[str]:
    """Split a TSV line. A lone quote is text, as in Common Voice; a cell quoted as a whole is a spreadsheet's."""
    cells = [cell.strip() for cell in line.split("\t")]
    return [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells]


def read_table_rows(path: Path) -> Iterator[Row]:
    if path.name.lower().endswith(JSON_SUFFIXES):
        return read_json(path)
    return _read_workbook(path) if path.suffix.lower() == ".xlsx" else _read_delimited(path)


def read_json(path: Path) -> Iterator[Row]:
    """An object on each line. A ``.json`` file may also be a list of objects, or SpeechBrain's object of them by id."""
    lines = _read_gzip(path) if path.suffix.lower() == ".gz" else read_lines(path)
    if path.name.lower().endswith((".json", ".json.gz")):
        text = "\n".join(line for _, line in _read_gzip(path)) if path.suffix.lower() == ".gz" else read_text(path)
        if (rows := _rows_of_document(path, text)) is not None:
            yield from rows
            return
    for number, line in lines:
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{path}:{number}: expected one complete JSON object on each line")
        yield number, record


def _read_gzip(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with gzip.open(path, "rt", encoding="utf-8-sig") as file:
            yield from ((number, line) for number, line in enumerate(file, start=1) if line.strip())
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise UserError(f"cannot read {path}: {first_line(error)}") from None


def _rows_of_document(path: Path, text: str) -> list[Row] | None:
    """None unless the whole text is one list of rows, or one object of them."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        if re.match(r"\s*(\[|\{\s*\n)", text):
            raise UserError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
        return None
    except (ValueError, RecursionError):
        return None
    if isinstance(document, list) and all(isinstance(record, dict) for record in document):
        return list(enumerate(document, start=1))
    is_by_id = isinstance(document, dict) and all(isinstance(record, dict) for record in document.values())
    if is_by_id and "audio" not in find_columns(itertools.islice(document, 1)).names:
        return [(number, _speechbrain_row(*item)) for number, item in enumerate(document.items(), start=1)]
    return None


def _speechbrain_row(uid: str, record: dict[str, Any]) -> dict[str, Any]:
    row = {"id": uid} | record
    if isinstance(audio := row.get("wav"), dict) and "file" in audio:
        start, stop = audio.get("start", 0), audio.get("stop")
        row |= {"wav": audio["file"], "start_sample": start, "stop_sample": None if stop == start else stop}
    if isinstance(row.get("words"), str):
        row.setdefault("wrd", row.pop("words"))
    return row


def _read_workbook(path: Path) -> Iterator[Row]:
    """Each visible sheet that has a header. A sheet's name may be that of a split."""
    sheets = [(title, rows, _header_of_sheet(rows)) for title, rows in _read_sheets(path).items()]
    if not any(number for _, _, number in sheets):
        raise _no_header(path)
    for title, rows, number in sheets:
        if number:
            is_split = split_in_name(title) and "split" not in find_columns(rows[number - 1]).names
            split = {"split": title} if is_split else {}
            body = ((f"{title}!{place}", cells) for place, cells in enumerate(rows[number:], start=number + 1))
            for place, record in _named_cells(path, f"{title}!{number}", rows[number - 1], body):
                yield place, record | split


def _read_sheets(path: Path) -> dict[str, list[list[str]]]:
    import openpyxl

    sheets = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions that it does not know
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                for sheet in book.worksheets:
                    if sheet.sheet_state == "visible":
                        sheet.reset_dimensions()  # some programs state them wrongly
                        sheets[sheet.title] = [list(map(_cell_text, row)) for row in sheet.iter_rows(values_only=True)]
    except Exception as error:  # a damaged workbook fails in the zip reader, the XML parser or openpyxl itself
        raise UserError(f"{path} is not an Excel workbook, or has a password: {first_line(error)}") from None
    return sheets


def _cell_text(value: Any) -> str:
    if isinstance(value, timedelta):
        return str(value.total_seconds())
    if isinstance(value, time):
        return value.isoformat()
    return "" if value is None else str(value).replace("_x000D_", "").strip()


def _header_of_sheet(rows: list[list[str]]) -> int | None:
    """The number of the first row that names an audio column, and another if any row does."""
    headers = [number for number, row in enumerate(rows[:_MAX_TITLE_LINES], 1) if "audio" in find_columns(row).names]
    return min(headers, key=lambda number: sum(map(bool, rows[number - 1])) == 1, default=None)


def _read_delimited(path: Path) -> Iterator[Row]:
    lines = read_text(path).split("\n")
    if not (found := _find_header(lines)):
        return _read_lj_speech(path, lines)
    header_line, delimiter, header = found
    rows = _split_rows(path, lines, header_line, delimiter)
    return _named_cells(path, header_line, header, rows, f" Text that holds a {delimiter!r} needs quotes.")


def _named_cells(
    path: Path,
    header_place: int | str,
    header: list[str],
    rows: Iterable[tuple[int | str, list[str]]],
    advice: str = "",
) -> Iterator[Row]:
    """``advice`` is for a row that is too wide. Without it, cells under no name are notes."""
    for name in find_columns(header).names.values():
        if list(map(plain_name, header)).count(plain_name(name)) > 1:
            raise UserError(f"{path}:{header_place}: two columns are called '{name}'")
    width, padding = max(i for i, name in enumerate(header) if name) + 1, [""] * len(header)
    for place, cells in rows:
        if advice and any(cells[width:]):
            raise UserError(f"{path}:{place}: more cells than the header has.{advice}")
        if any(cells[:width]) and cells != header:
            yield place, dict(zip(header, cells + padding, strict=False))


def _read_lj_speech(path: Path, lines: list[str]) -> Iterator[Row]:
    """``name|text|normalized text`` with no header, or as speech synthesisers have it, with a speaker for one text."""
    rows = {
        number: [cell.strip() for cell in line.split("|")] for number, line in enumerate(lines, 1) if line.strip("| \t")
    }
    if 2 * sum(len(cells) > 1 for cells in rows.values()) <= len(rows):
        raise _no_header(path)
    for number, cells in rows.items():
        if len(cells) < 2 or any(cells[3:]):
            raise UserError(
                f"{path}:{number}: expected a clip's name and its text, as NAME|TEXT or NAME|TEXT|NORMALIZED"
            )
    speaker = next((column for column in (1, 2) if _holds_speakers(list(rows.values()), column)), None)
    for number, cells in rows.items():
        texts = [cell for column, cell in enumerate(cells) if column not in (0, speaker) and cell]
        yield number, {"path": cells[0], "text": texts[-1] if texts else "", "speaker": speaker and cells[speaker]}


def _holds_speakers(rows: Sequence[list[str]], column: int) -> bool:
    """Speakers are single words: numbers, or fewer than the texts beside them."""
    if not all(
        len(cells) > 2 and cells[2] and len(cells[column].split()) == 1 and cells[1] != cells[2] for cells in rows
    ):
        return False
    values, others = ({cells[index] for cells in rows} for index in (column, 3 - column))
    return len(values) < len(others) or all(map(str.isdigit, values))


def _no_header(path: Path) -> UserError:
    return UserError(
        f"{path}: found no header row that names the audio column. "
        f"Call it one of: {', '.join(COLUMNS['audio'][:4])}; and the transcript's: {', '.join(COLUMNS['text'][:3])}."
    )


def _find_header(lines: list[str]) -> tuple[int, str, list[str]] | None:
    """The first row that names an audio column. Spreadsheets put titles above it, and may use semicolons."""
    lone_header = None
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], start=1):
        for delimiter in "\t,;|":
            cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
            # In LJ Speech, a text's commas may set off a word such as "source".
            if "audio" in find_columns(cells).names and (delimiter == "|" or "|" not in line):
                if sum(map(bool, cells)) > 1:
                    return number, delimiter, cells
                lone_header = number, delimiter if len(cells) > 1 else "\t", cells
    return lone_header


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
