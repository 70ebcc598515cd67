"""Running each check in a process of its own, so that a crash or a hang ends only that check.

The processes are forked, which is safe for CUDA as long as this one never starts it.
"""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import psutil

from framework.utils.errors import first_line

PASSED, FAILED, TIMED_OUT, NOT_RUN = "passed", "FAILED", "TIMED OUT", "NOT RUN"
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Check:
    title: str
    work: Callable[[Path], Any]  # gets an empty folder, and returns what JSON can hold
    seconds: float  # after which it is stopped


@dataclass(frozen=True)
class Outcome:
    title: str
    status: str
    result: Any = ""  # or what went wrong, in a line
    seconds: float = 0.0
    log: str = ""


class _Running:
    def __init__(self, check: Check, scratch: Path, deadline: float) -> None:
        self.check, self.started = check, time.monotonic()
        self.deadline = min(deadline, self.started + check.seconds)
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        self.log_path, self.result_path = self.folder.with_suffix(".log"), self.folder.with_suffix(".json")
        self.log_path.touch()
        self.process = multiprocessing.get_context("fork").Process(target=self._work)
        self.process.start()

    def _work(self) -> None:
        sys.stdout = sys.stderr = self.log_path.open("a", buffering=1)
        for descriptor in (1, 2):
            os.dup2(sys.stderr.fileno(), descriptor)
        try:
            status, result = PASSED, self.check.work(self.folder)
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            status, result = FAILED, f"{type(error).__name__}: {first_line(error)}"
        self.result_path.write_text(json.dumps([status, result]))

    def has_ended(self) -> bool:
        return not self.process.is_alive() or time.monotonic() > self.deadline

    def stop(self) -> Outcome:
        """End it with all that it has started, and say how it went."""
        if self.process.is_alive():
            for process in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.kill()
            self.process.join(5)  # one that hangs in a driver cannot be killed
            status, result = TIMED_OUT, "it was stopped"
        elif code := self.process.exitcode:
            status, result = FAILED, f"it crashed: {signal.strsignal(-code) if code < 0 else f'exit status {code}'}"
        elif self.result_path.exists():
            status, result = json.loads(self.result_path.read_text())
        else:
            status, result = FAILED, "it ended without a result"
        log = self.log_path.read_text(errors="replace")
        return Outcome(self.check.title, status, result, time.monotonic() - self.started, log)


def run_checks(checks: Sequence[Check], scratch: Path, jobs: int, deadline: float) -> Iterator[Outcome]:
    """Yield an outcome for each check as it ends. Nothing runs past the deadline, a time of ``time.monotonic``."""
    waiting, running = list(checks), list[_Running]()
    try:
        while running or (waiting and time.monotonic() < deadline):
            while waiting and len(running) < jobs and time.monotonic() < deadline:
                running.append(_Running(waiting.pop(0), scratch, deadline))
            wait([each.process.sentinel for each in running], _POLL_SECONDS)
            for each in [each for each in running if each.has_ended()]:
                running.remove(each)
                yield each.stop()
    finally:
        for each in running:
            each.stop()
    for check in waiting:
        yield Outcome(check.title, NOT_RUN, "no time was left")
