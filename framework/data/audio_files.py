"""Finding audio files, and the files that a manifest means."""

import functools
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from framework.data.utterance import as_id
from framework.utils.errors import UserError

AUDIO_SUFFIXES = {
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".aif", ".aiff", ".au", ".caf", ".sph"),
    *(".wma", ".amr", ".mka", ".webm", ".mp4", ".mov", ".mkv", ".avi", ".3gp"),
}


def is_audio_name(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in AUDIO_SUFFIXES


def list_audio_files(folder: Path) -> list[Path]:
    """Every audio file below a folder, sorted. Hidden ones, such as macOS's ``._clip.wav``, are left out."""
    files, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and os.path.realpath(os.path.join(parent, name)) not in visited
        )
        files += [Path(parent, name) for name in names if is_audio_name(name) and not name.startswith(".")]
    return sorted(files)


def file_ids(paths: Sequence[Path]) -> list[str]:
    """A file's id is its name without the extension. Files that would share one get their folders in front."""
    ids = [as_id(path.stem) for path in paths]
    root = Path(os.path.commonpath([os.path.abspath(path.parent) for path in paths])) if paths else Path()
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
        real = self.folder.resolve()
        self._bases = list(map(str, dict.fromkeys([self.folder, *self.folder.parents, *real.parents])))

    def by_path(self, written: str) -> str | None:
        """Look beside the manifest, then in each folder above it."""
        for spelling in dict.fromkeys([written, written.strip("\"'").replace("\\", "/")]):
            spelling = os.path.expanduser(spelling)
            for base in self._bases[:1] if os.path.isabs(spelling) else self._bases:
                if os.path.isfile(candidate := os.path.join(base, spelling)):
                    return candidate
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
        for path in list_audio_files(self.folder):
            files[unicodedata.normalize("NFC", path.stem)].append(path)
        return files
