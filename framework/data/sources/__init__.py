"""Readers for the layouts that corpora come in."""

import logging
from contextlib import suppress
from pathlib import Path

from framework.data.kaldi import DATA_FILES, is_data_dir, read_data_dir
from framework.data.sources.folder import read_audio_folder
from framework.data.sources.line_index import read_line_index
from framework.data.sources.manifest import MANIFEST_SUFFIXES, read_manifest
from framework.data.sources.shard import read_shard
from framework.data.table import read_table
from framework.data.utterance import LeaveOut, Utterance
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
    shards = sorted(path.glob("[!.]*.tar"))
    if len(candidates) + bool(shards) > 1:
        names = [file.name for file in candidates + shards]
        raise UserError(f"{path} holds {first_few(names)}. Name the ones to read.")
    return candidates or shards or [path]


def _is_inside(folder: Path, output_dir: Path) -> bool:
    """An earlier run's output is no source."""
    return folder.resolve().is_relative_to(output_dir.resolve())


def read_source(source: Path, leave_out: LeaveOut, allow_pipes: bool = False) -> list[Utterance]:
    """Read one of the results of ``find_sources``."""
    if is_data_dir(source):
        utterances = read_data_dir(source, allow_pipes)
        _add_further_files(source, utterances)
    elif source.name.endswith((".tar", ".tar.gz", ".tgz")):
        utterances = list(read_shard(source, leave_out))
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


def _add_further_files(folder: Path, utterances: list[Utterance]) -> None:
    """Carry along each other file that has a value for clips and nothing else, such as ratings or utt2lang."""
    by_id = {utterance.id: utterance for utterance in utterances}
    for path in sorted(folder.iterdir()):
        if path.name.isidentifier() and path.name not in DATA_FILES and not path.name.startswith(("spk2", "reco2")):
            with suppress(UserError):
                entries = list(read_table(path).items())
                for uid, entry in entries if all(uid in by_id for uid, _ in entries) else ():
                    by_id[uid].extra[path.name] = entry.value
