"""``transcribe --live``: from the microphone or standard input to the terminal."""

import argparse
import io
import json
import logging
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from typing import Any

from framework.cli.shared import load_model
from framework.config.argument_types import positive_int
from framework.config.options import add_options, read_options
from framework.config.parser import ArgumentParser
from framework.inference.options import LiveOptions
from framework.inference.results import LiveResult
from framework.text.scripts import display_width
from framework.utils.console import logs_shown, printable
from framework.utils.errors import UserError

logger = logging.getLogger(__name__)

LIVE_FLAGS = ("pause_seconds", "partials", "microphone", "raw_rate")
_FILE_FLAGS = (
    "output_dir",
    "output_file",
    "overwrite",
    "audio_track",
    "allow_pipes",
    "max_line_width",
    "max_cue_seconds",
)
_CLEAR_LINE = "\r\x1b[K"


def add_live_arguments(parser: ArgumentParser) -> None:
    group = add_options(parser, LiveOptions, "live recognition")
    group.add_argument("--live", action="store_true", help="listen to the microphone or, with -, to standard input")
    group.add_argument(
        "--microphone",
        type=lambda name: int(name) if name.isdecimal() else name,
        metavar="NAME",
        help="its number or a part of its name; by default the system's",
    )
    group.add_argument(
        "--raw_rate", type=positive_int, metavar="HZ", help="standard input is 16-bit mono with no header, at this rate"
    )


def run_live(args: argparse.Namespace, given: set[str], settings: dict[str, Any]) -> int:
    options, is_piped = read_options(LiveOptions, args), bool(args.inputs)
    _check_call(args, given)

    from framework.data.live_input import Microphone, read_pipe

    if is_piped:
        _widen_pipe()
    else:
        with Microphone(args.microphone):  # before a model is downloaded in vain
            pass

    from framework.inference.live import LiveRecognizer

    recognizer = load_model(args.model, args, "transcribe")
    shows_partials = args.format == "text" and sys.stderr.isatty()
    keywords = asdict(options) | {"partials": options.partials and (shows_partials or args.format == "json")}
    with ExitStack() as stack:
        pieces: Iterable[Any]
        if is_piped:
            # Unbuffered, so that a read gives what has come, and so that one still waiting holds no lock at exit.
            rate, pieces = read_pipe(io.FileIO(sys.stdin.fileno(), closefd=False), args.raw_rate)
        else:
            pieces = microphone = stack.enter_context(Microphone(args.microphone))
            rate = microphone.sample_rate
        live = LiveRecognizer(recognizer, rate, **keywords, **settings)
        signals = stack.enter_context(_stopped_by_signals(live.stop if is_piped else microphone.stop))
        logger.info("Listening. Press Ctrl-C to stop.")
        stack.enter_context(logs_shown(logging.WARNING))  # a progress bar would overwrite the partial text
        for result in live.transcribe(pieces):
            if shows_partials:
                _show_partial(result["text"] if result["type"] == "partial" else "")
            _print(result, args.format)
    # A microphone has no other end than a signal.
    return 128 + signals[0] if signals and is_piped else 0


def _check_call(args: argparse.Namespace, given: set[str]) -> None:
    if [str(path) for path in args.inputs] not in ([], ["-"]):
        raise UserError("--live takes no file. Give - for standard input, or nothing for the microphone.")
    if args.format not in ("text", "json"):
        raise UserError("--live writes text or json. For subtitles, record the audio and transcribe the file.")
    for name in sorted(given.intersection(_FILE_FLAGS)):
        raise UserError(f"--{name} does not apply to --live, which writes to standard output")
    if args.inputs and args.microphone is not None:
        raise UserError("give --microphone or -, not both")
    if args.raw_rate and not args.inputs:
        raise UserError("--raw_rate is for standard input. Add - as the input.")
    if args.inputs and sys.stdin.isatty():
        raise UserError(
            "- reads audio from a pipe, but standard input is the terminal. Leave it out for the microphone."
        )


def _widen_pipe() -> None:
    """A recorder drops audio once the pipe is full, which at its usual size is long before the model has loaded."""
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):  # it is a file
            fcntl.fcntl(sys.stdin.fileno(), fcntl.F_SETPIPE_SZ, 1 << 20)


def _print(result: LiveResult, format_name: str) -> None:
    if format_name == "json":
        print(json.dumps(result, ensure_ascii=False), flush=True)
    elif result["type"] == "final" and result["text"]:
        print(f"[{result['start']:.2f} - {result['end']:.2f}] {result['text']}", flush=True)


def _show_partial(text: str) -> None:
    """Redraw the last line with as much of the text's end as fits, since a line that wraps cannot be cleared."""
    text, room = printable(text), shutil.get_terminal_size().columns - 3  # the terminal echoes ^C after it
    while text and display_width(text) > room:
        text = text[1:]
    print(_CLEAR_LINE + text, end="", file=sys.stderr, flush=True)


@contextmanager
def _stopped_by_signals(stop: Callable[[], None]) -> Iterator[list[int]]:
    """The first Ctrl-C or SIGTERM ends the audio, and is added to the list. A second one has its usual effect."""
    received: list[int] = []

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def handle(number: int, _: Any) -> None:
        received.append(number)
        restore()
        threading.Thread(target=stop).start()  # this thread may have been caught holding the recogniser's lock

    usual = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        restore()
