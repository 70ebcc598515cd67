"""Readers for the layouts that corpora come in."""

import logging
from pathlib import Path

from framework.data.kaldi import is_data_dir, read_data_dir
from framework.data.sources.folder import read_audio_folder
from framework.data.sources.line_index import read_line_index
from framework.data.sources.manifest import MANIFEST_SUFFIXES, read_manifest
from framework.data.utterance import Utterance
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)

# In order of preference. Common Voice's validated.tsv includes its test set, so train.tsv comes first.
_USUAL_MANIFESTS = ("line_index.tsv", "train.tsv", "validated.tsv", "metadata.csv", "metadata.jsonl")


def find_sources(path: Path, output_dir: Path | None = None) -> list[Path]:
    """The data directories, manifests or audio folder that a path stands for."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.name == "wav.scp":
        return [path.parent]
    if path.is_file() or is_data_dir(path):
        return [path]
    for name in _USUAL_MANIFESTS:
        if (path / name).is_file():
            return [path / name]
    folders = sorted(folder for folder in path.glob("[!.]*/") if not (output_dir and _is_inside(folder, output_dir)))
    manifests = (next(filter(Path.is_file, (folder / name for name in _USUAL_MANIFESTS)), None) for folder in folders)
    if found := [*sorted(path.glob("line_index*.tsv")), *filter(None, manifests)]:
        return found
    candidates = [file for file in path.iterdir() if file.suffix.lower() in MANIFEST_SUFFIXES]
    candidates = sorted(candidates + [folder for folder in folders if is_data_dir(folder)])
    candidates = [file for file in candidates if not file.name.startswith(".")]
    if len(candidates) > 1:
        raise UserError(f"{path} holds {first_few([file.name for file in candidates])}. Name the ones to read.")
    return candidates or [path]


def _is_inside(folder: Path, output_dir: Path) -> bool:
    """An earlier run's output is no source."""
    return folder.resolve().is_relative_to(output_dir.resolve())


def read_source(source: Path, allow_pipes: bool = False) -> list[Utterance]:
    """Read one of the results of ``find_sources``."""
    if is_data_dir(source):
        utterances = read_data_dir(source, allow_pipes)
    elif source.is_dir():
        utterances = read_audio_folder(source)
    elif source.name.startswith("line_index"):
        utterances = read_line_index(source)
    else:
        utterances = read_manifest(source)
    if not utterances:
        raise UserError(f"{source} holds no clips")
    logger.info("%s: %d clips", source, len(utterances))
    return utterances
