"""Finding what there is to read in a corpus's folder."""

import functools
import logging
from pathlib import Path
from typing import NamedTuple

from framework.data.audio_files import is_audio_name
from framework.data.kaldi import is_data_dir
from framework.data.prepared import PreparedFolder
from framework.data.sources.folder import transcripts_of_folder
from framework.data.sources.manifest import MANIFEST_SUFFIXES
from framework.data.sources.split_names import TRAIN, split_in_name
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)

# In order of preference. Common Voice's validated.tsv includes its test set, so train.tsv comes first.
_USUAL_MANIFESTS = ("line_index.tsv", "train.tsv", "validated.tsv", "metadata.csv", "metadata.jsonl")


class Source(NamedTuple):
    path: Path  # of a data directory, a manifest, a tar file or a folder of audio
    split: str | None  # that it, or a folder of the corpus around it, is named for
    is_data_dir: bool = False


def find_sources(path: Path, output_dir: Path | None = None) -> list[Source]:
    """What a path stands for. An earlier run's output within it is no source."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    path = path.parent if path.name == "wav.scp" else path
    root = path.parent if path.name in _USUAL_MANIFESTS else path
    search, sources = _Search(path, output_dir), []
    for found in [path] if path.is_file() else search.within(path):
        names = [*found.relative_to(root).parts, root.absolute().name]
        sources.append(Source(found, next(filter(None, map(split_in_name, names)), None), search.is_listed(found)))
    return sources


class _Search:
    """Goes through one corpus. A folder that holds earlier output may hold audio and manifests too."""

    def __init__(self, corpus: Path, output_dir: Path | None) -> None:
        self._corpus, self._output_dir = corpus, output_dir
        self.is_listed = functools.cache(self._is_listed)

    def within(self, folder: Path) -> list[Path]:
        if self.is_listed(folder):
            return [folder]
        if manifests := _usual_manifests(folder):
            return manifests
        entries = sorted(folder.glob("[!.]*"))
        children = [child for child in entries if child.is_dir()]
        splits = [child for child in children if split_in_name(child.name)]
        manifests = [
            *sorted(folder.glob("line_index*.tsv")),
            *(file for child in children for file in _usual_manifests(child)),
        ]
        if manifests:
            described = {file.parent for file in manifests}
            others = [child for child in splits if child not in described] if described & set(splits) else []
            return manifests + self._within_splits(others)

        files = [file for file in entries if file.is_file()]
        lists = [file for file in files if file.suffix.lower() in MANIFEST_SUFFIXES]
        data_dirs = list(filter(self.is_listed, children))
        # Each split may have its own list or shards. Folders of nothing but audio are read as one, for unique ids.
        if not lists and len(splits) > 1 and any(map(self._has_own_list, inner := self._within_splits(splits))):
            _name_unread([child for child in data_dirs if child not in splits])
            return inner
        lists = sorted(lists + data_dirs)
        named = [path for path in lists if split_in_name(path.name)]
        if len({split_in_name(path.name) for path in named}) > 1:
            _name_unread([path for path in lists if path not in named])
            return named
        prepared = PreparedFolder(folder)
        shards = [file for file in files if file.suffix == ".tar" and not prepared.is_own(file)]
        if len(lists) + bool(shards) > 1:
            names = first_few([path.name for path in lists + shards])
            raise UserError(f"{folder} holds {names}. Name the ones to read.")
        return lists or shards or [folder]

    def _within_splits(self, splits: list[Path]) -> list[Path]:
        inner = [found for child in splits for found in self.within(child)]
        return [found for found in inner if found.is_file() or self.is_listed(found) or _has_audio(found)]

    def _has_own_list(self, path: Path) -> bool:
        return path.is_file() or self.is_listed(path) or transcripts_of_folder(path) is not None

    def _is_listed(self, folder: Path) -> bool:
        """Whether the folder has a wav.scp, other than one that was made from this corpus."""
        if not is_data_dir(folder):
            return False
        prepared, output_dir = PreparedFolder(folder), self._output_dir and self._output_dir.resolve()
        if folder == self._corpus:
            return not prepared.is_made_from(folder) or bool(prepared.edited_files())
        if folder.resolve() == output_dir:
            return False
        if not prepared.is_made_from(self._corpus):
            return True
        if (edited := prepared.edited_files()) and folder.resolve().parent != output_dir:
            raise UserError(
                f"{folder} was prepared from {self._corpus}, and {edited[0]} has been changed since. "
                f"To use that change, give {folder} as the source; otherwise move it out of {self._corpus}."
            )
        logger.info("%s is not read, as it was prepared from %s.", folder / "wav.scp", self._corpus)
        return False


def _usual_manifests(folder: Path) -> list[Path]:
    """The manifest with a well-known name, and those of the held-out sets beside it."""
    if not (first := next(filter(Path.is_file, (folder / name for name in _USUAL_MANIFESTS)), None)):
        return []
    beside = sorted(folder.glob(f"*{first.suffix}"))
    return [first, *(path for path in beside if split_in_name(path.name) not in (None, TRAIN))]


def _has_audio(folder: Path) -> bool:
    return any(is_audio_name(path.name) for path in folder.rglob("*"))


def _name_unread(paths: list[Path]) -> None:
    if paths:
        logger.warning("these are not named for a split, and are not read: %s", first_few(list(map(str, paths))))
