"""The cues of an SRT or WebVTT file, with the words that are said in each."""

import html
import itertools
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import pysubs2
from pysubs2.formats import SubripFormat, WebVTTFormat

from framework.utils.errors import UserError
from framework.utils.files import read_text

SUBTITLE_SUFFIXES = (".srt", ".vtt")

_WORD_TIME = re.compile(r"<[\d:.]+>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
_MARKUP = re.compile(r"<rt>[^<]*|</?[a-zA-Z][^<>]*>|\{(?:\\|[yYcCfFsS]:)[^{}]*\}|[\u200b\u200e\u200f\u202a-\u202e]")
_TURN = re.compile(r"(?:>>+|[-‐–—]+(?!\d))\s*")
_LABEL = re.compile(r"\[([^\[\]]{1,40})\]:\s*|([^\W\d_][\w.'’#-]*(?: [\w.'’#()/-]+){0,3})(?::(?:\s+|$)|：)")
_DESCRIPTION = re.compile(r"\[[^\[\]]*\]|【[^【】]*】|\([^()]*\)|（[^（）]*）|(?<![\w*])\*[^*]+\*(?![\w*])")
_MOST_ROLLED = 4  # lines on the screen
_LONGEST_ASIDE = 3  # words; more in parentheses, within a sentence, are said
_SONG = re.compile(r"[♪♫♬][^♪♫♬]*[♪♫♬]*")
_UNWRITTEN = re.compile(
    r"inaudible|unintelligible|indistinct|indiscernible|cross.?talk|overlap|speak(s|ing)\b|bleep|__|\?\?", re.IGNORECASE
)


class Cue(NamedTuple):
    """A stretch of a recording, in seconds, and what is said in it."""

    start: float
    end: float
    text: str  # on one line, without markup, sound descriptions, lyrics or speakers' names; it may be empty
    written: str = ""  # as in the file, with its tags and line breaks
    speaker: str | None = None
    turns: int = 0  # the speakers who are marked as beginning to talk, by a name, a dash or >>
    is_complete: bool = True  # False where words are heard that the text lacks, as at "[inaudible]"


def read_cues(path: Path) -> list[Cue]:
    """Every cue, in the file's order. A line that rolls up from one cue into the next is said only in the first."""
    events = _read_events(path)
    written = [event.text.replace(r"\N", "\n") for event in events]
    shown = list(map(plain_lines, written))
    names = _speakers_names(shown)
    return [
        _cue(event.start / 1000, event.end / 1000, text, lines, names)
        for event, text, lines in zip(events, written, _unrolled(shown), strict=True)
    ]


def with_times(path: Path, cues: Sequence[Cue], times: Sequence[tuple[int, int]]) -> str:
    """The file that has these cues, with a new start and end in ms for each. All else stays but the times of words."""
    lines, number = _WORD_TIME.sub("", read_text(path)).split("\n"), 0
    subtitles = WebVTTFormat if _is_vtt("\n".join(lines)) else SubripFormat
    for place, line in enumerate(lines):
        stamps = list(subtitles.TIMESTAMP.finditer(line))
        old = tuple(subtitles.timestamp_to_ms(stamp.groups()) / 1000 for stamp in stamps)
        if number < len(cues) and old == cues[number][:2]:
            lines[place] = " --> ".join(map(subtitles.ms_to_timestamp, times[number])) + line[stamps[1].end() :]
            number += 1
    return "\n".join(lines).rstrip("\n") + "\n\n"


def without_descriptions(text: str) -> tuple[str, bool]:
    """The text without notes such as ``[door slams]`` and lyrics, and whether it has all the words that are heard."""
    unsaid = []

    def remove(match: re.Match[str]) -> str:
        is_within_sentence = match.start() > 0 and match.end() < len(text)
        if match[0][0] in "(（" and is_within_sentence and len(match[0].split()) > _LONGEST_ASIDE:
            return match[0]
        unsaid.append(match[0])
        return " "

    said = _DESCRIPTION.sub(remove, text)
    has_lyrics = any(re.search(r"\w", song) for song in _SONG.findall(said))
    said = " ".join(_SONG.sub(" ", said).split())
    return said if re.search(r"\w", said) else "", not (has_lyrics or any(map(_UNWRITTEN.search, unsaid)))


def _is_vtt(content: str) -> bool:
    return content.lstrip().startswith("WEBVTT")


def _read_events(path: Path) -> pysubs2.SSAFile:
    # pysubs2 takes a line with two word times for a cue's own times, and WebVTT's notes and cue names for text.
    content = _WORD_TIME.sub("", read_text(path))
    if is_vtt := _is_vtt(content):
        blocks = (re.search(r"^.*-->(?s:.*)", block, re.MULTILINE) for block in content.split("\n\n"))
        content = "\n\n0\n".join(block[0] for block in blocks if block)
    # It also takes a number on a cue's last line for that of the next cue, unless one follows.
    events = pysubs2.SSAFile.from_string(content + "\n\n0", format_="vtt" if is_vtt else "srt", keep_html_tags=True)
    timestamp = (WebVTTFormat if is_vtt else SubripFormat).TIMESTAMP
    for line in content.split("\n"):
        if re.match(r"\s*-?\d+:\d.*->", line) and len(timestamp.findall(line)) != 2:
            example = "00:01:02.500 --> 00:01:04.000" if is_vtt else "00:01:02,500 --> 00:01:04,000"
            raise UserError(f"{path}: cannot read the times '{line.strip()}'. Write them as {example}.")
    if not events and not is_vtt and content.strip():
        raise UserError(f"{path} has no cues with times, as an SRT or WebVTT file has")
    return events


def plain_lines(written: str) -> list[str]:
    """A WebVTT voice becomes a label, ``[Anna]: ``."""
    plain = html.unescape(_MARKUP.sub("", _VOICE.sub(r"\n[\1]: ", re.sub(r"<br ?/?>", "\n", written))))
    lines = re.split(r"\n|(?<!>)(?=>>)|(?<=[.?!]) (?=- ?\w)", plain.replace(r"\h", " "))
    return [" ".join(line.split()) for line in lines if line.strip()]


def _unrolled(shown: Sequence[list[str]]) -> Sequence[list[str]]:
    """Live and automatic captions show each line again above the next. Elsewhere a repeated line is said again."""
    repeated = [0] + [
        max((count for count in range(1, _MOST_ROLLED) if before[-count:] == lines[:count]), default=0)
        for before, lines in itertools.pairwise(shown)
    ]
    counts = [count for count, lines in zip(repeated[1:], shown[1:], strict=True) if len(lines) > 1]
    if sum(map(bool, counts)) <= len(counts) / 2:
        return shown
    return [lines[count:] for count, lines in zip(repeated, shown, strict=True)]


def _speakers_names(shown: Sequence[list[str]]) -> set[str]:
    """Of what stands before a colon, the names: in brackets or capitals, or used often, unlike "Remember:"."""
    labels = [match for lines in shown for line in lines if (match := _LABEL.match(_after_turn(line)))]
    counts = Counter(match[2] for match in labels if match[2])
    is_usual = len(labels) > max(len(shown) / 2, 1)  # as in a meeting's transcript
    has_small_letters = any(line != line.upper() for lines in shown for line in lines)
    return {match[1] for match in labels if match[1]} | {
        name
        for name, count in counts.items()
        if is_usual
        or (has_small_letters and name.isupper() and len(name) > 1)
        or (count > 2 and name in (name.title(), name.upper()))
    }


def _after_turn(line: str) -> str:
    return line[match.end() :] if (match := _TURN.match(line)) else line


def _cue(start: float, end: float, written: str, lines: list[str], names: Collection[str]) -> Cue:
    said: list[str] = []
    speakers, turns = [], 0
    for line in lines:
        words = _after_turn(line)
        if (label := _LABEL.match(words)) and (name := label[1] or label[2]) in names:
            speakers.append(name)
            words = words[label.end() :]
        # A dash on the second line alone also parts two speakers.
        turns = max(turns, bool(said)) + 1 if words != line else turns
        said.append(words)
    text, is_complete = without_descriptions(" ".join(said))
    return Cue(start, end, text, written, speakers[0] if speakers and turns == 1 else None, turns, is_complete)
