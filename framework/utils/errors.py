"""Errors that reach the user as one message, without a traceback."""

import difflib
import logging
import os
import sqlite3
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from framework.utils.console import printable

CRASH_STATUS = 70


class UserError(Exception):
    """A mistake in a call, a config or a file."""

    exit_status = 2


class ClipError(UserError):
    """A fault in one clip. Commands report it by id and carry on with the others."""

    exit_status = 1


class ShardError(ClipError):
    """A shard that is missing or cut short, which costs far more than the one clip that met it."""


class TrainingError(UserError):
    """A run that cannot usefully continue."""

    exit_status = 1


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a sentence that names the closest known word, or all of them."""
    candidates = sorted(known)
    if close := difflib.get_close_matches(word, candidates, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(candidates)}." if 0 < len(candidates) <= 30 else "See --help."


def first_few(items: Sequence[str], limit: int = 5) -> str:
    """Join the first items of a list that may be too long for a message."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@contextmanager
def as_user_errors() -> Iterator[None]:
    """A file that cannot be read or written is for the user to mend too."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(str(error)) from error
    except sqlite3.Error as error:
        advice = "It is kept in the temporary folder and in an experiment's cache/, which is safe to delete."
        raise UserError(f"cannot index the data: {error}. {advice}") from error


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Turn a user's mistake into a logged message and an exit status."""
    try:
        with as_user_errors():
            yield
    except BrokenPipeError:
        # The reader (`| head`) has gone. Python flushes stdout at exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except UserError as error:
        logging.getLogger("framework").error("%s", error)
        sys.exit(error.exit_status)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:
        # Python's own status would be 1, which here means that the other inputs are done.
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        sys.exit(CRASH_STATUS)
