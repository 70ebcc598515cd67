"""Reading users' text files, and writing files that are either whole or absent."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from framework.utils.errors import UserError

MAX_LINE = 4_000_000  # characters; a ten-hour transcript has 600,000
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def _pieces(path: Path) -> Iterator[tuple[int, str]]:
    """Yield a UTF-8 file's lines with their numbers, each ending in ``\\n``. A line above the limit comes in parts."""
    number = 1
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            while piece := file.readline(MAX_LINE + 1):
                if _NOT_TEXT.search(piece):
                    raise UserError(f"{path}:{number}: not UTF-8 text. Save the file as UTF-8.")
                yield number, piece
                number += piece.endswith("\n")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """Read a UTF-8 file, with any line ending turned into ``\\n``."""
    return "".join(piece for _, piece in _pieces(path))


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the number and content of each line that is not blank."""
    for number, piece in _pieces(path):
        if len(line := piece.removesuffix("\n")) > MAX_LINE:
            raise UserError(f"{path}:{number}: the line is too long; the limit is {MAX_LINE:,} characters")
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
        with writing(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Name the file when there is no room for it, which the system's error does not."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def exclusive(folder: Path, refusal: str) -> Iterator[None]:
    """Keep other processes that ask out of a folder, which is made if need be."""
    from filelock import FileLock, Timeout

    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(refusal) from None
    try:
        yield
    finally:
        lock.release()


def write_file(path: Path, content: str | bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
