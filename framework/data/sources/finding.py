"""Finding what there is to read in a corpus's folder."""

import functools
import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from framework.data.audio_files import is_audio_name, visible_files
from framework.data.kaldi import is_data_dir
from framework.data.prepared import PreparedFolder
from framework.data.sources.folder import transcripts_of_folder
from framework.data.sources.lhotse import KINDS, RECORDINGS, SUPERVISIONS, companion, lhotse_kind
from framework.data.sources.manifest import MANIFEST_SUFFIXES, lists_transcribed_audio
from framework.data.sources.split_names import TRAIN, split_in_name
from framework.data.sources.timed_text import TIMED_SUFFIXES
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)

# In order of preference. Common Voice's validated.tsv includes its test set, so train.tsv comes first.
_USUAL_MANIFESTS = (
    "line_index.tsv",
    "train.tsv",
    "validated.tsv",
    "metadata.csv",
    "metadata.jsonl",
    "metadata.parquet",
)
ARROW_SUFFIXES = (".parquet", ".arrow")
_MOST_JSON_MANIFESTS = 20  # more such files describe a clip each


class Source(NamedTuple):
    path: Path  # of a data directory, a manifest, a tar file or a folder of audio
    split: str | None  # that it, or a folder of the corpus around it, is named for
    is_data_dir: bool = False
    parts: tuple[Path, ...] = ()  # all the Parquet or Arrow files of one set, of which ``path`` is the first


def is_recording(path: Path) -> bool:
    """Whether it is one recording, or the subtitles that stand for it."""
    return is_audio_name(path.name) or path.suffix.lower() in TIMED_SUFFIXES


def text_of_wav_list(path: Path) -> Path | None:
    """FunASR keeps the transcripts of ``train_wav.scp`` in ``train_text.txt``."""
    text = path.with_name(path.name.removesuffix("wav.scp") + "text.txt") if path.name.endswith("wav.scp") else None
    return text if text and text.is_file() and not text.with_suffix("").exists() else None


def find_sources(path: Path, output_dir: Path | None = None) -> list[Source]:
    """What a path stands for. An earlier run's output within it is no source."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    path = path.parent if path.name == "wav.scp" else path
    if path.is_file() and is_recording(path):  # a title such as "Test drive" names no split
        return [Source(path, None)]
    if lhotse_kind(path) == RECORDINGS:
        path = companion(path, RECORDINGS, SUPERVISIONS) or path
    root = path.parent if path.name in _USUAL_MANIFESTS else path

    def split_of(found: Path) -> str | None:
        return next(filter(None, map(split_in_name, [*found.relative_to(root).parts, root.absolute().name])), None)

    search = _Search(path, output_dir)
    found = [path] if path.is_file() else search.within(path)
    if found == [path] and path.is_dir() and not search.is_listed(path) and (tables := _hub_tables(path)):
        tables = _named_for_splits(tables, [split_of(table) for table in tables])
        _refuse_several_configurations(path, tables)
        by_split = defaultdict(list)
        for table in tables:
            by_split[split_of(table)].append(table)
        return [Source(parts[0], split, parts=tuple(parts)) for split, parts in by_split.items()]
    return [Source(each, split_of(each), search.is_listed(each)) for each in found]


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
        if manifests := _lhotse_manifests(files):
            return manifests
        data_dirs = list(filter(self.is_listed, children))
        lists = [file for file in files if file.suffix.lower() in MANIFEST_SUFFIXES]
        if not (lists or data_dirs or any(file.suffix == ".tar" for file in files)):
            lists = _less_usual_manifests(files)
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
        if not (lists or shards) and any(map(_usual_manifests, folder.glob("data/*/"))):  # the hub's audiofolder
            return self.within(folder / "data")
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


def _less_usual_manifests(files: Sequence[Path]) -> list[Path]:
    """Workbooks and JSON files have many uses, so their columns decide."""
    documents = [file for file in files if file.suffix.lower() == ".json"]
    if len(documents) > _MOST_JSON_MANIFESTS or {file.stem for file in documents} & _audio_stems(files):
        documents = []
    documents += [file for file in files if file.suffix.lower() == ".xlsx"]
    return [*filter(lists_transcribed_audio, documents), *filter(text_of_wav_list, files)]


def _audio_stems(files: Sequence[Path]) -> set[str]:
    return {file.stem for file in files if is_audio_name(file.name)}


def _lhotse_manifests(files: Sequence[Path]) -> list[Path]:
    """Cuts were made from the supervisions beside them, and those name their recordings."""
    named = [file for file in files if ".json" in file.name and any(kind in file.name for kind in KINDS)]
    for kind in KINDS:
        if manifests := [file for file in named if kind in file.name and lhotse_kind(file) == kind]:
            return _named_for_splits(manifests, [split_in_name(file.name) for file in manifests])
    return []


def _hub_tables(folder: Path) -> list[Path]:
    """The Parquet or Arrow files of a Hugging Face data set, which has no audio beside them."""
    tables = []
    for path in visible_files(folder):
        if is_audio_name(path.name):
            return []
        if path.suffix.lower() in ARROW_SUFFIXES and not path.name.startswith("cache-"):  # what `map` left
            tables.append(path)
    return tables


def _refuse_several_configurations(folder: Path, tables: Sequence[Path]) -> None:
    """A data set's configurations, such as its languages, have a folder each."""
    parents = {table.parent.relative_to(folder) for table in tables}
    configurations = {"/".join(name for name in parent.parts if not split_in_name(name)) for parent in parents}
    if len(configurations) > 1:
        raise UserError(f"{folder} holds {first_few(sorted(filter(None, configurations)))}. Name the ones to read.")


def _named_for_splits(paths: list[Path], splits: Sequence[str | None]) -> list[Path]:
    """Beside a corpus's splits, a set such as Common Voice's "validated" may hold the test clips again."""
    if not any(splits):
        return paths
    _name_unread([path for path, split in zip(paths, splits, strict=True) if not split])
    return [path for path, split in zip(paths, splits, strict=True) if split]


def _has_audio(folder: Path) -> bool:
    return any(is_audio_name(path.name) for path in visible_files(folder))


def _name_unread(paths: list[Path]) -> None:
    if paths:
        logger.warning("these are not named for a split, and are not read: %s", first_few(list(map(str, paths))))
