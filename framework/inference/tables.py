"""Results as lines of JSON, or as CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

_FORMULA_STARTS = ("=", "+", "-", "@")


def json_line(result: Mapping[str, Any]) -> str:
    return json.dumps(result, ensure_ascii=False) + "\n"


def nested_csv_table(results: Iterable[Mapping[str, Any]]) -> str:
    """A column for every key of any result. A nested dict gives ones such as ``scores.en``, and a list is JSON."""
    rows = [dict(_flattened(result)) for result in results]
    return csv_table(list(dict.fromkeys(name for row in rows for name in row)), rows) if rows else ""


def csv_table(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    """A header and the rows. A cell is empty where its row lacks the column."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_cell(" ".join(name.split())) for name in columns)
    writer.writerows([_cell(row.get(name)) for name in columns] for row in rows)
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
