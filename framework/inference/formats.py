"""A transcript as text, JSON, subtitles, CTM or a Praat TextGrid."""

import html
from collections.abc import Callable, Iterable, Sequence

from framework.inference.results import Transcript, is_unsaid
from framework.inference.subtitles import Cue, SubtitleOptions, make_cues
from framework.inference.tables import json_line
from framework.utils.errors import UserError

_DEFAULT_SUBTITLES = SubtitleOptions()


def _text(transcript: Transcript) -> str:
    uid = transcript["id"]
    ranked = [f"{uid}-{rank} {other['text']}" for rank, other in enumerate(transcript.get("nbest", ()), start=1)]
    return "".join(line.rstrip() + "\n" for line in ranked or [f"{uid} {transcript['text']}"])


def _times(cue: Cue, decimal_mark: str) -> str:
    return " --> ".join(_clock(time, decimal_mark) for time in (cue.start, cue.end))


def _clock(milliseconds: int, decimal_mark: str) -> str:
    whole, rest = divmod(milliseconds, 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}{decimal_mark}{rest:03d}"


def _srt(cues: Sequence[Cue]) -> str:
    # SRT has no escapes. An invisible word joiner keeps players from reading text as a tag or a time line.
    defuse = str.maketrans({"<": "<\u2060", ">": "\u2060>", "{": "{\u2060", "\\": "\\\u2060"})
    return "".join(
        f"{number}\n{_times(cue, ',')}\n{cue.text.translate(defuse)}\n\n" for number, cue in enumerate(cues, start=1)
    )


def _vtt(cues: Sequence[Cue]) -> str:
    return "WEBVTT\n\n" + "".join(f"{_times(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n" for cue in cues)


def _ctm(transcript: Transcript) -> str:
    return "".join(
        f"{transcript['id']} 1 {word['start']:.3f} {word['end'] - word['start']:.3f} "
        f"{word['word'].replace(' ', '')} {word['confidence']:.3f}\n"
        for word in transcript["words"]
    )


def _textgrid(transcript: Transcript) -> str:
    """A tier of the words that are said, and one of their phones or syllables if they have any."""
    from praatio.utilities.textgrid_io import getTextgridAsStr

    words = [word for word in transcript["words"] if not is_unsaid(word)]
    tiers = {"words": _intervals((word["start"], word["end"], word["word"]) for word in words)}
    phones = [unit for word in words for unit in word.get("phones", [])]
    syllables = [unit for word in words for unit in word.get("syllables", [])]
    for name, units in (("phones", phones), ("syllables", syllables)):
        if units:
            tiers[name] = _intervals((unit["start"], unit["end"], unit["unit"]) for unit in units)
    end = max([transcript["duration"], *(intervals[-1][1] for intervals in tiers.values() if intervals)])
    extent = {"xmin": 0, "xmax": end}
    listed = [{"class": "IntervalTier", "name": name, "entries": entries, **extent} for name, entries in tiers.items()]
    return getTextgridAsStr({"tiers": listed, **extent}, "long_textgrid", includeBlankSpaces=True)


def _intervals(labels: Iterable[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    """In a tier, no two labels overlap, and each lasts at least 1 ms."""
    intervals, position = [], 0.0
    for start, end, text in labels:
        start = max(start, position)
        position = max(end, round(start + 0.001, 3))
        intervals.append((start, position, text))
    return intervals


Writer = Callable[[Transcript], str]
SUBTITLE_WRITERS = {"srt": _srt, "vtt": _vtt}
_OTHER_WRITERS: dict[str, Writer] = {"text": _text, "json": json_line, "ctm": _ctm, "textgrid": _textgrid}


def writer_for(name: str, subtitles: SubtitleOptions = _DEFAULT_SUBTITLES) -> Writer:
    if name in SUBTITLE_WRITERS:
        return lambda transcript: SUBTITLE_WRITERS[name](make_cues(transcript, subtitles))
    if subtitles != _DEFAULT_SUBTITLES:
        raise UserError("--max_line_width and --max_cue_seconds have no effect without --format srt or vtt")
    return _OTHER_WRITERS[name]
