"""Dividing clips into training and held-out sets, with no sound on both sides."""

import hashlib
import logging
import os
import tempfile
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from framework.data.copies import Groups, find_copies, is_overlapping, recording_of
from framework.data.durations import measure_durations
from framework.data.sources.split_names import TEST, TRAIN, VALID
from framework.data.utterance import Utterance
from framework.utils.console import progress
from framework.utils.errors import ClipError, UserError, first_few

logger = logging.getLogger(__name__)


def shuffle_key(name: str, seed: int) -> bytes:
    """An order that depends on the names alone, not on the order of rows or the Python version."""
    return hashlib.sha256(f"{seed} {name}".encode()).digest()


def divide(
    clips: Sequence[Utterance], valid_share: float | None, seed: int = 0, split_by: str = "speaker"
) -> dict[str, list[Utterance]]:
    """The clips by the name of their set, which is "" if there is just one. A corpus's own splits come first."""
    sets = defaultdict(list)
    for clip in clips:
        sets[clip.split or TRAIN].append(clip)
    if len(sets) == 1 and not valid_share:
        return {"": list(clips)}
    if len(sets) == 1:
        return dict(zip((TRAIN, VALID), split_off(clips, valid_share or 0, seed, split_by), strict=True))

    logger.info("The corpus has its own splits, which are kept. To have one set, pass --merge_splits.")
    kept = _without_shared_audio(sets)
    if TRAIN not in kept:
        logger.warning("the corpus has no training set. To train on one of its splits, give that alone as the source.")
    elif valid_share and VALID in kept:
        logger.warning("--valid_share is not used, as the corpus has its own validation set")
    elif valid_share:
        kept[TRAIN], kept[VALID] = split_off(kept[TRAIN], valid_share, seed, split_by)
    return kept


def split_off(
    utterances: Sequence[Utterance], share: float, seed: int = 0, split_by: str = "speaker"
) -> tuple[list[Utterance], list[Utterance]]:
    """Return (kept, held out), with about ``share`` held out.

    Copies of a clip stay on one side. So do, by "recording", its segments, and by "speaker", also a speaker's clips.
    """
    if len(utterances) < 2:
        raise UserError("one clip cannot be split into two sets")
    links = _same_sound(utterances)
    if split_by != "clip":
        _join_recordings(links, utterances)
    groups = _named_groups(links, utterances, by_speaker=False)
    if len(groups) < 2:
        advice = "" if split_by == "clip" else " To hold out segments of a recording, pass --split_by clip."
        raise UserError(f"all {len(utterances)} clips are one recording, or copies of it, so none is held out.{advice}")
    if split_by == "speaker":
        speakers = [clip.speaker and unicodedata.normalize("NFKC", clip.speaker).casefold() for clip in utterances]
        _join_equal(links, speakers)
        if len(by_speaker := _named_groups(links, utterances, by_speaker=True)) > 1:
            groups = by_speaker
        elif len(set(speakers)) == 1:
            logger.info("There is only one speaker, so the split is by recording.")
        else:
            logger.warning("shared recordings link all the speakers, so the split is by recording")

    target = share * len(utterances)
    held_out: list[Utterance] = []
    # Another seed than the cap's, whose order has already chosen these clips.
    for name in sorted(groups, key=lambda name: shuffle_key(name, ~seed)):
        size = len(held_out) + len(groups[name])
        if abs(size - target) < abs(len(held_out) - target) and size < len(utterances):
            held_out += groups[name]
    held_out = held_out or min(groups.values(), key=lambda group: (len(group), group[0].id))
    if not target / 4 <= len(held_out) <= 2 * target + 1:
        logger.warning(
            "%d of %d clips are held out, since no speaker or recording is cut in two", len(held_out), len(utterances)
        )
    held_ids = {utterance.id for utterance in held_out}
    return [utterance for utterance in utterances if utterance.id not in held_ids], held_out


def _without_shared_audio(sets: dict[str, list[Utterance]]) -> dict[str, list[Utterance]]:
    """Where a corpus has a clip in two of its splits, the one that is more held out keeps it."""
    names = sorted(sets, key=lambda name: (name == TRAIN, name == VALID, name != TEST, name))
    clips = [(name, clip) for name in names for clip in sets[name]]
    links = _same_sound([clip for _, clip in clips])
    owners: dict[int, str] = {}
    kept: dict[str, list[Utterance]] = {name: [] for name in sets}
    copies = defaultdict(list)
    for number, (name, clip) in enumerate(clips):
        if (owner := owners.setdefault(links.find(number), name)) == name:
            kept[name].append(clip)
        else:
            copies[name, owner].append(clip.id)
    for (name, owner), ids in copies.items():
        if not kept[name]:
            raise UserError(f"every clip of the corpus's {name} set is also in another, such as {ids[0]} in {owner}")
        logger.warning(
            "%d clips are left out of %s, as their audio is in %s: %s", len(ids), name, owner, first_few(ids)
        )
    trained = {(clip.audio.location, clip.audio.member) for clip in kept.get(TRAIN, ())}
    for name in kept.keys() - {TRAIN}:
        if any((clip.audio.location, clip.audio.member) in trained for clip in kept[name]):
            logger.warning("the corpus has other segments of %s's recordings in %s", name, TRAIN)
    return kept


def _same_sound(clips: Sequence[Utterance]) -> Groups:
    """Groups of the clips that are copies of each other, or overlapping spans of one file."""
    with tempfile.TemporaryDirectory() as scratch:
        measured = progress(measure_durations(clips, Path(scratch, "durations")), "Measuring audio", total=len(clips))
        seconds = [0.0 if isinstance(length, ClipError) else length for _, length in measured]
    links = find_copies([clip.audio for clip in clips], seconds)
    by_recording = defaultdict(list)
    for number, clip in enumerate(clips):
        by_recording[recording_of(clip.audio.location, clip.audio.member)].append((clip.audio.start, number))
    for members in by_recording.values():
        running: list[tuple[float, int]] = []
        for start, number in sorted(members):
            running = [(begun, other) for begun, other in running if begun + seconds[other] > start]
            for begun, other in running:
                if is_overlapping(begun, seconds[other], start, seconds[number]):
                    links.join(other, number)
            running.append((start, number))
    return links


def _join_recordings(links: Groups, clips: Sequence[Utterance]) -> None:
    """Join the segments of a file, of its copies, and of files that differ only in their extension."""
    files = [clip.audio for clip in clips]
    _join_equal(links, [recording_of(audio.location, audio.member) for audio in files])
    _join_equal(
        links, [not (audio.member or audio.is_command) and os.path.splitext(audio.location)[0] for audio in files]
    )
    if any(audio.is_segment for audio in files):
        wholes = {replace(audio, start=0.0, end=None): number for number, audio in enumerate(files)}
        copies = _same_sound([Utterance("", audio) for audio in wholes])
        numbers = list(wholes.values())
        for position, number in enumerate(numbers):
            links.join(number, numbers[copies.find(position)])


def _join_equal(links: Groups, keys: Iterable[Hashable]) -> None:
    firsts: dict[Hashable, int] = {}
    for number, key in enumerate(keys):
        if key:
            links.join(firsts.setdefault(key, number), number)


def _named_groups(links: Groups, clips: Sequence[Utterance], by_speaker: bool) -> dict[str, list[Utterance]]:
    groups = defaultdict(list)
    for number, clip in enumerate(clips):
        groups[links.find(number)].append(clip)
    return {
        min(f"speaker {clip.speaker}" if by_speaker and clip.speaker else clip.id for clip in group): group
        for group in groups.values()
    }
