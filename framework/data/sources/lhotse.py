"""lhotse's manifests: cuts, or recordings with their supervisions. Each supervision is a clip."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from framework.data.audio_files import AudioLocator
from framework.data.sources.tables import JSON_SUFFIXES, read_json
from framework.data.utterance import AudioRef, LeaveOut, Utterance, as_id, parse_span
from framework.utils.errors import ClipError, UserError, first_few

logger = logging.getLogger(__name__)

CUTS, SUPERVISIONS, RECORDINGS = KINDS = "cuts", "supervisions", "recordings"

Entry = Mapping[str, Any]


def lhotse_kind(path: Path) -> str | None:
    """Which of lhotse's manifests a file is, if any, by its first entry."""
    if not (path.name.lower().endswith(JSON_SUFFIXES) and path.is_file()):
        return None
    with suppress(UserError):
        for _, entry in read_json(path):
            if str(entry.get("type")).endswith("Cut"):
                return CUTS
            if {"id", "sources", "sampling_rate"} <= entry.keys():
                return RECORDINGS
            is_supervision = {"id", "recording_id", "start", "duration", "channel"} <= entry.keys()
            return SUPERVISIONS if is_supervision else None
    return None


def companion(path: Path, kind: str, other_kind: str) -> Path | None:
    """The recordings of some supervisions, or the other way round: the file whose name differs in that word."""
    other = path.with_name(other_kind.join(path.name.rsplit(kind, 1)))
    return other if lhotse_kind(other) == other_kind else None


def read_lhotse(path: Path, leave_out: LeaveOut, allow_pipes: bool) -> list[Utterance]:
    locator, kind = AudioLocator(path.parent), lhotse_kind(path)
    recordings = _recordings_beside(path) if kind == SUPERVISIONS else {}
    clips: dict[str, Utterance] = {}
    channels: dict[str, Any] = {}
    augmented = []
    for number, entry in read_json(path):
        origin = f"{path}:{number}"
        try:
            if kind == SUPERVISIONS and entry["recording_id"] not in recordings:
                raise ClipError(f"there is no recording '{entry['recording_id']}'")
            recording = recordings[entry["recording_id"]] if kind == SUPERVISIONS else entry.get("recording", entry)
            if _is_augmented(entry, recording):
                augmented.append(str(entry["id"]))
                continue
            for clip, channel in _clips(entry, recording, kind, locator, allow_pipes):
                clip.origin = origin
                # A supervision is in each cut that it reaches into.
                if (first := clips.setdefault(clip.id, clip)).audio != clip.audio:
                    raise UserError(f"{origin}: duplicate id '{clip.id}', first at {first.origin}")
                channels[clip.id] = channel
        except ClipError as error:
            leave_out(Utterance.of_row(origin), error)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            raise UserError(f"{origin}: not one of lhotse's {kind}: {error!r}") from None
    if augmented:
        logger.warning("%s: %d mixed or perturbed copies are not read: %s", path, len(augmented), first_few(augmented))
    if crossed := _talked_over(list(clips.values()), channels):
        logger.warning(
            "%s: %d clips are left out, as another channel talks too: %s", path, len(crossed), first_few(crossed)
        )
    left_out = set(crossed)
    return [clip for clip in clips.values() if clip.id not in left_out]


def _recordings_beside(path: Path) -> dict[Any, Entry]:
    if not (file := companion(path, SUPERVISIONS, RECORDINGS)):
        raise UserError(f"{path} needs its recordings beside it, in a file with 'recordings' for 'supervisions'")
    return {str(entry.get("id")): entry for _, entry in read_json(file)}


def _is_augmented(entry: Entry, recording: Entry) -> bool:
    """Such audio exists only as lhotse computes it, and training has its own augmentation."""
    transforms = [transform["name"] for transform in recording.get("transforms") or ()]
    return entry.get("type") in ("MixedCut", "PaddingCut") or any(name != "Resample" for name in transforms)


def _clips(
    entry: Entry, recording: Entry, kind: str | None, locator: AudioLocator, allow_pipes: bool
) -> Iterator[tuple[Utterance, Any]]:
    """Each clip, with its channel. The times of a cut's supervisions count from the cut's start."""
    if "sources" not in recording:
        raise ClipError("the cut has features, but no recording")
    supervisions = entry.get("supervisions") if kind == CUTS else None
    offset = entry["start"] if supervisions else 0
    for part in supervisions or [entry]:
        channel = part.get("channel", 0)
        audio = _audio(recording, channel[0] if isinstance(channel, list) else channel, locator, allow_pipes)
        start = max(round(offset + part.get("start", 0), 4), 0)
        end = round(offset + part.get("start", 0) + part["duration"], 4)
        if not (start == 0 and end >= recording["duration"] - 0.001):
            start, stop = parse_span(str(start), str(end))
            audio = replace(audio, start=start, end=stop)
        text, speaker = part.get("text"), part.get("speaker")
        extra = {name: str(part[name]) for name in ("language", "gender") if part.get(name)}
        text = text and text.encode().decode()  # JSON can hold half a character
        yield Utterance(as_id(str(part["id"])), audio, text, as_id(str(speaker or "")) or None, extra), channel


def _audio(recording: Entry, channel: int, locator: AudioLocator, allow_pipes: bool) -> AudioRef:
    sources = recording["sources"]
    source = next((source for source in sources if channel in source["channels"]), sources[0])
    if source["type"] == "file":
        return AudioRef(locator.locate(source["source"]))
    if source["type"] != "command":
        raise ClipError(f"its audio is of lhotse's type '{source['type']}', and not a file")
    if not allow_pipes:
        raise UserError(
            f"'{recording['id']}' is a shell command, which was not run. If you trust it, pass --allow_pipes."
        )
    return AudioRef(source["source"], is_command=True)


def _talked_over(clips: list[Utterance], channels: Mapping[str, Any]) -> list[str]:
    """A file's channels are mixed when it is read, so a clip would hold what is said on the others."""
    by_file = defaultdict(list)
    for clip in clips:
        by_file[clip.audio.location].append(clip)
    crossed: dict[str, None] = {}
    for together in by_file.values():
        running: list[Utterance] = []
        for clip in sorted(together, key=lambda clip: clip.audio.start):
            running = [other for other in running if other.audio.end is None or other.audio.end > clip.audio.start]
            for other in running:
                if channels[other.id] != channels[clip.id]:
                    crossed[other.id] = crossed[clip.id] = None
            running.append(clip)
    return list(crossed)
