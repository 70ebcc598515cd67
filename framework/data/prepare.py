"""Merging, capping and splitting corpora into data directories."""

import hashlib
import logging
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from framework.data.audio_files import why_not_a_file
from framework.data.kaldi import DATA_FILES, format_data_dir
from framework.data.shards import SHARD_PATTERN, write_shards
from framework.data.sources import find_sources, read_source
from framework.data.utterance import LeaveOut, Utterance, add_unique
from framework.utils.errors import ClipError, UserError, first_few
from framework.utils.files import write_file

logger = logging.getLogger(__name__)


def _shuffle_key(name: str, seed: int) -> bytes:
    """An order that depends on the names alone, not on the order of rows or the Python version."""
    return hashlib.sha256(f"{seed} {name}".encode()).digest()


def gather(
    paths: Sequence[Path],
    max_per_source: int | None = None,
    seed: int = 0,
    allow_pipes: bool = False,
    output_dir: Path | None = None,
) -> tuple[list[Utterance], list[tuple[Utterance, ClipError]]]:
    """Return the clips of all the sources, and the rows whose audio is missing, with the reason."""
    merged: dict[str, Utterance] = {}
    missing: list[Utterance] = []
    unreadable: list[tuple[Utterance, ClipError]] = []
    for source in (source for path in paths for source in find_sources(path, output_dir)):
        present: list[Utterance] = []
        for utterance in read_source(source, lambda *fault: unreadable.append(fault), allow_pipes):
            add_unique(merged, utterance)
            exists = utterance.audio.is_command or os.path.isfile(utterance.audio.location)
            (present if exists else missing).append(utterance)
        if not present:
            raise UserError(f"{source}: none of its audio files was found; the first is {utterance.audio.location}")
        if max_per_source is not None:
            for utterance in sorted(present, key=lambda clip: _shuffle_key(clip.id, seed))[max_per_source:]:
                del merged[utterance.id]
    for utterance in missing:
        del merged[utterance.id]
    if untranscribed := [utterance.id for utterance in merged.values() if not utterance.text]:
        logger.warning("%d clips have an empty transcript or none: %s", len(untranscribed), first_few(untranscribed))
    return list(merged.values()), unreadable + [
        (clip, ClipError(why_not_a_file(clip.audio.location))) for clip in missing
    ]


def split_off(utterances: Sequence[Utterance], share: float, seed: int = 0) -> tuple[list[Utterance], list[Utterance]]:
    """Return (kept, held out), with about ``share`` held out. A known speaker stays on one side."""
    groups = defaultdict(list)
    for utterance in utterances:
        groups[f"speaker {utterance.speaker}" if utterance.speaker else utterance.id].append(utterance)
    if len(groups) == 1:
        logger.info("There is only one speaker, so the split is by clip.")
        groups = defaultdict(list, {utterance.id: [utterance] for utterance in utterances})
    if len(groups) < 2:
        raise UserError("one clip cannot be split into two sets")
    target = share * len(utterances)
    held_out: list[Utterance] = []
    # Another seed than the cap's, whose order has already chosen these clips.
    for name in sorted(groups, key=lambda name: _shuffle_key(name, ~seed)):
        size = len(held_out) + len(groups[name])
        if abs(size - target) < abs(len(held_out) - target) and size < len(utterances):
            held_out += groups[name]
    held_out = held_out or min(groups.values(), key=lambda group: (len(group), group[0].id))
    if len(held_out) > 2 * target + 1:
        logger.warning("%d of %d clips are held out, since no speaker has fewer", len(held_out), len(utterances))
    held_ids = {utterance.id for utterance in held_out}
    return [utterance for utterance in utterances if utterance.id not in held_ids], held_out


def pack_into_shards(
    sets: Mapping[Path, Sequence[Utterance]], size: int, seed: int, overwrite: bool, leave_out: LeaveOut
) -> dict[Path, list[Utterance]]:
    """Copy each set's audio, shuffled, into shards in its folder, and return the clips as they lie there."""
    old_shards = [path for folder in sets for path in folder.glob(SHARD_PATTERN)]
    sources = {clip.audio.location for clips in sets.values() for clip in clips if clip.audio.member}
    if in_use := {path.resolve() for path in old_shards} & {Path(location).resolve() for location in sources}:
        raise UserError(f"{min(in_use)} is one of the sources. Choose another --output_dir.")
    old_files = [*old_shards, *filter(Path.exists, (folder / name for folder in sets for name in DATA_FILES))]
    if old_files and not overwrite:
        raise UserError(f"{min(old_files)} exists. Choose another --output_dir, or pass --overwrite.")
    # If this is interrupted, an old list must not pair its transcripts with what lies at its places in new shards.
    for path in (folder / "wav.scp" for folder in sets):
        if path.exists() and re.search(rb"\sshard-[0-9]+\.tar:", path.read_bytes()):
            path.unlink()
    for path in old_shards:
        path.unlink()
    return {
        folder: write_shards(folder, sorted(clips, key=lambda clip: _shuffle_key(clip.id, seed + 1)), size, leave_out)
        for folder, clips in sets.items()
    }


def write_data_dirs(sets: Mapping[Path, Sequence[Utterance]], overwrite: bool = False) -> None:
    """Write each folder's files, after making sure that none of them replaces different content."""
    contents = {folder: format_data_dir(utterances) for folder, utterances in sets.items()}
    for folder, files in contents.items():
        for path in (folder / name for name in (*DATA_FILES, *files)):
            if not overwrite and path.exists() and path.read_bytes() != files.get(path.name, "").encode():
                raise UserError(f"{path} exists and differs. Choose another --output_dir, or pass --overwrite.")
    for folder, files in contents.items():
        for name in {*DATA_FILES, *files}:
            if name in files:
                write_file(folder / name, files[name])
            else:
                (folder / name).unlink(missing_ok=True)
        speakers = len({utterance.speaker for utterance in sets[folder]} - {None})
        logger.info("Wrote %s: %d clips%s", folder, len(sets[folder]), f", {speakers} speakers" if speakers else "")
