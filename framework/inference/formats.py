"""A transcript as text, JSON, subtitles, CTM or a Praat TextGrid."""

import html
import json
import unicodedata
from collections.abc import Callable, Iterator

from framework.inference.results import Transcript, Word
from framework.text.scripts import join_words

_CUE_COLUMNS = 42
_CUE_SECONDS = 6.0
_CUE_PAUSE = 0.7  # a longer pause starts a new cue
_CUE_LINGER = 0.3


def _text(transcript: Transcript) -> str:
    uid = transcript["id"]
    ranked = [f"{uid}-{rank} {other['text']}" for rank, other in enumerate(transcript.get("nbest", ()), start=1)]
    return "".join(line.rstrip() + "\n" for line in ranked or [f"{uid} {transcript['text']}"])


def _cues(transcript: Transcript) -> Iterator[tuple[float, float, str]]:
    groups: list[list[Word]] = []
    for word in transcript["words"]:
        if groups and _fits(groups[-1], word):
            groups[-1].append(word)
        else:
            groups.append([word])
    limits = [group[0]["start"] for group in groups[1:]] + [transcript["duration"]]
    for group, limit in zip(groups, limits, strict=False):
        yield group[0]["start"], min(group[-1]["end"] + _CUE_LINGER, limit), join_words([w["word"] for w in group])


def _fits(group: list[Word], word: Word) -> bool:
    line = join_words([other["word"] for other in (*group, word)])
    return (
        sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in line) <= _CUE_COLUMNS
        and word["end"] - group[0]["start"] <= _CUE_SECONDS
        and word["start"] - group[-1]["end"] <= _CUE_PAUSE
        and not group[-1]["word"].endswith(tuple("?!。？！"))
    )


def _clock(seconds: float, decimal_mark: str) -> str:
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}{decimal_mark}{milliseconds:03d}"


def _srt(transcript: Transcript) -> str:
    # SRT has no escapes. An invisible word joiner keeps players from reading text as a tag or a time line.
    defuse = str.maketrans({"<": "<\u2060", ">": "\u2060>", "{": "{\u2060", "\\": "\\\u2060"})
    return "".join(
        f"{number}\n{_clock(start, ',')} --> {_clock(end, ',')}\n{text.translate(defuse)}\n\n"
        for number, (start, end, text) in enumerate(_cues(transcript), start=1)
    )


def _vtt(transcript: Transcript) -> str:
    return "WEBVTT\n\n" + "".join(
        f"{_clock(start, '.')} --> {_clock(end, '.')}\n{html.escape(text, quote=False)}\n\n"
        for start, end, text in _cues(transcript)
    )


def _ctm(transcript: Transcript) -> str:
    return "".join(
        f"{transcript['id']} 1 {word['start']:.3f} {word['end'] - word['start']:.3f} "
        f"{word['word'].replace(' ', '')} {word['confidence']:.3f}\n"
        for word in transcript["words"]
    )


def _textgrid(transcript: Transcript) -> str:
    # A tier has no gaps and no empty intervals, so pauses are intervals too, and a word lasts at least 1 ms.
    intervals, position = [], 0.0
    for word in transcript["words"]:
        start = max(word["start"], position)
        intervals += [
            (position, start, ""),
            (start, position := max(word["end"], round(start + 0.001, 3)), word["word"]),
        ]
    end = max(transcript["duration"], position)
    intervals = [interval for interval in (*intervals, (position, end, "")) if interval[1] > interval[0]]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", f"xmax = {end}"]
    lines += ["tiers? <exists>", "size = 1", "item []:", "    item [1]:"]
    tier = [
        'class = "IntervalTier"',
        'name = "words"',
        "xmin = 0",
        f"xmax = {end}",
        f"intervals: size = {len(intervals)}",
    ]
    for number, (start, stop, text) in enumerate(intervals, start=1):
        quoted = text.replace('"', '""')
        tier += [f"intervals [{number}]:", f"    xmin = {start}", f"    xmax = {stop}", f'    text = "{quoted}"']
    return "\n".join(lines + [" " * 8 + line for line in tier]) + "\n"


# The writer and the file extension of each format.
FORMATS: dict[str, tuple[Callable[[Transcript], str], str]] = {
    "text": (_text, ".txt"),
    "json": (lambda transcript: json.dumps(transcript, ensure_ascii=False) + "\n", ".json"),
    "srt": (_srt, ".srt"),
    "vtt": (_vtt, ".vtt"),
    "ctm": (_ctm, ".ctm"),
    "textgrid": (_textgrid, ".TextGrid"),
}
