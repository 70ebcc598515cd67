"""A transcript as text, JSON, subtitles, CTM or a Praat TextGrid."""

import functools
import html
import json
from collections.abc import Callable, Iterable, Sequence

from framework.inference.results import Transcript, is_unsaid
from framework.inference.subtitles import Cue, SubtitleOptions, make_cues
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


def _srt_cues(cues: Sequence[Cue]) -> str:
    # SRT has no escapes. An invisible word joiner keeps players from reading text as a tag or a time line.
    defuse = str.maketrans({"<": "<\u2060", ">": "\u2060>", "{": "{\u2060", "\\": "\\\u2060"})
    return "".join(
        f"{number}\n{_times(cue, ',')}\n{cue.text.translate(defuse)}\n\n" for number, cue in enumerate(cues, start=1)
    )


def _vtt_cues(cues: Sequence[Cue]) -> str:
    return "WEBVTT\n\n" + "".join(f"{_times(cue, '.')}\n{html.escape(cue.text, quote=False)}\n\n" for cue in cues)


def _srt(transcript: Transcript, options: SubtitleOptions = _DEFAULT_SUBTITLES) -> str:
    return _srt_cues(make_cues(transcript, options))


def _vtt(transcript: Transcript, options: SubtitleOptions = _DEFAULT_SUBTITLES) -> str:
    return _vtt_cues(make_cues(transcript, options))


def _ctm(transcript: Transcript) -> str:
    return "".join(
        f"{transcript['id']} 1 {word['start']:.3f} {word['end'] - word['start']:.3f} "
        f"{word['word'].replace(' ', '')} {word['confidence']:.3f}\n"
        for word in transcript["words"]
    )


def _textgrid(transcript: Transcript) -> str:
    """A tier of the words that are said, and one of their phones or syllables if they have any."""
    words = [word for word in transcript["words"] if not is_unsaid(word)]
    tiers = {"words": _intervals((word["start"], word["end"], word["word"]) for word in words)}
    phones = [unit for word in words for unit in word.get("phones", [])]
    syllables = [unit for word in words for unit in word.get("syllables", [])]
    for name, units in (("phones", phones), ("syllables", syllables)):
        if units:
            tiers[name] = _intervals((unit["start"], unit["end"], unit["unit"]) for unit in units)
    end = max([transcript["duration"], *(intervals[-1][1] for intervals in tiers.values() if intervals)])
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", f"xmax = {end}"]
    lines += ["tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for item, (title, intervals) in enumerate(tiers.items(), start=1):
        if (last := intervals[-1][1] if intervals else 0.0) < end:
            intervals.append((last, end, ""))
        tier = ['class = "IntervalTier"', f'name = "{title}"', "xmin = 0", f"xmax = {end}"]
        tier.append(f"intervals: size = {len(intervals)}")
        for number, (start, stop, text) in enumerate(intervals, start=1):
            quoted = text.replace('"', '""')
            tier += [f"intervals [{number}]:", f"    xmin = {start}", f"    xmax = {stop}", f'    text = "{quoted}"']
        lines += [f"    item [{item}]:", *(" " * 8 + line for line in tier)]
    return "\n".join(lines) + "\n"


def _intervals(labels: Iterable[tuple[float, float, str]]) -> list[tuple[float, float, str]]:
    """A tier has no gaps and no empty intervals, so pauses are intervals too, and a label lasts at least 1 ms."""
    intervals, position = [], 0.0
    for start, end, text in labels:
        if start > position:
            intervals.append((position, start, ""))
        start = max(start, position)
        intervals.append((start, position := max(end, round(start + 0.001, 3)), text))
    return intervals


SUBTITLE_WRITERS = {"srt": _srt_cues, "vtt": _vtt_cues}

# The writer and the file extension of each format.
FORMATS: dict[str, tuple[Callable[..., str], str]] = {
    "text": (_text, ".txt"),
    "json": (lambda transcript: json.dumps(transcript, ensure_ascii=False) + "\n", ".json"),
    "srt": (_srt, ".srt"),
    "vtt": (_vtt, ".vtt"),
    "ctm": (_ctm, ".ctm"),
    "textgrid": (_textgrid, ".TextGrid"),
}


def choose_format(name: str, subtitles: SubtitleOptions) -> tuple[Callable[[Transcript], str], str]:
    """A format's writer, which follows these options, and its file extension."""
    write, extension = FORMATS[name]
    if name in SUBTITLE_WRITERS:
        return functools.partial(write, options=subtitles), extension
    if subtitles != _DEFAULT_SUBTITLES:
        raise UserError("--max_line_width and --max_cue_seconds have no effect without --format srt or vtt")
    return write, extension
