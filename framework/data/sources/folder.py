"""A plain folder of audio or video, with transcripts or subtitles beside the files, or none."""

import functools
import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from framework.data.audio import audio_duration
from framework.data.audio_files import file_ids, is_audio_name, list_audio_files
from framework.data.kaldi import read_values
from framework.data.prepared import PreparedFolder
from framework.data.sources.timed_text import TIMED_SUFFIXES, cut_recording
from framework.data.utterance import AudioRef, LeaveOut, Utterance
from framework.utils.console import progress
from framework.utils.errors import ClipError, UserError, first_few
from framework.utils.files import read_text

logger = logging.getLogger(__name__)

_LONGEST_WHOLE = 60  # seconds; training takes no longer clip by default
_LANGUAGE_TAG = re.compile(r"(.+)\.([a-z]{2,3})([-_][\w-]+)?(\.(sdh|cc|hi))?")  # talk.en-US


def read_audio_folder(folder: Path) -> list[Utterance]:
    """``clip.wav`` takes its text from ``clip.txt``, ``clip.lab``, LibriSpeech's ``*.trans.txt`` or ``text``."""
    return _whole_files(list_audio_files(folder.absolute(), with_unreadable=True), folder)


def read_recordings(path: Path, leave_out: LeaveOut) -> list[Utterance]:
    """The clips of a folder, of one recording, or of one file of subtitles. Subtitles cut their recording up."""
    path = path.absolute()
    timed: list[Path | None]
    if path.is_dir():
        recordings, beside = read_audio_folder(path), functools.cache(_TimedTexts)
        timed = [beside(os.path.dirname(clip.audio.location)).of(clip) for clip in recordings]
    elif is_audio_name(path.name):
        recordings = _whole_files([path], path.parent)
        timed = [_TimedTexts(str(path.parent), path.stem).of(recordings[0])]
    else:
        recordings, timed = _whole_files([_recording_of(path)], path.parent), [path]
    if not any(timed):
        return recordings
    clips, used = [], set()
    # Where a video and its extracted sound share subtitles, the sound is quicker to read.
    pairs = sorted(zip(recordings, timed, strict=True), key=lambda pair: _is_compressed(pair[0].audio.location))
    for recording, file in progress(pairs, "Reading subtitles", unit="file"):
        try:
            if file in used:
                logger.info("%s is not read, as %s goes with another copy of it.", recording.origin, file)
            elif file:
                used.add(file)
                clips += cut_recording(recording, file)
            elif recording.text is not None:
                clips.append(recording)
            else:
                raise ClipError("it has no subtitles, TextGrid or transcript of its name")
        except UserError as error:
            leave_out(recording, ClipError(str(error)))
    return clips


def transcripts_of_folder(folder: Path) -> Path | None:
    """A hand-made file of ``ID TEXT`` lines."""
    path = folder / "text"
    return path if path.is_file() and not PreparedFolder(folder).is_own(path) else None


def _whole_files(paths: Sequence[Path], folder: Path) -> list[Utterance]:
    chapters = functools.cache(_read_chapter)
    listed = read_values(file) if (file := transcripts_of_folder(folder)) else {}
    utterances = []
    for uid, location in zip(file_ids(paths), map(str, paths), strict=True):
        utterance = Utterance(uid, AudioRef(location), listed.get(uid), origin=location)
        parent, stem = os.path.split(base := os.path.splitext(location)[0])
        if stem in chapters(parent):
            utterance.text, utterance.speaker = chapters(parent)[stem], stem.partition("-")[0]
        if transcript := next(filter(os.path.isfile, (base + ".txt", base + ".lab")), None):
            utterance.text = read_text(Path(transcript)).strip()
        utterances.append(utterance)
    return utterances


def _read_chapter(folder: str) -> dict[str, str]:
    return {key: text for path in Path(folder).glob("[!.]*.trans.txt") for key, text in read_values(path).items()}


def _is_compressed(name: str) -> bool:
    return not name.lower().endswith((".wav", ".flac"))


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _names_in(folder: str | Path, stem: str) -> list[str]:
    """Those that begin as ``stem`` does, up to its first dot."""
    start = _comparable(stem.partition(".")[0])
    return [name for name in os.listdir(folder) if not start or _comparable(name).startswith(start)]


def _recording_of(timed_text: Path) -> Path:
    stem = _comparable(timed_text.stem)
    names = sorted(filter(is_audio_name, _names_in(timed_text.parent, stem)), key=lambda n: (_is_compressed(n), n))
    for wanted in (stem, match[1] if (match := _LANGUAGE_TAG.fullmatch(stem)) else None):
        for name in names:
            if wanted in (_comparable(name), _comparable(os.path.splitext(name)[0])):
                return timed_text.with_name(name)
    raise UserError(f"{timed_text} has no audio or video of its name beside it")


class _TimedTexts:
    """The subtitles and TextGrids in a folder. ``talk.mp4`` has ``talk.srt``, ``talk.mp4.srt`` or ``talk.en.srt``."""

    def __init__(self, folder: str, stem: str = "") -> None:
        self._exact: dict[str, Path] = {}
        self._by_language: dict[str, dict[str, Path]] = defaultdict(dict)
        names = [name for name in _names_in(folder, stem) if name.lower().endswith(TIMED_SUFFIXES)]
        names.sort(key=lambda name: (len(name), name))  # talk.en before talk.en-orig
        for path in (Path(folder, name) for end in TIMED_SUFFIXES for name in names if name.lower().endswith(end)):
            self._exact.setdefault(stem := _comparable(path.stem), path)
            if (match := _LANGUAGE_TAG.fullmatch(stem)) and not is_audio_name(stem):
                self._by_language[match[1]].setdefault(match[2], path)

    def of(self, recording: Utterance) -> Path | None:
        """None too for a clip that has a plain transcript and needs no cutting."""
        if not self._exact:
            return None
        name = _comparable(os.path.basename(recording.audio.location))
        stem = os.path.splitext(name)[0]
        exact = self._exact.get(name) or self._exact.get(stem)
        files = [exact] if exact else list(self._by_language.get(stem, {}).values())
        with suppress(ClipError):
            if files and recording.text is not None and audio_duration(recording.audio) <= _LONGEST_WHOLE:
                return None
        if len(files) > 1:
            raise UserError(
                f"{recording.origin} has subtitles in several languages: {first_few([file.name for file in files])}. "
                f"Give those in the language that is spoken as the sources, such as *{files[0].name[len(stem) :]}."
            )
        return files[0] if files else None
