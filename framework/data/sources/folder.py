"""A plain folder of audio, with transcripts beside the files or none."""

from pathlib import Path

from framework.data.audio_files import file_ids, list_audio_files
from framework.data.kaldi import read_values
from framework.data.prepared import PreparedFolder
from framework.data.utterance import AudioRef, Utterance
from framework.utils.files import read_text


def read_audio_folder(folder: Path) -> list[Utterance]:
    """``clip.wav`` takes its text from ``clip.txt``, ``clip.lab``, LibriSpeech's ``*.trans.txt`` or ``text``."""
    paths = list_audio_files(folder.absolute(), with_unreadable=True)
    chapters = {parent: _read_chapter(parent) for parent in {path.parent for path in paths}}
    listed = read_values(file) if (file := transcripts_of_folder(folder)) else {}
    utterances = []
    for uid, path in zip(file_ids(paths), paths, strict=True):
        utterance = Utterance(uid, AudioRef(str(path)), listed.get(uid), origin=str(path))
        if path.stem in chapters[path.parent]:
            utterance.text, utterance.speaker = chapters[path.parent][path.stem], path.stem.partition("-")[0]
        for transcript in (path.with_suffix(".lab"), path.with_suffix(".txt")):
            if transcript.is_file():
                utterance.text = read_text(transcript).strip()
        utterances.append(utterance)
    return utterances


def transcripts_of_folder(folder: Path) -> Path | None:
    """A hand-made file of ``ID TEXT`` lines."""
    path = folder / "text"
    return path if path.is_file() and not PreparedFolder(folder).is_own(path) else None


def _read_chapter(folder: Path) -> dict[str, str]:
    return {key: text for path in folder.glob("[!.]*.trans.txt") for key, text in read_values(path).items()}
