"""Results as CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterator, Mapping
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_with_header(result: Mapping[str, Any]) -> str:
    """Two lines. A nested dict gives columns such as ``scores.en``, and a list is one cell of JSON."""
    cells, text = dict(_flattened(result)), io.StringIO()
    header = [" ".join(name.split()) for name in cells]
    csv.writer(text, lineterminator="\n").writerows([map(_cell, header), map(_cell, cells.values())])
    return text.getvalue()


def _flattened(result: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in result.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = value.replace("\r\n", "\n").replace("\r", "\n")  # the writer quotes only its own kind of line end
    return "'" + text if text.lstrip().startswith(_FORMULA_STARTS) else text
