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
# How the files begin that people give in place of a list or a manifest.
_BINARY_KINDS = {
    rb"PAR1": "a Parquet file",
    rb"ARROW1|FEA1|\xff{4}": "an Arrow file",
    rb"PK\x03\x04.*(xl/|opendocument\.spreadsheet)": "a spreadsheet",
    rb"PK\x03\x04.*(word/|opendocument\.text)": "a word processor's document",
    rb"PK\x03\x04": "a zip archive",
    rb"\xd0\xcf\x11\xe0": "an Excel or Word file",
    rb"\x1f\x8b": "compressed with gzip",
    rb"BZh[1-9]|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!": "a compressed archive",
    rb".{257}ustar": "a tar archive",
    rb"%PDF": "a PDF file",
    rb"SQLite format": "an SQLite database",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"RIFF|RF64|FORM|fLaC|OggS|ID3|\xff[\xf1-\xf3\xf9-\xfb]|NIST_1A|....ftyp|\x1a\x45\xdf\xa3": "audio or video",
}


def _pieces(path: Path) -> Iterator[tuple[int, str]]:
    """Yield a UTF-8 file's lines with their numbers, each ending in ``\\n``. A line above the limit comes in parts."""
    number = 1
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            while piece := file.readline(MAX_LINE + 1):
                if _NOT_TEXT.search(piece):
                    if kind := _binary_kind(path):
                        raise UserError(f"{path} is {kind}. Text is needed here; for a table, CSV, TSV or JSON Lines.")
                    raise UserError(f"{path}:{number}: not UTF-8 text. Save the file as UTF-8.")
                yield number, piece
                number += piece.endswith("\n")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def _binary_kind(path: Path) -> str | None:
    if not path.is_file():  # a pipe cannot be read again
        return None
    with path.open("rb") as file:
        head = file.read(1 << 16)
    return next((kind for start, kind in _BINARY_KINDS.items() if re.match(start, head, re.DOTALL)), None)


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


def encode_text(content: str | bytes) -> bytes:
    """As UTF-8, which a file's name within the text need not be."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def write_file(path: Path, content: str | bytes) -> None:
    """For a path that is known to be free. ``framework.utils.outputs`` decides that for a user's folder."""
    with atomic_path(path) as partial:
        partial.write_bytes(encode_text(content))
