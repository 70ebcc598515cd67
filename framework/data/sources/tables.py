"""Rows of CSV, TSV and JSON Lines files."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from framework.data.audio_files import is_audio_name
from framework.data.sources.columns import COLUMNS, find_columns, plain_name
from framework.utils.errors import UserError
from framework.utils.files import read_lines, read_text

_MAX_TITLE_LINES = 20
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_OPEN_QUOTE = re.compile(r'"(?:[^"]|"")*')
_MAX_CELL_LINES = 20

Row = tuple[int, dict[str, Any]]  # line number, and cells by the name of their column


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
        yield number, record


def read_delimited(path: Path) -> Iterator[Row]:
    lines = read_text(path).split("\n")
    header_line, delimiter, header = _find_header(path, lines)
    for name in find_columns(header).names.values():
        if list(map(plain_name, header)).count(plain_name(name)) > 1:
            raise UserError(f"{path}:{header_line}: two columns are called '{name}'")
    for number, cells in _split_rows(path, lines, header_line, delimiter):
        if not any(cells) or cells == header:
            continue
        if any(cells[max(i for i, name in enumerate(header) if name) + 1 :]):
            raise UserError(
                f"{path}:{number}: more cells than the header has. Text that holds a {delimiter!r} needs quotes."
            )
        yield number, dict(zip(header, cells + [""] * len(header), strict=False))


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first row that names an audio column. Spreadsheets put titles above it, and may use semicolons."""
    lone_header = None
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], start=1):
        for delimiter in "\t,;|":
            cells = [cell.strip().strip('"') for cell in line.split(delimiter)]
            if "audio" in find_columns(cells).names:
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
