"""From data directories to a Corpus, one clip at a time."""

import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from framework.data.corpus import POOL_ROWS, Corpus, pack, unpack
from framework.data.durations import measure_durations
from framework.data.kaldi import DATA_FILES, iter_data_dir
from framework.data.table import Table, read_table
from framework.data.utterance import Utterance
from framework.utils.console import progress
from framework.utils.errors import ClipError, UserError, first_few
from framework.utils.files import read_lines

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """What a run wants of its data."""

    min_duration: float
    max_duration: float
    crop_seconds: float | None = None
    data_files: Sequence[str] = ()  # which every directory must have
    reads_text: bool = True  # wherever there is any
    allow_pipes: bool = False


def read_corpus(folders: Sequence[Path], clips_path: Path, selection: Selection) -> Corpus:
    """Index the directories beside ``clips_path``. Unchanged lists of shards are not read again."""
    files = (folder.absolute() / name for folder in folders for name in (*DATA_FILES, *selection.data_files))
    versions = [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
    stamp = repr([selection, *versions])
    if known := Corpus.recall(clips_path, stamp):
        return known

    listed, dropped = Table(), dict[str, str]()
    in_shards = [_list_clips(folder, selection, listed, dropped) for folder in folders]
    if not len(listed):
        raise UserError(f"{folders[0]} lists no clips")
    corpus = Corpus(clips_path, 0, 0, 0.0, 0.0, selection.crop_seconds, dropped)
    corpus.write(_usable(listed, corpus, selection))
    corpus.fingerprint = corpus.take_fingerprint()
    if all(in_shards):  # loose files can change while their list stays the same
        corpus.remember(stamp)
    return corpus


def _list_clips(folder: Path, selection: Selection, listed: Table, dropped: dict[str, str]) -> bool:
    """Add a directory's clips, and return whether all of them are in shards."""
    extra_files = [name for name in selection.data_files if name != "text"]
    has_text = "text" in selection.data_files or (selection.reads_text and (folder / "text").is_file())
    unmatched_transcripts = 0
    if has_text and (folder / "wav.scp").exists():
        unmatched_transcripts = sum(1 for _ in read_lines(folder / "text"))
    in_shards = True
    for clip in progress(iter_data_dir(folder, selection.allow_pipes, extra_files, has_text), "Listing", unit="clip"):
        if first := listed.add(clip.id, pack(clip), sort_key=_sort_key(clip)):
            raise UserError(f"{clip.origin}: duplicate id '{clip.id}', first at {unpack(first.value).origin}")
        absent = ["text"] if has_text and clip.text is None else []
        absent += [name for name in extra_files if name not in clip.extra]
        if absent:
            dropped[clip.id] = f"it has no line in {absent[0]}"
        if clip.text is not None:
            unmatched_transcripts -= 1
        in_shards &= clip.audio.member is not None
    if unmatched_transcripts:
        _warn_of_orphans(folder / "text", listed)
    return in_shards


def _sort_key(clip: Utterance) -> int:
    """A checksum that orders a large corpus, so that a pool is a random sample of it and yet touches few shards."""
    name = os.path.basename(clip.audio.location) if clip.audio.member else clip.id
    return zlib.crc32(os.fsencode(name))


def _warn_of_orphans(text: Path, listed: Table) -> None:
    if orphans := [uid for uid, _ in read_table(text).items("id") if uid not in listed]:
        logger.warning("%s has transcripts with no audio: %s", text, first_few(orphans))


def _usable(listed: Table, corpus: Corpus, selection: Selection) -> Iterator[tuple[Utterance, float, float]]:
    entries = listed.items("id" if len(listed) <= POOL_ROWS else "sort_key, id")
    labelled = (unpack(entry.value) for uid, entry in entries if uid not in corpus.dropped)
    measured = measure_durations(labelled, corpus.clips_path.with_name("durations.sqlite"))
    for clip, seconds in progress(measured, "Measuring audio", total=len(listed), unit="clip"):
        if isinstance(seconds, ClipError):
            corpus.dropped[clip.id] = str(seconds)
        elif not selection.min_duration <= seconds <= selection.max_duration:
            corpus.dropped[clip.id] = length_fault(seconds, selection.min_duration, selection.max_duration)
        else:
            yield clip, seconds, seconds


def length_fault(seconds: float, min_duration: float, max_duration: float) -> str:
    if seconds < min_duration:
        return f"the audio is too short: {seconds:.3f} s, and --min_duration is {min_duration:g}"
    return f"the audio is too long: {seconds:.1f} s, and --max_duration is {max_duration:g}"
