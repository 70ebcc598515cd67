"""Reading the transcripts to be scored: lines of ``ID TEXT``, or JSON."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from framework.data.utterance import as_id
from framework.utils.errors import UserError
from framework.utils.files import read_lines, read_text

_JSON_START = re.compile(r"""\[?\{?(?:["']|\]?$)|\{\}""")
_NOT_SPACE = re.compile(r"[^\s\ufeff]")
_ADVICE = "Give objects with 'id' and 'text', as `transcribe --format json` writes them, or lines of 'ID TEXT'."


def read_transcripts(path: Path) -> dict[str, str]:
    """Texts by id. JSON may be objects with ``id`` and ``text``, one a line or in a list, or one object of texts."""
    problems: list[str] = []
    texts: dict[str, str] = {}
    first_lines: dict[str, int] = {}
    for number, line in read_lines(path):  # all are needed in memory, so read_table's index on disk would only cost
        uid, *text = line.split(maxsplit=1)
        texts[uid] = "".join(text).strip()
        if (first := first_lines.setdefault(uid, number)) != number:
            problems.append(f"{path}:{number}: duplicate id '{uid}', first on line {first}")
    if any(uid.startswith(("[", "{")) and _JSON_START.match(uid) for uid in texts):
        if not path.is_file():
            raise UserError(f"{path} holds JSON, which cannot be read from a pipe. Save it as a file.")
        return _read_json(path)
    if problems:
        raise UserError(problems[0])
    return texts


def _read_json(path: Path) -> dict[str, str]:
    records = [record for value in _json_values(path) for record in (value if isinstance(value, list) else [value])]
    if len(records) == 1 and isinstance(records[0], dict) and "text" not in records[0]:
        records = [{"id": uid, "text": text} for uid, text in records[0].items()]
    texts: dict[str, str] = {}
    for number, record in enumerate(records, start=1):
        uid, text = (record.get("id"), record.get("text")) if isinstance(record, dict) else (None, None)
        if not isinstance(uid, str | int) or not isinstance(text, str):
            lacking = "text" if isinstance(uid, str | int) else "id"
            raise UserError(f"{path}: JSON record {number} has no '{lacking}'. {_ADVICE}")
        if (uid := as_id(str(uid))) in texts:
            raise UserError(f"{path}: JSON record {number} has the duplicate id '{uid}'")
        texts[uid] = text.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair
    return texts


def _json_values(path: Path) -> Iterator[Any]:
    content, decoder, position = read_text(path), json.JSONDecoder(), 0
    while (start := _NOT_SPACE.search(content, position)) is not None:
        try:
            value, position = decoder.raw_decode(content, start.start())
        except json.JSONDecodeError as error:
            raise UserError(f"{path}:{error.lineno}: the JSON is not valid: {error.msg}. {_ADVICE}") from None
        except (RecursionError, ValueError) as error:  # nested too deeply, or an enormous number
            raise UserError(f"{path}: the JSON cannot be read: {error}") from None
        yield value
