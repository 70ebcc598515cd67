"""What reaches the terminal: logs and progress bars on standard error, and no raw control character anywhere."""

import logging
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO, TypeVar

from tqdm import tqdm

# All but tab and newline; the two that reverse the text after them; and the bytes of a name that is not UTF-8.
_CONTROLS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]")
_COMPUTING_SECONDS = 0.05  # a result that takes longer to come was not ready yet

Result = TypeVar("Result")


def printable(text: str) -> str:
    """Write out what a terminal would act on, in JSON's way, so that JSON stays valid."""
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class _Terminal:
    """Standard output where a person reads it."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        self.stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def guarded_terminal() -> Iterator[None]:
    """Make whatever is printed to a terminal printable. Results in a file or a pipe are data, and stay exact."""
    with redirect_stdout(_Terminal(sys.stdout) if sys.stdout.isatty() else sys.stdout):
        yield


def print_coloured(text: str) -> None:
    """Print text with colour codes. The user's names and words in it must have been through ``printable``."""
    print(text, end="", flush=True, file=sys.stdout.stream if isinstance(sys.stdout, _Terminal) else sys.stdout)


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        write = tqdm.write if sys.stderr.isatty() else print
        record.msg, record.args = printable(record.getMessage()), None  # for the handlers after this one too
        write(prefix + record.msg, file=sys.stderr)


class _WholeLines:
    """Takes a bar's redrawing, and writes each state as a line, as suits a log file."""

    def write(self, text: str) -> None:
        if text := text.replace("\x1b[A", "").strip():
            print(text, file=sys.stderr)


def show_logs(level: int = logging.INFO) -> None:
    logger = logging.getLogger("framework")
    logger.setLevel(level)
    if not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(_ConsoleHandler())


@contextmanager
def logs_shown(level: int) -> Iterator[None]:
    """``show_logs`` for a while."""
    logger = logging.getLogger("framework")
    old_level, old_handlers = logger.level, list(logger.handlers)
    show_logs(level)
    added = [handler for handler in logger.handlers if handler not in old_handlers]
    try:
        yield
    finally:
        logger.setLevel(old_level)
        for handler in added:
            logger.removeHandler(handler)


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """A progress bar that appears only for slow work, and updates rarely when redirected to a file."""
    interval, file = (0.5, sys.stderr) if sys.stderr.isatty() else (20.0, _WholeLines())
    options |= {"disable": not logging.getLogger("framework").isEnabledFor(logging.INFO), "file": file}
    options |= {"desc": printable(description), "mininterval": interval, "maxinterval": 60, "delay": interval}
    return tqdm(items, leave=False, **options)


def audio_progress() -> tqdm:
    """A count of the seconds of audio that a model has heard, under the bar of the clips."""
    return progress(None, "Audio done", position=1, bar_format="{desc}: {n:.0f} s in {elapsed}")


def clip_progress(results: Iterable[Result], description: str, total: int) -> Iterator[Result]:
    """A bar for results that come in bursts, since clips are read ahead. The time left goes by whole bursts."""
    layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"
    with progress(None, description, total=total, miniters=1, bar_format=layout) as bar:
        if sys.stderr.isatty():
            bar.mininterval = 0  # it is cleared for each result, and must stand again during the next wait
        start = asked = time.monotonic()
        for done, result in enumerate(results):
            now = time.monotonic()
            if done and now - asked > _COMPUTING_SECONDS:
                left = max((asked - start) * total / done - (now - start), 0)
                bar.set_postfix_str(f"{tqdm.format_interval(left)} left", refresh=False)
            bar.clear()
            yield result
            bar.update()
            asked = time.monotonic()
