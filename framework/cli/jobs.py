"""A command over many clips: shared out among torchrun's ranks, and continued after an interruption."""

import argparse
import hashlib
import json
import logging
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from framework.data.table import Table
from framework.data.utterance import Utterance
from framework.train.distributed import World, join_world
from framework.utils.console import show_logs
from framework.utils.errors import UserError
from framework.utils.files import atomic_path, exclusive, write_file

logger = logging.getLogger(__name__)

# Flags that change no result.
_FREE = ("device", "batch_size", "overwrite", "inputs", "input", "output_file", "output_dir", "config")


class Job:
    """Results go to a file for each clip, to one file, or to standard output.

    For files, each rank also notes them in a journal, under a key that changes with the clip and the settings.
    """

    def __init__(
        self, args: argparse.Namespace, clips: Sequence[Utterance], paths: Mapping[str, Path], world: World
    ) -> None:
        self.clips, self.paths, self.world = clips, paths, world
        self.output_file: Path | None = args.output_file
        self.journal = self.output_file and Path(f"{self.output_file}.unfinished")
        if paths:
            self.journal = args.output_dir / ".unfinished"
        settings = {name: value for name, value in vars(args).items() if name not in _FREE}
        files = [*_model_files(args.model), *(value for value in settings.values() if isinstance(value, str | Path))]
        self._settings = repr([settings, *map(_stamp, files)])
        # Rank 0 collects the results by these, and another rank may see other times on the same files.
        self._keys = world.on_main(lambda: {clip.id: self._key(clip) for clip in clips if self.journal})
        self._own: dict[str, str] = {}
        self._file: TextIO | None = None

    def remaining(self, overwrite: bool) -> list[int]:
        """The numbers of the clips that no earlier attempt has finished."""
        results, ours = self._read_journal()
        targets = [self.output_file, *(path for uid, path in self.paths.items() if ascii(uid) not in ours)]
        if not overwrite and (taken := next((path for path in targets if path and path.exists()), None)):
            flag = "--output_dir" if self.paths else "--output_file"
            raise UserError(f"{taken} exists. Choose another {flag}, or pass --overwrite.")
        remaining = []
        for number, clip in enumerate(self.clips):
            if (output := results.value(self._keys[clip.id]) if self.journal else None) is None:
                remaining.append(number)
            elif (path := self.paths.get(clip.id)) and not (path.exists() and path.read_bytes() == output.encode()):
                write_file(path, output)
        if done := len(self.clips) - len(remaining):
            logger.info("Continuing: %d of %d clips are done.", done, len(self.clips))
        return remaining

    def deliver(self, clip: Utterance, output: str) -> None:
        output = output.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8
        if self.journal:
            self._file = self._file or (self.journal / f"{uuid.uuid4().hex}.jsonl").open("w", encoding="ascii")
            print(json.dumps([self._keys[clip.id], clip.id, output]), file=self._file, flush=True)
            if self.paths:
                write_file(self.paths[clip.id], output)
        elif self.world.size > 1:
            self._own[clip.id] = output
        else:
            print(output, end="", flush=True)

    def finish(self, failures: int) -> int:
        """Put the results together in the order of the inputs, and return the exit status. Every rank must call it."""
        if self._file:
            self._file.close()
        self.world.wait()
        outputs = {uid: output for own in self.world.gather(self._own) for uid, output in own.items()}
        (has_failures,) = self.world.any(failures > 0)
        if not self.world.is_main:
            return 0  # at any other status, torchrun would end rank 0 while it writes
        print("".join(outputs.get(clip.id, "") for clip in self.clips), end="")
        if self.output_file:
            results, _ = self._read_journal()
            with atomic_path(self.output_file) as partial, partial.open("w", encoding="utf-8") as file:
                file.writelines(results.value(self._keys[clip.id]) or "" for clip in self.clips)
        if self.journal:
            shutil.rmtree(self.journal)
        return int(has_failures)

    def _key(self, clip: Utterance) -> str:
        identity = self._settings, clip.id, clip.audio, clip.text, _stamp(clip.audio.location)
        return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]

    def _read_journal(self) -> tuple[Table, Table]:
        """The outputs by key, and the ids that they belong to."""
        results, ids = Table(), Table()
        for path in self.journal.glob("*.jsonl") if self.journal else ():
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # a kill can cut the last line short
                    key, uid, output = json.loads(line)
                    results.add(key, output, 0)
                    ids.add(ascii(uid), "", 0)
        return results, ids


def _model_files(name: str) -> list[Path]:
    """Of an experiment, only its model counts: logs and results come and go beside it."""
    return sorted(Path(name).glob("model/*")) or sorted(filter(Path.is_file, Path(name).glob("*.*")))


def _stamp(name: str | Path) -> tuple[int, int] | None:
    """What changes when a file does."""
    return ((status := os.stat(name)).st_size, status.st_mtime_ns) if os.path.isfile(name) else None


@contextmanager
def open_job(
    args: argparse.Namespace, clips: Sequence[Utterance], paths: Mapping[str, Path]
) -> Iterator[tuple[Job, list[Utterance]]]:
    """Yield the job and this rank's clips. ``paths`` has each id's own file, or is empty."""
    if args.output_file and args.output_file.exists() and not args.output_file.is_file():
        raise UserError(f"--output_file {args.output_file} is not an ordinary file. Give a file's name.")
    with join_world(args.device) as world, ExitStack() as held:
        show_logs(logging.INFO if world.is_main else logging.WARNING)
        job = Job(args, clips, paths, world)

        def begin() -> list[int]:
            if job.journal:
                held.enter_context(exclusive(job.journal, f"another command is writing {job.journal}"))
                held.callback(_remove_if_unused, job.journal)
            return job.remaining(args.overwrite)

        yield job, [clips[number] for number in world.on_main(begin)[world.rank :: world.size]]


def _remove_if_unused(journal: Path) -> None:
    if not any(journal.glob("*.jsonl")):
        shutil.rmtree(journal, ignore_errors=True)
