"""Logs and progress bars, all on standard error."""

import logging
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


class _ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        tqdm.write(prefix + record.getMessage(), file=sys.stderr)


def show_logs(level: int = logging.INFO) -> None:
    logger = logging.getLogger("framework")
    logger.setLevel(level)
    if not any(isinstance(handler, _ConsoleHandler) for handler in logger.handlers):
        logger.addHandler(_ConsoleHandler())


def progress(items: Iterable[Any] | None, description: str, **options: Any) -> tqdm:
    """A progress bar that appears only for slow work, and updates rarely when redirected to a file."""
    interval = 0.5 if sys.stderr.isatty() else 20.0
    options.setdefault("disable", not logging.getLogger("framework").isEnabledFor(logging.INFO))
    return tqdm(items, desc=description, mininterval=interval, delay=interval, leave=False, **options)
