"""The ``speechtask`` command."""

import importlib
import io
import sys
from collections.abc import Sequence

from framework import __version__
from framework.utils.console import guarded_terminal, show_logs
from framework.utils.errors import UserError, exit_on_error, suggest
from framework.utils.process import limit_thread_spinning, skip_last_garbage_collection

COMMANDS = {
    "prepare": "turn a corpus in any common layout into a data directory",
    "check": "list every problem in a data directory",
    "train": "train a model",
    "transcribe": "turn audio of any length into text",
    "align": "time the words of a known text",
    "assess": "score how a known text was pronounced",
    "predict": "run a model of your own task",
    "evaluate": "score hypotheses against references",
    "compare": "score several models on several test sets",
    "lm": "build an n-gram language model from text",
    "export": "write a model in another format",
    "serve": "serve a model over HTTP, with OpenAI's audio API",
    "tutor": "practise Mandarin in the browser",
}


def main(argv: Sequence[str] | None = None) -> None:
    """Exit with 0, with 1 where some inputs failed, or with 2 for a wrong call."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or [""]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # results are data, in any locale
    show_logs()
    limit_thread_spinning()
    if argv is None:
        skip_last_garbage_collection()
    with exit_on_error(), guarded_terminal():
        if name == "--version":
            print(f"speechtask {__version__}")
        elif name in ("", "-h", "--help"):
            listing = "".join(f"  {command:<12}{summary}\n" for command, summary in COMMANDS.items())
            usage = f"usage: speechtask COMMAND ...\n\n{listing}\nSee `speechtask COMMAND --help`."
            print(usage, file=sys.stdout if name else sys.stderr)
            sys.exit(0 if name else 2)
        elif name not in COMMANDS:
            raise UserError(f"unknown command '{name}'. {suggest(name, COMMANDS)}")
        else:
            sys.exit(importlib.import_module(f"framework.cli.{name}").run(rest))
