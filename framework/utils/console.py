"""Logs and progress bars, all on standard error."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        write = tqdm.write if sys.stderr.isatty() else print
        write(prefix + record.getMessage(), file=sys.stderr)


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


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """A progress bar that appears only for slow work, and updates rarely when redirected to a file."""
    interval, file = (0.5, sys.stderr) if sys.stderr.isatty() else (20.0, _WholeLines())
    options |= {"disable": not logging.getLogger("framework").isEnabledFor(logging.INFO), "file": file}
    return tqdm(items, desc=description, mininterval=interval, maxinterval=60, delay=interval, leave=False, **options)
