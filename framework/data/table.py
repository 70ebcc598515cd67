"""``ID VALUE`` files, indexed on disk so that memory does not grow with them."""

import itertools
import sqlite3
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from framework.data.utterance import Report, refuse
from framework.utils.console import progress
from framework.utils.files import read_lines

_LINES_AT_ONCE = 2000


class Entry(NamedTuple):
    value: str
    line: int


class Table:
    """Entries by id, in a temporary SQLite file of which a few megabytes are held in memory."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.executescript(
            "PRAGMA journal_mode = OFF; "
            "CREATE TABLE entries (id TEXT PRIMARY KEY, value TEXT, line INTEGER, sort_key INTEGER)"
        )

    def add(self, key: str, value: str, line: int = 0, sort_key: int = 0) -> Entry | None:
        """Add an entry, or return the one that already has this id."""
        row = key, value, line, sort_key
        added = self._db.execute("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?)", row).rowcount
        return None if added else self.get(key)

    def add_lines(self, entries: Sequence[tuple[str, str, int]]) -> bool:
        """Add ids with their values and lines. Return whether all were new."""
        added = self._db.executemany("INSERT OR IGNORE INTO entries VALUES (?, ?, ?, 0)", entries).rowcount
        return added == len(entries)

    def get(self, key: str) -> Entry | None:
        row = self._db.execute("SELECT value, line FROM entries WHERE id = ?", (key,)).fetchone()
        return row and Entry(*row)

    def value(self, key: str) -> str | None:
        row = self._db.execute("SELECT value FROM entries WHERE id = ?", (key,)).fetchone()
        return row and row[0]

    def items(self, order: str = "rowid") -> Iterator[tuple[str, Entry]]:
        """As they were added, or in the order of the columns ``id`` and ``sort_key``."""
        for key, value, line in self._db.execute(f"SELECT id, value, line FROM entries ORDER BY {order}"):
            yield key, Entry(value, line)

    def values_under(self, prefix: str) -> list[str]:
        """Of the ids that begin with an ASCII prefix."""
        rows = self._db.execute("SELECT value FROM entries WHERE id >= ? AND id < ?", (prefix, prefix + "\x7f"))
        return [value for (value,) in rows]

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __len__(self) -> int:
        return self._db.execute("SELECT coalesce(max(rowid), 0) FROM entries").fetchone()[0]


def read_table(path: Path, report: Report = refuse) -> Table:
    """Read ``ID VALUE`` lines. The value may hold spaces, or be empty."""
    table = Table()
    lines = iter(progress(read_lines(path), f"Reading {path.name}", unit="line"))
    while entries := [_entry(*line) for line in itertools.islice(lines, _LINES_AT_ONCE)]:
        if table.add_lines(entries):
            continue
        for key, _, number in entries:
            if (first := table.get(key)) and first.line != number:
                report(f"{path}:{number}: duplicate id '{key}', first on line {first.line}")
    return table


def _entry(number: int, line: str) -> tuple[str, str, int]:
    fields = line.split(maxsplit=1)
    return fields[0], fields[1].strip() if len(fields) > 1 else "", number
