"""The one place that decides whether a command may write or delete a path.

A command replaces or deletes only what it can tell that it wrote and nobody has changed, or what ``--overwrite`` names.
It never touches an input, and the old file stays until the new one is whole. To tell, it keeps a record of checksums
in a hidden folder beside its outputs, and adds each file to the record before it puts that file in place.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from framework.utils.errors import UserError
from framework.utils.files import atomic_path, encode_text, writing

_ANY_CONTENT = "any"


class Outputs:
    """What one command writes in one folder.

    Args:
        name: of the record. Commands with different names take each other's files for the user's.
        overwrite: also replace other files, where they have the name of an output. It never allows deleting one.
        inputs: what the command reads. It is gone through only if some output exists.
        advice: ends a refusal.
        rank: each of torchrun's processes adds to its own file, since appending is not atomic on every file system.
    """

    def __init__(
        self,
        folder: Path,
        name: str,
        overwrite: bool = False,
        inputs: Iterable[str | Path] = (),
        advice: str = "Choose another --output_dir, or pass --overwrite.",
        rank: int = 0,
    ) -> None:
        self.folder, self.overwrite, self.advice = folder, overwrite, advice
        self.state_folder = private_folder(folder, name)
        # False where finished results are kept from a later call, unless that has --overwrite.
        self.replaces_own = True
        self._inputs = inputs
        self._record_path = self.state_folder / f"written.{rank}"
        self._staging = self.state_folder / "staging"

    @contextmanager
    def locked(self, refusal: str | None = None) -> Iterator["Outputs"]:
        """Keep a second such command out. One that writes nothing leaves nothing behind."""
        from filelock import FileLock, Timeout

        new_folders = [path for path in (self.folder, *self.folder.parents) if not path.exists()]
        self.state_folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.state_folder / "lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(refusal or f"another command is writing the same files in {self.folder}") from None
        vars(self).pop("_record", None)  # the last holder may have added to it
        try:
            yield self
        finally:
            try:
                shutil.rmtree(self._staging, ignore_errors=True)
            finally:
                lock.release()
            if not self.has_record:
                shutil.rmtree(self.state_folder, ignore_errors=True)
                with suppress(OSError):
                    for path in new_folders:
                        path.rmdir()

    # What is known

    @property
    def has_record(self) -> bool:
        return any(self.state_folder.glob("written.*"))

    @property
    def notes(self) -> dict[str, Any]:
        return self._record.notes

    def own_files(self) -> list[Path]:
        return [path for name in sorted(self._record.checksums) if self.is_own(path := self.folder / name)]

    def has_written(self, path: Path) -> bool:
        """Whatever has become of the file since."""
        return self._name(path) in self._record.checksums

    def is_own(self, path: Path) -> bool:
        """Whether the path exists, and is as this command left it."""
        checksums = self._record.checksums.get(self._name(path), ())
        if _ANY_CONTENT in checksums:
            return path.exists()
        return bool(checksums) and path.is_file() and _checksum(path) in checksums

    def is_input(self, path: Path) -> bool:
        """By any name: through a link, or in another letter case."""
        return (identity := file_identity(path)) is not None and identity in self._input_identities

    # What is allowed

    def obstacle(self, path: Path, deleting: bool = False) -> str | None:
        """Why the path may not be written or deleted, if it may not."""
        if not os.path.lexists(path):
            return None
        if self.is_input(path):
            return f"{path} is one of the inputs, and is never replaced. Write the results somewhere else."
        is_own = self.is_own(path)
        if path.exists() and not (path.is_file() or is_own):
            return f"{path} is not an ordinary file. Move it, or write the results somewhere else."
        if (is_own and self.replaces_own) or (self.overwrite and (is_own or not deleting)):
            return None
        if is_own:
            return f"{path} exists, from an earlier run. {self.advice}"
        reason = "has been changed since it was written" if self.has_written(path) else "exists"
        if deleting:
            return f"{path} {reason}, and would not fit the new files. Move it, or write the results somewhere else."
        return f"{path} {reason}. {self.advice}"

    def check(self, paths: Iterable[Path], deleting: bool = False) -> None:
        """Refuse at the first obstacle. Each write checks too; this is for saying so before the work."""
        for path in paths:
            if obstacle := self.obstacle(path, deleting):
                raise UserError(obstacle)

    def check_empty(self) -> None:
        """Refuse a folder with anything in it but this command's own files, unless it is to be overwritten."""
        if self.overwrite:
            return
        for parent, folders, names in os.walk(self.folder):
            folders[:] = [name for name in folders if name != self.state_folder.name]
            for name in names:
                if not name.startswith(".partial.") and not self.is_own(Path(parent, name)):
                    raise UserError(f"{self.folder} is not empty. {self.advice}")

    # Writing

    @contextmanager
    def replacing(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path, which takes the place of ``path`` once it is whole."""
        with atomic_path(path) as partial:
            yield partial
            self.check([path])
            self._add([{"file": self._name(path), "sha256": _checksum(partial)}])

    def write(self, path: Path, content: str | bytes) -> None:
        with self.replacing(path) as partial:
            partial.write_bytes(encode_text(content))

    def reserve(self, paths: Collection[Path]) -> None:
        """Take names for working files, such as logs and checkpoints, which stay this command's whatever they hold."""
        self.check(paths)
        self.adopt(working_files=paths)

    def adopt(self, results: Iterable[Path] = (), working_files: Iterable[Path] = ()) -> None:
        """Record files that are known in some other way to be this command's."""
        checksums = {path: _checksum(path) for path in results} | dict.fromkeys(working_files, _ANY_CONTENT)
        entries = [{"file": self._name(path), "sha256": checksum} for path, checksum in checksums.items()]
        self._add([entry for entry in entries if entry["sha256"] not in self._record.checksums.get(entry["file"], ())])

    def note(self, **notes: Any) -> None:
        if self.notes | notes != self.notes:
            self._add([{"notes": notes}])

    def remove(self, path: Path) -> None:
        self.check([path], deleting=True)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
        self._add([{"file": self._name(path), "sha256": None}])

    def forget(self, but: Iterable[Path] = ()) -> None:
        """Hand the files over to the user: from now on they are replaced only with ``--overwrite``."""
        for path in self.state_folder.glob("written.*"):
            path.unlink()
        vars(self).pop("_record", None)
        self.adopt(but)

    # Writing several files that belong together

    def new_staging_folder(self) -> Path:
        """An empty folder, which any code may fill with what is to be put in place."""
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir(parents=True)
        return self._staging

    def staged(self) -> dict[Path, Path]:
        """The files in the staging folder, by their destinations."""
        files = sorted(path for path in self._staging.rglob("*") if path.is_file())
        return {self.folder / path.relative_to(self._staging): path for path in files}

    def publish(self, index_files: Collection[str] = ()) -> None:
        """Put all the staged files in place, or refuse and change nothing."""
        Publication([self], index_files).complete()

    def move_in(self, staged: Path, path: Path) -> None:
        with self.replacing(path) as partial:
            shutil.move(staged, partial)

    @cached_property
    def _input_identities(self) -> set[tuple[int, int] | None]:
        return set(map(file_identity, self._inputs))

    @cached_property
    def _record(self) -> "_Record":
        record = _Record()
        for path in sorted(self.state_folder.glob("written.*")):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # a kill can cut a line short
                    record.apply(json.loads(line))
        return record

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _add(self, entries: list[Any]) -> None:
        if not entries:
            return
        self._record.apply(entries)
        self.state_folder.mkdir(parents=True, exist_ok=True)
        with writing(self._record_path), self._record_path.open("a", encoding="ascii") as file:
            print("\n" + json.dumps(entries), end="", file=file, flush=True)
            os.fsync(file.fileno())


class _Record:
    def __init__(self) -> None:
        # Of every version, since a kill can come between noting a new one and putting it in place.
        self.checksums: dict[str, set[str]] = {}
        self.notes: dict[str, Any] = {}

    def apply(self, entries: list[dict[str, Any]]) -> None:
        for entry in entries:
            if "notes" in entry:
                self.notes |= entry["notes"]
            elif entry["sha256"] is None:
                self.checksums.pop(entry["file"], None)
            elif not (Path(entry["file"]).is_absolute() or ".." in Path(entry["file"]).parts):
                self.checksums.setdefault(entry["file"], set()).add(entry["sha256"])


class Publication:
    """Puts the staged files of some folders in place. Making one checks all of them, and changes nothing.

    Args:
        index_files: names without which a folder cannot be used. They are taken away first and come back last, so that
            a kill never leaves a usable mixture of old and new.
        stale: files directly in those folders that must go.
    """

    def __init__(
        self, folders: Sequence[Outputs], index_files: Collection[str] = (), stale: Sequence[Path] = ()
    ) -> None:
        self._index_files = index_files
        self._staged = {path: staged for outputs in folders for path, staged in outputs.staged().items()}
        self._owners = {path: outputs for outputs in folders for path in outputs.staged()}
        self._unchanged = {path for path, staged in self._staged.items() if _is_same_content(staged, path)}
        by_folder = {outputs.folder: outputs for outputs in folders}
        self._stale = {path: by_folder[path.parent] for path in sorted(stale, key=self._is_index, reverse=True)}
        for path, outputs in self._owners.items():
            if path not in self._unchanged:
                outputs.check([path])
        for path, outputs in self._stale.items():
            outputs.check([path], deleting=True)

    def complete(self) -> None:
        writable = [path for path, outputs in self._owners.items() if not outputs.is_input(path)]
        for path in self._unchanged.intersection(writable):
            self._owners[path].adopt([path])
        if len(self._unchanged) == len(self._staged) and not self._stale:
            return
        indexes = list(filter(self._is_index, writable))
        for path in indexes:
            path.unlink(missing_ok=True)
        for path, outputs in self._stale.items():
            outputs.remove(path)
        for path in [path for path in writable if path not in self._unchanged and not self._is_index(path)] + indexes:
            self._owners[path].move_in(self._staged[path], path)

    def _is_index(self, path: Path) -> bool:
        return path.name in self._index_files


def private_folder(parent: Path, name: str) -> Path:
    """A folder that by its name is no user's, so that all in it may be replaced or deleted."""
    return parent / f".speechtask-{name}"


def record_names(folder: Path, prefix: str) -> list[str]:
    """The names under which commands have kept records in a folder, among those that begin so."""
    start = private_folder(folder, prefix).name
    return sorted(prefix + path.name.removeprefix(start) for path in folder.glob(f"{start}*"))


def file_identity(path: str | Path) -> tuple[int, int] | None:
    """What all the names of one file share."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _is_same_content(staged: Path, path: Path) -> bool:
    return path.is_file() and path.stat().st_size == staged.stat().st_size and _checksum(path) == _checksum(staged)


def _checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()[:32]
