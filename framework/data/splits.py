"""Dividing clips into training and held-out sets, with no sound on both sides."""

import hashlib
import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median

from framework.data.copies import Groups, find_copies, is_overlapping, recording_of
from framework.data.durations import Seconds, clip_seconds, whole_recording
from framework.data.sources.split_names import TEST, TRAIN, VALID
from framework.data.utterance import Utterance
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)

# A number for each clip, by the clip's identity, as its name may recur in another split.
Sounds = Mapping[int, int]


def shuffle_key(name: str, seed: int) -> bytes:
    """An order that depends on the names alone, not on the order of rows or the Python version."""
    return hashlib.sha256(f"{seed} {name}".encode()).digest()


def divide(
    clips: Sequence[Utterance],
    seconds: Seconds,
    shares: Mapping[str, float | None],
    seed: int = 0,
    split_by: str = "speaker",
) -> dict[str, list[Utterance]]:
    """The clips by the name of their set, which is "" if there is just one. A corpus's own splits come first.

    Args:
        shares: of the training clips, to be held out as "valid" and as "test".
    """
    sets = defaultdict(list)
    for clip in clips:
        sets[clip.split or TRAIN].append(clip)
    # The test set is taken first, so that it stays the same whatever share is taken for validation.
    wanted = {name: share for name in (TEST, VALID) if (share := shares.get(name))}
    if len(sets) == 1 and not wanted:
        return {"": list(clips)}
    sounds = _sounds(clips, seconds)
    if len(sets) == 1:
        kept = {TRAIN: list(clips)}
    else:
        logger.info("The corpus has its own splits, which are kept. To have one set, pass --merge_splits.")
        kept = _without_shared_audio(sets, sounds)
    if TRAIN not in kept:
        logger.warning("the corpus has no training set. To train on one of its splits, give that alone as the source.")
        return kept
    total = len(kept[TRAIN])
    if wanted.keys() - kept.keys() and split_by != "clip":
        sounds = _recordings(kept[TRAIN], sounds)
    for name, share in wanted.items():
        if name in kept:
            kind = "validation" if name == VALID else name
            logger.warning("--%s_share is not used, as the corpus has its own %s set", name, kind)
        else:
            kept[TRAIN], kept[name] = _hold_out(kept[TRAIN], sounds, share * total, seed, split_by, f"the {name} set")
    return kept


def split_off(utterances: Sequence[Utterance], share: float, seed: int = 0) -> tuple[list[Utterance], list[Utterance]]:
    """Return (kept, held out), with about ``share`` held out. No speaker, recording or copy is on both sides."""
    recordings = _recordings(utterances, _sounds(utterances, clip_seconds(utterances)))
    return _hold_out(utterances, recordings, share * len(utterances), seed, "speaker", "the held-out set")


def describe_sets(sets: Mapping[Path, Sequence[Utterance]], seconds: Seconds) -> str:
    """A table of each set's clips, hours and speakers, and the lengths of its clips."""
    width = max(len(str(folder)) for folder in sets)
    lines = [f"{'':{width}}    clips     hours  speakers  shortest    median   longest"]
    for folder, clips in sets.items():
        lengths = [seconds[clip.audio] for clip in clips if clip.audio in seconds] or [0.0]
        speakers = len(set(map(_speaker, clips)) - {None}) or "-"
        spread = "".join(f"{length:8.1f} s" for length in (min(lengths), median(lengths), max(lengths)))
        lines.append(f"{folder!s:{width}} {len(clips):8} {sum(lengths) / 3600:9.3f} {speakers:>9}{spread}")
    return "\n".join(lines)


def _speaker(clip: Utterance) -> str | None:
    return unicodedata.normalize("NFKC", clip.speaker).casefold() if clip.speaker else None


def _hold_out(
    utterances: Sequence[Utterance], sounds: Sounds, target: float, seed: int, split_by: str, name: str
) -> tuple[list[Utterance], list[Utterance]]:
    """Hold out about ``target`` clips as the set ``name``. Those with one number in ``sounds`` stay together."""
    if len(utterances) < 2:
        raise UserError("one clip cannot be split into two sets")
    links = Groups(len(utterances))
    _join_equal(links, [sounds[id(clip)] for clip in utterances])
    groups = _named_groups(links, utterances, by_speaker=False)
    if len(groups) < 2:
        advice = "" if split_by == "clip" else " To hold out segments of a recording, pass --split_by clip."
        raise UserError(f"all {len(utterances)} clips are one recording, or copies of it, so none is held out.{advice}")
    unit = "recording"
    if split_by == "speaker":
        speakers = list(map(_speaker, utterances))
        _join_equal(links, speakers)
        if len(by_speaker := _named_groups(links, utterances, by_speaker=True)) > 1:
            groups, unit = by_speaker, "speaker"
        elif len(set(speakers)) == 1:
            reason = "The training clips have only one speaker" if speakers[0] else "No speakers are named"
            logger.info("%s, so %s is split off by recording, and may have the same voices.", reason, name)
        else:
            logger.warning("shared recordings link all the speakers, so the split is by recording")

    held_out: list[Utterance] = []
    # Another seed than the cap's, whose order has already chosen these clips.
    for key in sorted(groups, key=lambda key: shuffle_key(key, ~seed)):
        size = len(held_out) + len(groups[key])
        if abs(size - target) < abs(len(held_out) - target) and size < len(utterances):
            held_out += groups[key]
    held_out = held_out or min(groups.values(), key=lambda group: (len(group), group[0].id))
    if not target / 4 <= len(held_out) <= 2 * target + 1:
        logger.warning(
            "%s has %d clips where %d were asked for, since each %s stays in one set. --split_by changes that.",
            *(name, len(held_out), round(target), unit),
        )
    held_ids = {utterance.id for utterance in held_out}
    return [utterance for utterance in utterances if utterance.id not in held_ids], held_out


def _without_shared_audio(sets: dict[str, list[Utterance]], sounds: Sounds) -> dict[str, list[Utterance]]:
    """Where a corpus has a clip in two of its splits, the one that is more held out keeps it."""
    names = sorted(sets, key=lambda name: (name == TRAIN, name == VALID, name != TEST, name))
    owners: dict[int, str] = {}
    kept: dict[str, list[Utterance]] = {name: [] for name in sets}
    copies = defaultdict(list)
    for name, clip in ((split, clip) for split in names for clip in sets[split]):
        if (owner := owners.setdefault(sounds[id(clip)], name)) == name:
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


def _sounds(clips: Sequence[Utterance], measured: Seconds) -> Sounds:
    """Clips that are copies of each other, or overlapping spans of one file, get one number."""
    seconds = [measured.get(clip.audio, 0.0) for clip in clips]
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
    return {id(clip): links.find(number) for number, clip in enumerate(clips)}


def _recordings(clips: Sequence[Utterance], sounds: Sounds) -> Sounds:
    """Also give one number to the segments of a file, of its copies, and of files that differ only in extension."""
    links = Groups(len(clips))
    _join_equal(links, [sounds[id(clip)] for clip in clips])
    files = [clip.audio for clip in clips]
    _join_equal(links, [recording_of(audio.location, audio.member) for audio in files])
    _join_equal(
        links, [None if audio.member or audio.is_command else os.path.splitext(audio.location)[0] for audio in files]
    )
    if any(audio.is_segment for audio in files):
        wholes = {audio: Utterance("", audio) for audio in map(whole_recording, files)}
        copies = _sounds(list(wholes.values()), clip_seconds(list(wholes.values())))
        _join_equal(links, [copies[id(wholes[whole_recording(audio)])] for audio in files])
    return {id(clip): links.find(number) for number, clip in enumerate(clips)}


def _join_equal(links: Groups, keys: Iterable[Hashable]) -> None:
    firsts: dict[Hashable, int] = {}
    for number, key in enumerate(keys):
        if key is not None:
            links.join(firsts.setdefault(key, number), number)


def _named_groups(links: Groups, clips: Sequence[Utterance], by_speaker: bool) -> dict[str, list[Utterance]]:
    groups = defaultdict(list)
    for number, clip in enumerate(clips):
        groups[links.find(number)].append(clip)
    return {
        min(f"speaker {clip.speaker}" if by_speaker and clip.speaker else clip.id for clip in group): group
        for group in groups.values()
    }
