"""The sentences of text files and data directories, as a language model counts them."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from framework.data.kaldi import is_data_dir, read_values
from framework.metrics.error_rate import split_units
from framework.text.cleaner import TextCleaner, clean_plain_texts, without_readings
from framework.text.kneser_ney import RESERVED_WORDS
from framework.utils.console import progress
from framework.utils.errors import UserError
from framework.utils.files import read_lines

logger = logging.getLogger(__name__)

_NUMBERS_REMEMBERED = 1000
_LINES_EXAMINED, _FEWEST_IDS = 200, 3
_ID = re.compile(r"(?=.*\d)[!-~]+")
_MARK = re.compile("|".join(RESERVED_WORDS), re.IGNORECASE)
_TABLE_SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".srt", ".vtt", ".textgrid", ".scp", ".arpa")


def read_sentences(paths: Sequence[Path], cleaner: TextCleaner) -> Iterator[list[str]]:
    """The cleaned words of each line. In a script without spaces, each character is a word."""
    texts = itertools.chain.from_iterable([_read_texts(path) for path in paths])
    unread: dict[str, None] = {}
    has_words = False
    for text, cleaned in clean_plain_texts(progress(texts, "Reading", unit=" lines", unit_scale=True), cleaner):
        if cleaned is None:
            if len(unread) < _NUMBERS_REMEMBERED:
                unread.update(dict.fromkeys(cleaner.unread_numbers(text)))
            cleaned = cleaner.for_scoring(text)
        if words := split_units(cleaned, "word" if cleaned.isascii() else "mixed"):
            has_words = True
            yield words
    if not has_words:
        raise UserError(f"{paths[0]} has no words")
    if unread:
        logger.warning("these numbers stay as written: %s.", cleaner.describe_unread(list(unread)))


def _read_texts(path: Path) -> Iterable[str]:
    """A wrong kind of input is refused at once, and lines are read when they are needed."""
    if path.is_dir():
        if not (path / "text").is_file():
            advice = f"Give {path / 'train'}." if is_data_dir(path / "train") else "Give the files themselves."
            raise UserError(f"{path} is a folder without a file named text. {advice}")
        path = path / "text"
    elif path.suffix.lower() in _TABLE_SUFFIXES:
        raise UserError(
            f"{path} is not plain text with a sentence on each line. "
            "For a corpus's transcripts, give the data directory that `speechtask prepare` makes of it."
        )
    elif not (path.name == "text" and is_data_dir(path.parent)):
        return map(_without_marks, _plain_lines(path))
    return (_without_marks(without_readings(text)) for text in read_values(path).values())


def _plain_lines(path: Path) -> Iterator[str]:
    lines = (line for _, line in read_lines(path))
    first = list(itertools.islice(lines, _LINES_EXAMINED))
    starts = {line.split()[0] for line in first if len(line.split()) > 1}
    if len(starts) == len(first) >= _FEWEST_IDS and all(map(_ID.fullmatch, starts)):
        raise UserError(
            f"each line of {path} begins with an id, such as '{first[0].split()[0]}', which would be taken for words. "
            "Give a data directory, or remove the ids."
        )
    return itertools.chain(first, lines)


def _without_marks(text: str) -> str:
    """Text that was prepared for another toolkit may have <s> and the like, which are no words."""
    return _MARK.sub(" ", text) if "<" in text else text
