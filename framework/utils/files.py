"""Reading users' text files, and writing files that are either whole or absent."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from framework.utils.errors import UserError


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with any line ending turned into ``\\n``."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None
    if "\0" in text:
        raise UserError(f"{path}: not UTF-8 text (it holds NUL bytes). Save the file as UTF-8.")
    return text


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and content of each line that is not blank."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        # Files joined with `cat` keep each part's byte-order mark.
        line = line.removeprefix("\ufeff")
        if line.strip():
            yield number, line


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` once it is completely on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_file(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
