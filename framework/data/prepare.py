"""Gathering the clips of corpora, and writing them as data directories."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from framework.data.audio_files import why_not_a_file
from framework.data.kaldi import DATA_FILES, format_data_dir
from framework.data.prepared import PreparedFolder, UnpackedAudio
from framework.data.shards import shard_names, write_shards
from framework.data.sources import read_source
from framework.data.sources.finding import find_sources, is_recording
from framework.data.sources.folder import transcripts_of_folder
from framework.data.sources.split_names import TRAIN
from framework.data.splits import shuffle_key
from framework.data.utterance import LeaveOut, Utterance, add_unique
from framework.utils.errors import ClipError, UserError, first_few
from framework.utils.files import write_file
from framework.utils.outputs import Publication

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sharding:
    """Copy each set's audio, shuffled, into shards of ``size`` clips in its folder."""

    size: int
    seed: int
    leave_out: LeaveOut
    takes: Callable[[Utterance], bool] = lambda clip: True  # the others are listed where they lie


def gather(
    paths: Sequence[Path],
    max_per_source: int | None = None,
    seed: int = 0,
    allow_pipes: bool = False,
    output_dir: Path | None = None,
    merge_splits: bool = False,
    unpacked: UnpackedAudio | None = None,
) -> tuple[list[Utterance], list[tuple[Utterance, ClipError]]]:
    """Return the clips of all the sources, and the rows that cannot be used, with the reason.

    Args:
        unpacked: takes the audio that lies inside Parquet and Arrow tables.
    """
    clips: list[Utterance] = []
    left_out: list[tuple[Utterance, ClipError]] = []
    ids_by_split: dict[str, dict[str, Utterance]] = defaultdict(dict)
    # lhotse's recordings and their supervisions are one source, whether one is named or both.
    for source in dict.fromkeys(source for path in paths for source in find_sources(path, output_dir)):
        usable, earlier_faults = [], len(left_out)
        for clip in read_source(source, lambda *fault: left_out.append(fault), allow_pipes, unpacked):
            clip.split = None if merge_splits else clip.split
            add_unique(ids_by_split[clip.split or TRAIN], clip)
            if fault := _why_unusable(clip):
                left_out.append((clip, ClipError(fault)))
            else:
                usable.append(clip)
        if not usable and len(left_out) == earlier_faults:
            raise UserError(f"{source.path} holds no clips")
        if not usable and not is_recording(source.path):
            raise UserError(f"{source.path}: none of its audio files can be used. For example, {left_out[-1][1]}")
        if max_per_source is not None:
            chosen = set(map(id, sorted(usable, key=lambda clip: shuffle_key(clip.id, seed))[:max_per_source]))
            usable = [clip for clip in usable if id(clip) in chosen]
        clips += usable
    if not clips:
        raise UserError(f"no recording can be used. For example, {left_out[-1][1]}")
    # A clip that has other labels in place of a transcript is for another task.
    if untranscribed := [clip.id for clip in clips if clip.text == "" or (clip.text is None and not clip.extra)]:
        logger.warning("%d clips have an empty transcript or none: %s", len(untranscribed), first_few(untranscribed))
    return clips, left_out


def _why_unusable(clip: Utterance) -> str | None:
    location = clip.audio.location
    if not (clip.audio.is_command or os.path.isfile(location)):
        return why_not_a_file(location)
    if re.search("[\udc80-\udcff]", location):
        return f"the name of {location} is not UTF-8, so wav.scp cannot hold it. Rename it."
    if re.search(r"[\r\n]|[\s|]$", location) and not clip.audio.is_command:
        return f"the name of {location!r} has a line break or an ending that wav.scp cannot hold. Rename it."
    return None


def write_data_dirs(
    sets: Mapping[Path, Sequence[Utterance]],
    overwrite: bool = False,
    sharding: Sharding | None = None,
    sources: Sequence[Path] = (),
    splits_of: Path | None = None,
) -> None:
    """Write all the folders or none. Without ``overwrite``, no file that exists is given other content.

    Args:
        sources: the corpora that the clips came from.
        splits_of: the folder whose splits these are. Any other split that an earlier call left there is removed, since
            the new training set may hold its clips.
    """
    inputs = _input_files(sets, sources)
    folders = [PreparedFolder(folder, overwrite, inputs) for folder in sets]
    others = [PreparedFolder(path, overwrite, inputs) for path in splits_of.glob("[!.]*/")] if splits_of else []
    earlier = [outputs for outputs in others if outputs.folder not in sets and outputs.is_split and outputs.own_files()]
    with ExitStack() as held:
        for outputs in folders + earlier:
            held.enter_context(outputs.locked())
        was_killed = any(outputs.has_record and not (outputs.folder / "wav.scp").exists() for outputs in folders)
        for outputs in folders + earlier:
            outputs.replaces_own = was_killed
        if sharding:  # a refusal should not come after hours of writing shards
            for outputs in folders:
                if names := shard_names(sum(map(sharding.takes, sets[outputs.folder])), sharding.size):
                    outputs.check(outputs.folder / name for name in ["wav.scp", *names])
        written = [_stage(outputs.new_staging_folder(), sets[outputs.folder], sharding) for outputs in folders]
        stale = [path for outputs in folders + earlier for path in _stale_files(outputs)]
        publication = Publication(folders + earlier, index_files=["wav.scp"], stale=stale)
        for outputs in folders:
            # A data directory that was read, and is left as it is, keeps the origin that it had.
            if not outputs.is_input(outputs.folder / "wav.scp"):
                outputs.note_origin(sources, is_split=splits_of is not None)
        publication.complete()
        for outputs in earlier:
            outputs.forget()
    for folder, clips in zip(sets, written, strict=True):
        speakers = len({clip.speaker for clip in clips} - {None})
        logger.info("Wrote %s: %d clips%s", folder, len(clips), f", {speakers} speakers" if speakers else "")
    for outputs in earlier:
        logger.info("Removed the files of %s, an earlier split.", outputs.folder)


def _stage(folder: Path, clips: Sequence[Utterance], sharding: Sharding | None) -> Sequence[Utterance]:
    """Write one set's files, and return its clips as they lie there."""
    if sharding:
        shuffled = sorted(filter(sharding.takes, clips), key=lambda clip: shuffle_key(clip.id, sharding.seed + 1))
        listed = [clip for clip in clips if not sharding.takes(clip)]
        if not (clips := listed + write_shards(folder, shuffled, sharding.size, sharding.leave_out)):
            raise UserError(f"no clip of a set can be read, such as {shuffled[0].audio.location}")
    for name, content in format_data_dir(clips).items():
        write_file(folder / name, content)
    return clips


def _stale_files(outputs: PreparedFolder) -> list[Path]:
    """What would otherwise be read together with the new files."""
    lists = [path for name in DATA_FILES if os.path.lexists(path := outputs.folder / name)]
    own = [path for path in outputs.own_files() if not outputs.is_input(path)]
    return sorted({*lists, *own} - outputs.staged().keys())


def _input_files(sets: Mapping[Path, Sequence[Utterance]], sources: Sequence[Path]) -> set[str | Path]:
    """The audio, and the lists that it and its labels were read from."""
    inputs: set[str | Path] = set(sources)
    in_place = [folder for folder, clips in sets.items() if _is_part_of_corpus(folder, clips[0], sources)]
    inputs.update(path for folder in [*sources, *in_place] if (path := transcripts_of_folder(folder)))
    lists, labels = set(), set(DATA_FILES)
    for clips in sets.values():
        for clip in clips:
            inputs.add(clip.audio.location)
            lists.add(clip.origin.rpartition(":")[0])
            labels.update(clip.extra)
    for path in map(Path, lists):
        inputs |= {path.with_name(name) for name in labels} if path.name in ("wav.scp", "segments") else {path}
    return inputs


def _is_part_of_corpus(folder: Path, clip: Utterance, sources: Sequence[Path]) -> bool:
    """Whether an output folder lies within a source and holds its clips' audio, as a split's own folder does."""
    holds_audio = Path(clip.audio.location).parent.resolve().is_relative_to(folder.resolve())
    return holds_audio and any(folder.resolve().is_relative_to(source.resolve()) for source in sources)
