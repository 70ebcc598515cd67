"""A command over many clips: shared out among torchrun's ranks, and continued after an interruption."""

import argparse
import hashlib
import json
import logging
import os
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO, TypeVar
from urllib.parse import quote

from framework.cli.shared import input_files, model_files, named_paths
from framework.data.table import Table
from framework.data.utterance import Utterance, choose_track
from framework.utils.console import clip_progress, print_coloured, show_logs
from framework.utils.errors import ClipError, UserError, first_few
from framework.utils.files import encode_text
from framework.utils.outputs import Outputs, record_names
from framework.utils.process import is_launched

if TYPE_CHECKING:
    from framework.train.distributed import World

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Flags that change no result.
_FREE = ("device", "batch_size", "overwrite", "inputs", "output_file", "output_dir", "config")
_EXTENSIONS = {"text": "txt", "textgrid": "TextGrid"}  # any other format's is its name
_ONE_CLIP_FORMATS = ("srt", "vtt", "textgrid")

# Makes one document of every clip's output, which is empty for a clip that failed.
Assemble = Callable[[Iterable[str]], Iterable[str]]


class _OneProcess:
    """What a job needs of a ``World``, where there is no other rank and so no need to import PyTorch."""

    rank, size, is_main = 0, 1, True

    def on_main(self, work: Callable[[], T]) -> T:
        return work()

    def gather(self, item: T) -> list[T]:
        return [item]

    def wait(self) -> None:
        pass


class Job:
    """Results go to a file for each clip, to one file, or to standard output.

    For files, each rank also notes them in a journal, under a key that changes with the clip and the settings. The
    journal lasts until every clip has succeeded.
    """

    def __init__(
        self,
        args: argparse.Namespace,
        clips: Sequence[Utterance],
        world: "World | _OneProcess",
        assemble: Assemble | None,
    ) -> None:
        self.clips, self.world, self.assemble = clips, world, assemble
        self.paths = paths = _output_paths(args, clips)
        self.is_coloured = False  # whether printed results hold colour codes
        self.failures: dict[str, str] = {}  # the messages by id: this rank's, and in ``finish`` every rank's
        self.output_file: Path | None = args.output_file
        inputs = self._inputs(args)
        self.outputs: Outputs | None = None
        if paths:
            name = world.on_main(lambda: _record_name(args.output_dir, paths.values()))
            self.outputs = Outputs(args.output_dir, name, args.overwrite, inputs, rank=world.rank)
        elif file := self.output_file:
            advice = "Choose another --output_file, or pass --overwrite."
            self.outputs = Outputs(file.parent, f"{file.name}.unfinished", args.overwrite, inputs, advice, world.rank)
        settings = {name: value for name, value in vars(args).items() if name not in _FREE}
        files = [*model_files(args.model), *(path for _, path in named_paths(settings))]
        self._settings = repr([settings, *map(_stamp, files)])
        # Rank 0 collects the results by these, and another rank may see other times on the same files.
        self._keys = world.on_main(lambda: {clip.id: self._key(clip) for clip in clips if self.outputs})
        self._own: dict[str, str] = {}
        self._journal: TextIO | None = None

    def remaining(self) -> list[int]:
        """The numbers of the clips that no earlier attempt has finished."""
        if not self.outputs:
            return list(range(len(self.clips)))
        results = _read_journal(self.outputs)
        remaining = [number for number, clip in enumerate(self.clips) if self._keys[clip.id] not in results]
        self.outputs.check(
            [self.output_file] if self.output_file else (self.paths[self.clips[n].id] for n in remaining)
        )
        if done := len(self.clips) - len(remaining):
            logger.info("Continuing: %d of %d clips are done.", done, len(self.clips))
        edited = []
        for uid, path in self.paths.items():
            output = results.value(self._keys[uid])
            if output is None or (path.is_file() and path.read_bytes() == output.encode()):
                continue
            if self.outputs.obstacle(path):
                edited.append(str(path))
            else:
                self.outputs.write(path, output)
        if edited:
            logger.warning("these have been changed since they were written, and are kept: %s", first_few(edited))
        return remaining

    def deliver(self, clip: Utterance, output: str) -> None:
        output = encode_text(output).decode()
        if self.outputs:
            if not self._journal:
                self.outputs.note(has_journal=True)  # without a record, its folder would not be kept
                self._journal = (self.outputs.state_folder / f"{uuid.uuid4().hex}.jsonl").open("w", encoding="ascii")
            print(json.dumps([self._keys[clip.id], output]), file=self._journal, flush=True)
            if self.paths:
                self.outputs.write(self.paths[clip.id], output)
        elif self.world.size > 1 or self.assemble:
            self._own[clip.id] = output
        elif self.is_coloured:
            print_coloured(output)
        else:
            print(output, end="", flush=True)

    def deliver_each(
        self, clips: Sequence[Utterance], results: Iterable[Any], write: Callable[[Any], str], description: str
    ) -> None:
        """Deliver each clip's result as ``write`` gives it, or report its ClipError."""
        for result, clip in zip(clip_progress(results, description, len(clips)), clips, strict=True):
            if isinstance(result, ClipError):
                logger.error("%s", result)
                self.failures[clip.id] = str(result)
            else:
                self.deliver(clip, write(result))

    def finish(self) -> int:
        """Put the results together in the order of the inputs, and return the exit status. Every rank must call it."""
        if self._journal:
            self._journal.close()
        self.world.wait()
        printed = {uid: output for own in self.world.gather(self._own) for uid, output in own.items()}
        self.failures = {uid: message for own in self.world.gather(self.failures) for uid, message in own.items()}
        if not self.world.is_main:
            return 0  # at any other status, torchrun would end rank 0 while it writes
        if not self.outputs:
            print("".join(self._joined(printed.get(clip.id, "") for clip in self.clips)), end="")
        if self.outputs and self.output_file:
            self._write_output_file(self.outputs, self.output_file)
        if self.outputs and not self.failures:
            # This call may have had only some of the clips of an unfinished job.
            self.outputs.forget(but=set(self.outputs.own_files()) - {self.output_file, *self.paths.values()})
        return int(bool(self.failures))

    def _write_output_file(self, outputs: Outputs, path: Path) -> None:
        results = _read_journal(outputs)
        if not any(key in results for key in self._keys.values()):
            logger.error("no clip succeeded, so %s was not written", path)
            return
        with outputs.replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
            file.writelines(self._joined(results.value(self._keys[clip.id]) or "" for clip in self.clips))

    def _joined(self, outputs: Iterable[str]) -> Iterable[str]:
        return (encode_text(piece).decode() for piece in self.assemble(outputs)) if self.assemble else outputs

    def _inputs(self, args: argparse.Namespace) -> Iterator[str | Path]:
        yield from (clip.audio.location for clip in self.clips)
        for path in input_files(args):
            # A data directory's `text` is no input where an earlier attempt at this job wrote it.
            if not (path == self.output_file and self.outputs and self.outputs.is_own(path)):
                yield path

    def _key(self, clip: Utterance) -> str:
        identity = self._settings, clip.id, clip.audio, clip.text, _stamp(clip.audio.location)
        return hashlib.sha256(ascii(identity).encode()).hexdigest()[:32]


def _output_paths(args: argparse.Namespace, clips: Sequence[Utterance]) -> dict[str, Path]:
    """Each clip's own file by its id, if there is a folder for them."""
    if folder := getattr(args, "output_dir", None):
        extension = _EXTENSIONS.get(args.format, args.format)
        return {clip.id: folder / f"{_file_name(clip.id)}.{extension}" for clip in clips}
    if args.format in _ONE_CLIP_FORMATS and len(clips) > 1:
        raise UserError(f"--format {args.format} needs a file for each of the {len(clips)} clips: add --output_dir")
    return {}


def _file_name(uid: str) -> str:
    """An id from a data directory may hold slashes, which must not lead out of the folder."""
    return "".join(quote(letter, safe="") if letter in "/\\:%" or letter < " " else letter for letter in uid)


def _record_name(folder: Path, paths: Collection[Path]) -> str:
    """That of the unfinished job that wrote some of these files, or a new one, so that jobs can share a folder."""
    for name in record_names(folder, "unfinished-"):
        with suppress(FileNotFoundError):  # it has just finished
            if any(map(Outputs(folder, name).has_written, paths)):
                return name
    return "unfinished-" + hashlib.sha256(os.fsencode(min(paths).name)).hexdigest()[:12]


def _read_journal(outputs: Outputs) -> Table:
    """The finished results, by key."""
    results = Table()
    for path in outputs.state_folder.glob("*.jsonl"):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # a kill can cut the last line short
                key, output = json.loads(line)
                results.add(key, output, 0)
    return results


def _stamp(name: str | Path) -> tuple[int, int] | None:
    """What changes when a file does."""
    return ((status := os.stat(name)).st_size, status.st_mtime_ns) if os.path.isfile(name) else None


def _join_ranks(device: str) -> "AbstractContextManager[World | _OneProcess]":
    if device in ("auto", "cpu") and not is_launched():
        return nullcontext(_OneProcess())
    from framework.train.distributed import join_world

    return join_world(device)


@contextmanager
def open_job(
    args: argparse.Namespace, clips: list[Utterance], assemble: Assemble | None = None
) -> Iterator[tuple[Job, list[Utterance]]]:
    """Yield the job and this rank's clips, given the flags of ``add_job_arguments``."""
    clips = choose_track(clips, args.audio_track)
    with _join_ranks(args.device) as world, ExitStack() as held:
        show_logs(logging.INFO if world.is_main else logging.WARNING)
        job = Job(args, clips, world, assemble)

        def begin() -> list[int]:
            if job.outputs:
                held.enter_context(job.outputs.locked())
            return job.remaining()

        yield job, [clips[number] for number in world.on_main(begin)[world.rank :: world.size]]
