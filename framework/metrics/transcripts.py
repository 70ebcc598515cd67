"""Reading the transcripts to be scored: lines of ``ID TEXT``, or JSON Lines."""

import json
import re
from pathlib import Path

from framework.data.utterance import as_id
from framework.utils.errors import UserError
from framework.utils.files import read_lines

_JSON_START = re.compile(r"""\s*(?:[\[{]\s*)+(?:["'\]}]|$)""")  # unlike an id such as [laugh]-1


def read_transcripts(path: Path) -> dict[str, str]:
    """Texts by id. All are needed in memory, so ``read_table``'s index on disk would only cost time."""
    lines = list(read_lines(path))
    is_json = any(_JSON_START.match(line) for _, line in lines)
    texts: dict[str, str] = {}
    first_lines: dict[str, int] = {}
    for number, line in lines:
        uid, *text = _id_and_text(line, f"{path}:{number}") if is_json else line.split(maxsplit=1)
        if (first := first_lines.setdefault(uid, number)) != number:
            raise UserError(f"{path}:{number}: duplicate id '{uid}', first on line {first}")
        texts[uid] = "".join(text).strip()
    return texts


def _id_and_text(line: str, place: str) -> list[str]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    match record:
        case {"id": str() | int() as uid, "text": str() as text}:
            return [as_id(str(uid)), text.encode(errors="replace").decode()]  # JSON can hold half a character
    raise UserError(
        f"{place}: expected a JSON object with 'id' and 'text' on each line, as `transcribe --format json` writes, "
        "or only lines of 'ID TEXT'."
    )
