"""Readers for the layouts that corpora come in."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from framework.data.kaldi import DATA_FILES, read_data_dir, read_values, read_wav_scp
from framework.data.prepared import UnpackedAudio
from framework.data.sources.finding import ARROW_SUFFIXES, Source, is_recording, text_of_wav_list
from framework.data.sources.folder import read_recordings
from framework.data.sources.lhotse import lhotse_kind, read_lhotse
from framework.data.sources.manifest import read_line_index, read_manifest
from framework.data.sources.shard import read_shard
from framework.data.sources.split_names import TRAIN, split_in_name, splits_of_folders
from framework.data.table import read_table
from framework.data.utterance import LeaveOut, Utterance
from framework.utils.errors import UserError
from framework.utils.lazy import require_extra

logger = logging.getLogger(__name__)


def read_source(
    source: Source, leave_out: LeaveOut, allow_pipes: bool, unpacked: UnpackedAudio | None
) -> list[Utterance]:
    """Read one of the results of ``find_sources``. Each clip has the split that the corpus gives it, if any."""
    path = source.path
    if source.is_data_dir:
        utterances = read_whole_data_dir(path, allow_pipes)
    elif path.is_dir() or is_recording(path):
        utterances = read_recordings(path, leave_out)
    elif path.name.endswith((".tar", ".tar.gz", ".tgz")):
        utterances = list(read_shard(path, leave_out))
    elif path.suffix.lower() in ARROW_SUFFIXES:
        require_extra("pyarrow")
        from framework.data.sources.arrow import read_arrow_tables

        utterances = read_arrow_tables(source.parts or [path], leave_out, unpacked)
    elif path.name.startswith("line_index"):
        utterances = read_line_index(path)
    elif path.name.endswith("wav.scp"):
        utterances = read_wav_scp(path, allow_pipes)
    elif lhotse_kind(path):
        utterances = read_lhotse(path, leave_out, allow_pipes)
    else:
        utterances = read_manifest(path, leave_out)
    if file := text_of_wav_list(path / "wav.scp" if source.is_data_dir else path):
        texts = read_values(file)
        for utterance in utterances:
            utterance.text = texts.get(utterance.id)
    if utterances:
        _add_splits(source, utterances)
        more = f" and {len(source.parts) - 1} more" if len(source.parts) > 1 else ""
        logger.info("%s%s: %d clips", path, more, len(utterances))
    return utterances


def _add_splits(source: Source, utterances: list[Utterance]) -> None:
    """A row's own split comes first, then the name of its list, the folders of its audio, and the source's folder."""
    is_named_list = source.path.is_file() and source.split and split_in_name(source.path.name)
    # A data directory is one set already, wherever its audio lies.
    if source.is_data_dir or is_named_list:
        by_folder: list[str | None] = [None] * len(utterances)
    else:
        by_folder = splits_of_folders(_folders_in_corpus(utterances))
    # A corpus that has splits within it is not itself one, even if its folder is called speech_test.
    has_splits = not is_named_list and (TRAIN in by_folder or any(clip.split for clip in utterances))
    for clip, split in zip(utterances, by_folder, strict=True):
        clip.split = clip.split or split or (None if has_splits else source.split)


def _folders_in_corpus(utterances: list[Utterance]) -> list[str]:
    """Within their archive, or below the folder that they all share."""
    if utterances[0].audio.member:
        return [os.path.dirname(clip.origin.rpartition(".tar:")[2]) for clip in utterances]
    folders = [os.path.dirname(clip.audio.location) for clip in utterances]
    absolute = {folder: os.path.abspath(folder) for folder in set(folders)}
    root = os.path.commonpath(list(absolute.values()))
    return [absolute[folder][len(root) :] for folder in folders]


def read_whole_data_dir(folder: Path, allow_pipes: bool = False) -> list[Utterance]:
    """Carry along each other file that has a value for clips and nothing else, such as ratings or utt2lang."""
    utterances = read_data_dir(folder, allow_pipes)
    by_id = {utterance.id: utterance for utterance in utterances}
    for path in sorted(folder.iterdir()):
        if path.name.isidentifier() and path.name not in DATA_FILES and not path.name.startswith(("spk2", "reco2")):
            with suppress(UserError):
                entries = list(read_table(path).items())
                if all(uid in by_id for uid, _ in entries):
                    for uid, entry in entries:
                        by_id[uid].extra[path.name] = entry.value
    return utterances
