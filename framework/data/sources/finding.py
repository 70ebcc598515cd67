"""Finding what there is to read in a corpus's folder."""

import logging
from pathlib import Path
from typing import NamedTuple

from framework.data.audio_files import is_audio_name
from framework.data.kaldi import is_data_dir
from framework.data.prepared import PreparedFolder
from framework.data.sources.manifest import MANIFEST_SUFFIXES
from framework.data.sources.split_names import TRAIN, exact_split, split_in_name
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
    sources = []
    for found in [path] if path.is_file() else _search(path, path, output_dir):
        names = [*found.relative_to(root).parts, root.absolute().name]
        sources.append(Source(found, next(filter(None, map(split_in_name, names)), None), _is_listed(found)))
    return sources


def _is_listed(folder: Path) -> bool:
    """Whether the folder has a wav.scp, other than one that was made from the folder's own content."""
    prepared = PreparedFolder(folder)
    return is_data_dir(folder) and not (prepared.is_made_from(folder) and not prepared.edited_files())


def _search(folder: Path, corpus: Path, output_dir: Path | None) -> list[Path]:
    if _is_listed(folder):
        return [folder]
    if manifests := _usual_manifests(folder):
        return manifests
    entries = sorted(folder.glob("[!.]*"))
    children = [child for child in entries if child.is_dir() and not _is_output(child, corpus, output_dir)]
    manifests = [
        *sorted(folder.glob("line_index*.tsv")),
        *(file for child in children for file in _usual_manifests(child)),
    ]
    if manifests:
        return manifests

    files = [file for file in entries if file.is_file()]
    lists = [file for file in files if file.suffix.lower() in MANIFEST_SUFFIXES]
    splits = [child for child in children if split_in_name(child.name)]
    if not lists and len(splits) > 1:
        # Each split may have its own list or shards. Folders of nothing but audio are read as one, for unique ids.
        inner = [found for child in splits for found in _search(child, corpus, output_dir)]
        if any(found.is_file() or is_data_dir(found) for found in inner):
            _name_unread([child for child in children if child not in splits and is_data_dir(child)])
            return [found for found in inner if found.is_file() or is_data_dir(found) or _has_audio(found)]
    lists = sorted(lists + list(filter(is_data_dir, children)))
    named = [path for path in lists if split_in_name(path.name)]
    if len({split_in_name(path.name) for path in named}) > 1:
        _name_unread([path for path in lists if path not in named])
        return named
    prepared = PreparedFolder(folder)
    shards = [file for file in files if file.suffix == ".tar" and not prepared.is_own(file)]
    if len(lists) + bool(shards) > 1:
        raise UserError(f"{folder} holds {first_few([path.name for path in lists + shards])}. Name the ones to read.")
    return lists or shards or [folder]


def _usual_manifests(folder: Path) -> list[Path]:
    """The manifest with a well-known name, and those of the held-out sets beside it."""
    if not (first := next(filter(Path.is_file, (folder / name for name in _USUAL_MANIFESTS)), None)):
        return []
    beside = sorted(folder.glob(f"*{first.suffix}"))
    return [first, *(path for path in beside if exact_split(path.stem) not in (None, TRAIN))]


def _is_output(folder: Path, corpus: Path, output_dir: Path | None) -> bool:
    if output_dir and folder.resolve() == output_dir.resolve():
        return True
    if not (prepared := PreparedFolder(folder)).is_made_from(corpus):
        return False
    is_rewritten = output_dir and folder.resolve().parent == output_dir.resolve()
    if (edited := prepared.edited_files()) and not is_rewritten:
        raise UserError(
            f"{folder} was prepared from {corpus}, and {edited[0]} has been changed since. "
            f"To use that change, give {folder} as the source; otherwise move it out of {corpus}."
        )
    logger.info("%s is not read, as it was prepared from %s.", folder, corpus)
    return True


def _has_audio(folder: Path) -> bool:
    return any(is_audio_name(path.name) for path in folder.rglob("*"))


def _name_unread(paths: list[Path]) -> None:
    if paths:
        logger.warning("these are not named for a split, and are not read: %s", first_few(list(map(str, paths))))
