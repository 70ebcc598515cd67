"""Cutting a long recording into training clips by its subtitles or its TextGrid."""

import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from framework.data.audio import audio_duration
from framework.data.cues import SUBTITLE_SUFFIXES, Cue, read_cues
from framework.data.utterance import Utterance, as_id
from framework.utils.errors import ClipError, first_few

logger = logging.getLogger(__name__)

TIMED_SUFFIXES = (".textgrid", *SUBTITLE_SUFFIXES)  # in order of preference

# In seconds. Cues are joined up to the usual length, and one alone may fill Whisper's window.
_SHORTEST, _SHORTEST_SENTENCE, _USUAL_LONGEST, _LONGEST = 0.1, 1.0, 20.0, 30.0
_PAUSE = 0.5  # a longer gap between cues may hold speech that nobody wrote down
_TOUCH = 0.2  # cues that overlap by less were only timed loosely
_LINGER = 3.0  # for which the last cue may stay on the screen after the sound has ended
_MOST_CHARACTERS_A_SECOND = 35
_SENTENCE_END = re.compile(r"(?<!\.\.)(?<!\b[MD]r)(?<!\bMrs)[.?!。？！؟।][\"'”’»」』)]*$")
_SPACE_BETWEEN_HANZI = re.compile(r"(?<=[\u3000-\u9fff\uff00-\uffef])\n(?=[\u3000-\u9fff\uff00-\uffef])")
_NUMBERED_SPEAKER = re.compile(r"speaker[\W_]*(\d+|[a-z])", re.IGNORECASE)


def cut_recording(recording: Utterance, path: Path) -> list[Utterance]:
    """The clips that the file at ``path`` gives a recording. Stretches whose text cannot be trusted are reported."""
    if path.suffix.lower() in SUBTITLE_SUFFIXES:
        cues = _ended_by_the_next(_spoken(read_cues(path)))
    else:
        from framework.data.sources.textgrid import read_textgrid

        cues = _spoken(read_textgrid(path))
    seconds = audio_duration(recording.audio)
    if cues and cues[-1].start < seconds < cues[-1].end <= seconds + _LINGER:
        cues[-1] = cues[-1]._replace(end=seconds)
    faults = _faults(cues, seconds)
    dropped = defaultdict(list)
    for number, fault in sorted(faults.items()):
        dropped[fault].append(cues[number].start)
    clips = []
    for piece in (piece for run in _runs(cues, faults) for piece in _shortened(run)):
        clip, length = _clip(recording, piece, path), piece[-1].end - piece[0].start
        if length < max(_SHORTEST, len(clip.text or "") / _MOST_CHARACTERS_A_SECOND):
            dropped["have too little time for their text"] += [cue.start for cue in piece]
        else:
            clips.append(clip)
    for fault, starts in dropped.items():
        times = first_few([f"{int(start // 60)}:{start % 60:04.1f}" for start in starts], 3)
        logger.warning("%s: %d of %d cues %s, and are left out: at %s", path, len(starts), len(cues), fault, times)
    if not clips:
        raise ClipError(f"{path} has no cue with speech that can be used")
    return clips


def _spoken(cues: Sequence[Cue]) -> list[Cue]:
    """In order of time, each once."""
    distinct = {cue[:3]: cue for cue in cues if cue.text or not cue.is_complete}
    return [distinct[key] for key in sorted(distinct, key=lambda key: key[:2])]


def _ended_by_the_next(cues: list[Cue]) -> list[Cue]:
    """Automatic captions leave nearly every line on the screen while the next is said, which is no overlap."""
    pairs = list(itertools.pairwise(cues))
    lingers = [cue.start < after.start < cue.end - _TOUCH and cue.speaker == after.speaker for cue, after in pairs]
    if sum(lingers) <= max(0.6 * len(pairs), 2):
        return cues
    return [cue._replace(end=min(cue.end, after.start)) for cue, after in pairs] + cues[-1:]


def _faults(cues: Sequence[Cue], seconds: float) -> dict[int, str]:
    """Why cues cannot be used, by their number."""
    faults = {}
    latest = 0  # the cue that ends last so far
    for number, cue in enumerate(cues):
        if number and min(cues[latest].end, cue.end) - cue.start > min(_TOUCH, (cue.end - cue.start) / 2) > 0:
            faults[latest] = faults[number] = "overlap another"
        elif cue.end <= cue.start or cue.start < 0:
            faults[number] = "have impossible times"
        elif cue.end > seconds:
            faults[number] = "run past the recording's end"
        elif cue.end - cue.start > _LONGEST:
            faults[number] = f"are longer than {_LONGEST:g} s"
        elif not cue.is_complete:
            faults[number] = "are sung, or have words that are not written"
        if cue.end > cues[latest].end:
            latest = number
    return faults


def _runs(cues: Sequence[Cue], faults: dict[int, str]) -> Iterator[list[Cue]]:
    """The cues of each sentence: up to its end, a pause, another speaker or a cue that is left out."""
    run: list[Cue] = []
    for number, cue in enumerate(cues):
        if run and (number in faults or not _goes_on(run, cue)):
            yield run
            run = []
        if number not in faults:
            run.append(cue)
    if run:
        yield run


def _goes_on(run: Sequence[Cue], cue: Cue) -> bool:
    is_same_speaker = not cue.turns or (cue.speaker is not None and cue.speaker == run[0].speaker)
    has_ended = _SENTENCE_END.search(run[-1].text) and run[-1].end - run[0].start >= _SHORTEST_SENTENCE
    return is_same_speaker and not has_ended and cue.start - run[-1].end <= _PAUSE


def _shortened(run: list[Cue]) -> Iterator[list[Cue]]:
    """Cut a long run at the widest gap, or else the last comma, in the second half of each clip's room."""
    first = 0
    while first < len(run):
        start, stop = run[first].start, first + 1
        while stop < len(run) and run[stop].end - start <= _USUAL_LONGEST:
            stop += 1
        if stop < len(run):
            late = [cut for cut in range(first + 1, stop) if run[cut - 1].end - start >= _USUAL_LONGEST / 2]
            stop = max([*late, stop], key=lambda cut: (*_boundary(run[cut - 1], run[cut]), cut))
        yield run[first:stop]
        first = stop


def _boundary(before: Cue, after: Cue) -> tuple[float, bool]:
    return round(after.start - before.end, 1), not before.text[-1].isalnum()


def _clip(recording: Utterance, cues: Sequence[Cue], path: Path) -> Utterance:
    start, end = round(cues[0].start, 3), round(cues[-1].end, 3)
    text = _SPACE_BETWEEN_HANZI.sub("", "\n".join(cue.text for cue in cues)).replace("\n", " ")
    if (speaker := cues[0].speaker) and _NUMBERED_SPEAKER.fullmatch(speaker):  # another person in each recording
        speaker = f"{recording.id}-{speaker}"
    audio = replace(recording.audio, start=start, end=end)
    uid = f"{recording.id}-{round(start * 1000):08d}"
    return Utterance(uid, audio, text, as_id(speaker) if speaker else recording.speaker, origin=f"{path}:{start:g}s")
