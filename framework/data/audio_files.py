"""Finding audio files, and the files that a manifest means."""

import functools
import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from framework.data.utterance import as_id
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)

AUDIO_SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".w64", ".rf64", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".sph", ".voc"),
    *(".flac", ".wv", ".ape", ".tta", ".shn", ".mp3", ".mp2", ".mpa", ".mpga", ".mpc", ".aac", ".m4a", ".m4b", ".m4r"),
    *(".ogg", ".oga", ".opus", ".spx", ".weba", ".mka", ".wma", ".ac3", ".eac3", ".dts", ".ra"),
    *(".amr", ".awb", ".3ga", ".gsm", ".g722", ".qcp", ".dss"),
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3gpp", ".3g2", ".mkv", ".webm", ".ogv", ".avi", ".wmv", ".asf"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".flv", ".f4v", ".mxf", ".dv", ".wtv", ".rm", ".rmvb"),
}
# What lies beside recordings as a rule, and is surely not one.
_COMPANION_SUFFIXES = {
    *(".txt", ".lab", ".srt", ".vtt", ".ctm", ".textgrid", ".json", ".jsonl", ".csv", ".tsv", ".scp", ".md"),
    *(".yaml", ".xml", ".html", ".pdf", ".jpg", ".jpeg", ".png"),
}
_COMPANION_NAMES = ("text", "segments", "utt2spk", "spk2utt")
# From a list to its corpus's root, as from dump/raw/train; more only for a path that leads back down.
_MAX_LEVELS_UP = 3
_FIRST_FOLDER = re.compile(r"((?:\.\.?/)*)(?:([^/]+)/)?")
# A path from Windows, or one under SpeechBrain's placeholder for the corpus's root.
_ELSEWHERE = re.compile(r"(?:[A-Za-z]:/|//|(\$\w+|\$?\{\w+\})/)(.+)")


def is_audio_name(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES


def list_audio_files(folder: Path, with_unreadable: bool = False) -> list[Path]:
    """Every audio file below a folder, sorted, with a warning for whatever else might be one.

    With ``with_unreadable``, a folder that cannot be read is listed too, so that it fails as an unreadable file does.
    """
    errors: list[OSError] = []
    files, skipped = [], []
    for path, is_hidden in _walk(folder, errors.append):
        if is_audio_name(path.name) and not is_hidden:
            files.append(path)
        elif is_audio_name(path.name) or not (is_hidden or _is_companion(path)):
            skipped.append(str(path.relative_to(folder)))
    if skipped:
        advice = "Give a file by its own name to have it read."
        logger.warning("%s: skipped as hidden or not named like audio: %s. %s", folder, first_few(skipped), advice)
    for error in errors:
        if with_unreadable:
            files.append(Path(error.filename))
        else:
            logger.warning("cannot read %s: %s", error.filename, error.strerror)
    return sorted(files)


def _is_companion(path: Path) -> bool:
    return path.suffix.lower() in _COMPANION_SUFFIXES or path.name in _COMPANION_NAMES


def _walk(folder: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[tuple[Path, bool]]:
    """Each file, and whether it is hidden. Hidden folders and macOS's ``._clip.wav`` hold no recordings."""
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=on_error, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and os.path.realpath(os.path.join(parent, name)) not in visited
        )
        yield from ((Path(parent, name), name.startswith(".")) for name in sorted(names) if not name.startswith("._"))


def visible_files(folder: Path) -> Iterator[Path]:
    return (path for path, is_hidden in _walk(folder) if not is_hidden)


def why_not_a_file(location: str) -> str:
    return f"{location} is a folder, or cannot be read" if os.path.exists(location) else f"{location} does not exist"


def file_ids(paths: Sequence[str | Path]) -> list[str]:
    """A file's id is its name without the extension. Files that would share one get their folders in front."""
    ids = [as_id(os.path.splitext(os.path.basename(path))[0]) for path in paths]
    if len(set(ids)) == len(ids):
        return ids
    root = Path(os.path.commonpath([os.path.abspath(folder) for folder in set(map(os.path.dirname, paths))]))
    for keep_suffix in (False, True):
        counts = Counter(ids)
        for index, path in enumerate(paths):
            if counts[ids[index]] > 1:
                relative = Path(os.path.abspath(path)).relative_to(root)
                ids[index] = as_id("-".join((relative if keep_suffix else relative.with_suffix("")).parts))
    return ids


class AudioLocator:
    """Resolves the paths in a manifest without regard to the working directory."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.abspath(folder))
        # Each folder above, with the way down from it.
        self._bases = {self.folder: Path()}
        for folder in (self.folder, self.folder.resolve()):
            self._bases |= {base: folder.relative_to(base) for base in folder.parents if base not in self._bases}
        self._root = functools.lru_cache(256)(self._find_root)
        self._moved_from: dict[str, str] = {}

    def locate(self, written: str) -> str:
        """Where the file is, or should have been."""
        if written.startswith("/") and not (
            written.startswith("//") or "\\" in written or written.endswith(("'", '"'))
        ):
            return written  # it can mean nothing else, so the disk need not be asked
        return self.by_path(written) or self.expected_path(written)

    def by_path(self, written: str) -> str | None:
        """Look beside the manifest, and then from the corpus's root."""
        for spelling in dict.fromkeys([written, written.strip("\"'").replace("\\", "/")]):
            spelling = os.path.expanduser(spelling)
            if os.path.isfile(candidate := os.path.join(self.folder, spelling)):
                return candidate
            if not os.path.isabs(spelling) and (match := _FIRST_FOLDER.match(spelling)):
                root = self._root(match[1], match[2])
                if root and os.path.isfile(candidate := os.path.join(root, spelling)):
                    return candidate
        return self._moved_here(spelling)

    def _moved_here(self, written: str) -> str | None:
        """The file of a path from another machine: the longest end of that path that starts beside the manifest."""
        if not (match := _ELSEWHERE.fullmatch(written)):
            return None
        parts = list(filter(None, match[2].split("/")))
        ends = (os.path.join(self.folder, *parts[first:]) for first in range(len(parts)))
        found = (match[1] and self.by_path(match[2])) or next(filter(os.path.isfile, ends), None)
        if not found and parts and self._only_audio_folder:  # which has been given another name
            found = next(filter(os.path.isfile, [os.path.join(self._only_audio_folder, parts[-1])]), None)
        if found and (first := self._moved_from.setdefault(found, written)).lower() != written.lower():
            raise UserError(f"{found} could be '{first}' or '{written}'. Put the files in folders as the paths have.")
        return found

    @functools.cached_property
    def _only_audio_folder(self) -> Path | None:
        folders = {path.parent for paths in self._files_by_stem.values() for path in paths}
        return folders.pop() if len(folders) == 1 else None

    def _find_root(self, dots: str, first_folder: str | None) -> Path | None:
        """The nearest folder that has a path's first folder, or for a bare name any audio.

        The search ends there even if the file is missing, or another corpus's file of that name would stand in.
        """
        for base, way_down in self._bases.items():
            if len(way_down.parts) > _MAX_LEVELS_UP and way_down.parts[0] != first_folder:
                continue
            if first_folder is None:
                paths = (base / dots).glob("[!.]*" if way_down.parts or dots else "**/[!.]*")
                if any(is_audio_name(path.name) for path in paths):
                    return base
            elif os.path.isdir(base / dots / first_folder):
                return base
        return None

    def by_path_or_name(self, written: str) -> str | None:
        """Also take a bare name for the file of that name below the manifest, in any audio format."""
        if os.path.isfile(beside := os.path.join(self.folder, written)):
            return beside
        if "/" in written or "\\" in written:
            return self.by_path(written)
        stem = os.path.splitext(written)[0] if is_audio_name(written) else written
        matches = self._files_by_stem.get(unicodedata.normalize("NFC", stem), [])
        matches = [path for path in matches if path.name == written] or matches
        if len({path.parent for path in matches}) > 1:
            raise UserError(f"'{written}' could be {matches[0]} or {matches[-1]}. Give its folder too.")
        return str(matches[0]) if matches else self.by_path(written)

    def expected_path(self, written: str) -> str:
        """Where a file that was not found should have been."""
        return os.path.join(self.folder, written)

    @functools.cached_property
    def _files_by_stem(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for path in sorted(visible_files(self.folder)):
            if is_audio_name(path.name):
                files[unicodedata.normalize("NFC", path.stem)].append(path)
        return files
