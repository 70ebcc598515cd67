"""The HTML report of an evaluation."""

import itertools
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import jinja2

from framework.data.audio import audio_duration
from framework.data.playable import playable
from framework.data.utterance import AudioRef
from framework.metrics.error_rate import (
    METRIC_NAMES,
    ErrorCounts,
    Evaluation,
    ScoredUtterance,
    add_up,
    align_units,
    split_units,
)
from framework.text.scripts import join_words
from framework.utils.console import progress
from framework.utils.errors import ClipError, first_few

logger = logging.getLogger(__name__)

SHOWN_UTTERANCES = 500  # with their text and audio; a browser allows a page only so many players
EMBEDDED_SECONDS = 600  # about 3 MB
COMMONEST_CONFUSIONS = 25
_BROWSER_FORMATS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".mp4", ".webm")


class Stretch(NamedTuple):
    """Neighbouring units that are all correct, or all one kind of error."""

    kind: str
    said: str
    heard: str


def html_report(
    evaluation: Evaluation,
    files: Mapping[str, Path],
    speakers: Mapping[str, str],
    audio: Mapping[str, AudioRef],
    folder: Path,
) -> str:
    """One page that runs no script, to be saved in ``folder``. ``files`` are those that were scored, by role."""
    unit = evaluation.unit
    ranked = sorted(evaluation.utterances, key=lambda row: (-row.counts.errors, -row.counts.error_rate))
    shown = ranked[:SHOWN_UTTERANCES]
    wrong = (pair for row in ranked if row.counts.errors for pair in _pairs(row, unit) if pair[0] != pair[1])
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters |= {"percent": "{:.2%}".format, "visible": _visible}
    return templates.get_template("report.html").render(
        metric=METRIC_NAMES[unit],
        evaluation=evaluation,
        files=files,
        confusions=Counter(wrong).most_common(COMMONEST_CONFUSIONS),
        speakers=_by_speaker(evaluation.utterances, speakers),
        shown=[(row, _stretches(row, unit)) for row in shown],
        others=ranked[SHOWN_UTTERANCES:],
        sources=_audio_sources({row.id: audio[row.id] for row in shown if row.id in audio}, folder),
    )


def _pairs(utterance: ScoredUtterance, unit: str) -> list[tuple[str | None, str | None]]:
    return align_units(split_units(utterance.reference, unit), split_units(utterance.hypothesis, unit))


def _stretches(utterance: ScoredUtterance, unit: str) -> Iterator[Stretch]:
    join = "".join if unit == "char" else join_words
    for kind, pairs in itertools.groupby(_pairs(utterance, unit), key=lambda pair: _kind(*pair)):
        said, heard = (join(list(filter(None, side))) for side in zip(*pairs, strict=True))
        yield Stretch(kind, said, heard)


def _kind(said: str | None, heard: str | None) -> str:
    if said == heard:
        return "correct"
    return "insertion" if said is None else "deletion" if heard is None else "substitution"


def _visible(text: str | None) -> str:
    return "∅" if not text else "␣" if text == " " else text


def _by_speaker(utterances: Sequence[ScoredUtterance], speakers: Mapping[str, str]) -> list[tuple[str, ErrorCounts]]:
    """The worst first, and nothing if no speaker is known."""
    counts = defaultdict(list)
    for utterance in utterances:
        speaker = speakers.get(utterance.id, utterance.id)
        counts[None if speaker == utterance.id else speaker].append(utterance.counts)
    totals = [(name or "(unknown)", add_up(own)) for name, own in counts.items()] if any(counts) else []
    return sorted(totals, key=lambda row: -row[1].error_rate)


def _audio_sources(clips: Mapping[str, AudioRef], folder: Path) -> dict[str, str]:
    """A URL for each clip that can be played. The first ones are put in the page, and the rest are linked to."""
    sources, unreadable, room = {}, [], float(EMBEDDED_SECONDS)
    for uid, audio in progress(clips.items(), "Adding audio", unit="clip"):
        try:
            if (seconds := audio_duration(audio)) <= room:
                sources[uid] = f"data:audio/mpeg;base64,{playable(audio)}"
                room -= seconds
            elif audio.location.lower().endswith(_BROWSER_FORMATS) and audio.track is None:
                relative = Path(os.path.relpath(os.path.realpath(audio.location), folder.resolve())).as_posix()
                span = f"#t={audio.start:.3f},{audio.start + seconds:.3f}" if audio.is_segment else ""
                sources[uid] = quote(os.fsencode(relative)) + span
        except ClipError:
            unreadable.append(uid)
    if unreadable:
        logger.warning("the report lacks audio that cannot be read: %s", first_few(unreadable))
    return sources
