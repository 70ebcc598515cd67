"""Cutting a long recording and its transcript into training clips, without whatever does not match."""

import itertools
import logging
import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from framework.data.utterance import LeaveOut, Utterance
from framework.inference.recognizer import Recognizer
from framework.inference.results import Transcript
from framework.text.line_breaks import break_cost
from framework.utils.console import progress
from framework.utils.errors import ClipError

logger = logging.getLogger(__name__)

# In seconds.
LONGEST_CLIP, _SHORT_CLIP = 15.0, 3.0
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0  # where a clip may end, and where it must
_MARGIN = 0.2  # what a clip keeps of the pause at each end
# These are on the scale of break_cost.
_PAUSE_REWARD = 10.0  # a second
_NO_PUNCTUATION_COST, _SHORT_CLIP_COST, _NO_PAUSE_COST = 10.0, 15.0, 100.0
_LEAST_CONFIDENCE = 0.4  # below it, a word is likely to have been read as another


@dataclass
class _Sound:
    """A word, or speech that the text lacks."""

    start: float
    end: float
    is_right: bool
    text: slice = field(default_factory=lambda: slice(0, 0))
    pause_before: float = 0.0
    pause_after: float = 0.0


def cut_recordings(
    recognizer: Recognizer, recordings: Sequence[Utterance], language: str | None, leave_out: LeaveOut
) -> list[Utterance]:
    """The clips of all the recordings. What is left out of one is logged."""
    clips: list[Utterance] = []
    results = recognizer.align_each(((each.id, each.audio, each.text or "") for each in recordings), language)
    for recording, result in zip(recordings, progress(results, "Aligning", total=len(recordings)), strict=True):
        if not isinstance(result, ClipError) and (own := cut_recording(recording, result)):
            clips += own
            continue
        reason = str(result) if isinstance(result, ClipError) else "no phrase of its text matches the speech"
        leave_out(recording, ClipError(reason.removeprefix(f"{recording.id}: ")))
    return clips


def cut_recording(recording: Utterance, alignment: Transcript) -> list[Utterance]:
    """Clips that begin and end in pauses. A phrase between two pauses is left out whole if any of it is wrong."""
    text, offset = alignment["text"], recording.audio.start
    clips: list[Utterance] = []
    sounds, kept = _sounds(alignment), 0.0
    for is_right, phrases in itertools.groupby(_phrases(sounds), lambda phrase: all(each.is_right for each in phrase)):
        passage = [sound for phrase in phrases for sound in phrase]
        if not is_right:
            written = " ".join(filter(None, (text[sound.text] for sound in passage))) or "speech that the text lacks"
            start, end = offset + passage[0].start, offset + passage[-1].end
            logger.warning("%s: left out at %.1f-%.1f s: %s", recording.id, start, end, textwrap.shorten(written, 200))
            continue
        for own in _fitting(passage, text):
            first, last = own[0], own[-1]
            start = offset + max(first.start - min(first.pause_before / 2, _MARGIN), 0)
            end = offset + min(last.end + min(last.pause_after / 2, _MARGIN), alignment["duration"])
            audio = replace(recording.audio, start=round(start, 3), end=round(end, 3))
            uid = f"{recording.id}-{len(clips) + 1:05d}"
            written = text[first.text.start : last.text.stop]
            clips.append(replace(recording, id=uid, audio=audio, text=written, extra={}))
            kept += sum(sound.end - sound.start for sound in own)
    share = kept / (sum(sound.end - sound.start for sound in sounds) or 1)
    logger.info("%s: %d clips, with %.1f%% of its speech", recording.id, len(clips), 100 * share)
    return clips


def _sounds(alignment: Transcript) -> list[_Sound]:
    """In order. An unsaid word is one too, with no length."""
    sounds, position = [_Sound(span["start"], span["end"], False) for span in alignment["skipped"]], 0
    for word in alignment["words"]:
        first = alignment["text"].index(word["word"], position)
        position = first + len(word["word"])
        is_right = word["aligned"] and word["confidence"] >= _LEAST_CONFIDENCE
        sounds.append(_Sound(word["start"], word["end"], is_right, slice(first, position)))
    sounds.sort(key=lambda sound: (sound.start, sound.end))
    audible = [sound for sound in sounds if sound.end > sound.start] or sounds
    audible[0].pause_before = audible[-1].pause_after = math.inf
    for before, after in itertools.pairwise(audible):
        before.pause_after = after.pause_before = after.start - before.end
    return sounds


def _phrases(sounds: Sequence[_Sound]) -> Iterator[list[_Sound]]:
    """The sounds between pauses. Unsaid words that fall in a pause are a phrase of their own."""
    phrase: list[_Sound] = []
    for number, sound in enumerate(sounds):
        is_first = sound.pause_before >= _SHORTEST_PAUSE
        if phrase and (is_first or sounds[number - 1].pause_after >= _SHORTEST_PAUSE):
            yield phrase
            phrase = []
        phrase.append(sound)
    yield phrase


def _fitting(words: list[_Sound], text: str) -> Iterator[list[_Sound]]:
    """Cut a passage into clips, at long pauses and punctuation where it can."""

    def cost(place: int) -> float:
        before, after = words[place - 1], words[place]
        is_spaced = before.text.stop < after.text.start
        punctuation = min(break_cost(text[before.text], text[after.text], is_spaced, True), _NO_PUNCTUATION_COST)
        is_short = min(before.end - words[first].start, words[-1].end - after.start) < _SHORT_CLIP
        hindrances = _NO_PAUSE_COST * (after.pause_before < _SHORTEST_PAUSE) + _SHORT_CLIP_COST * is_short
        return punctuation + hindrances - _PAUSE_REWARD * after.pause_before

    first = 0
    while first < len(words):
        latest, end = words[first].start + LONGEST_CLIP - 2 * _MARGIN, first + 1
        while end < len(words) and words[end].pause_before < _LONGEST_PAUSE and words[end].end <= latest:
            end += 1
        if end < len(words) and words[end].pause_before < _LONGEST_PAUSE:
            end = min(range(first + 1, end + 1), key=cost)
        yield words[first:end]
        first = end
