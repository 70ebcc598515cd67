"""Finding every problem in a data directory."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from framework.data.audio import is_silent, stream_audio
from framework.data.indexing import length_fault
from framework.data.kaldi import iter_audio_list
from framework.data.table import Entry, Table, read_table
from framework.data.utterance import Utterance
from framework.text.cleaner import TextCleaner, without_readings
from framework.utils.console import progress
from framework.utils.errors import ClipError, UserError

MAX_CHARACTERS_A_SECOND = 40  # fast speech has about 20
_RATE = 16000


@dataclass
class Findings:
    """Problems make a clip unusable; notes only deserve a look."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    clips: int = 0
    seconds: float = 0.0
    labelled: list[Utterance] = field(default_factory=list)  # the clips with usable audio and a line in text
    unreadable: set[str] = field(default_factory=set)  # the ids of those without usable audio


def check_data_dir(
    folder: Path, cleaner: TextCleaner, durations: tuple[float, float], allow_pipes: bool = False
) -> Findings:
    """``durations`` are the seconds of the shortest and the longest clip that training takes."""
    findings = Findings()
    utterances = list(iter_audio_list(folder, allow_pipes, findings.problems.append))
    findings.clips = len(utterances)
    if not utterances and not findings.problems:
        findings.problems.append(f"{folder / 'wav.scp'}:1: there are no clips")
    # Ids whose own line is faulty have been reported, and should not be again for each of their labels.
    listing = folder / ("segments" if (folder / "segments").is_file() else "wav.scp")
    listed = read_table(listing, lambda problem: None)
    texts = _check_labels(folder / "text", utterances, listed, findings)
    for uid, (speaker, line) in _check_labels(folder / "utt2spk", utterances, listed, findings).items():
        if not speaker:
            findings.problems.append(f"{folder / 'utt2spk'}:{line}: {uid}: no speaker is given")
    for utterance in progress(utterances, "Checking", unit="clip"):
        seconds = _check_audio(utterance, durations, utterance.id in texts, findings)
        if seconds is None:
            findings.unreadable.add(utterance.id)
        if utterance.id in texts:
            text, line = texts[utterance.id]
            if seconds is not None:
                findings.labelled.append(replace(utterance, text=text, origin=f"{folder / 'text'}:{line}"))
            _check_text(without_readings(text), cleaner, seconds, f"{folder / 'text'}:{line}: {utterance.id}", findings)
    return findings


def _check_labels(path: Path, utterances: list[Utterance], listed: Table, findings: Findings) -> dict[str, Entry]:
    if not path.is_file():
        findings.notes.append(f"{path}: there is no such file")
        return {}
    try:
        table = dict(read_table(path, findings.problems.append).items())
    except UserError as error:
        findings.problems.append(str(error))
        return {}
    findings.problems += [
        f"{path}:{line}: {uid}: has no audio" for uid, (_, line) in table.items() if uid not in listed
    ]
    findings.problems += [f"{u.origin}: {u.id}: has no line in {path.name}" for u in utterances if u.id not in table]
    return table


def _check_audio(
    utterance: Utterance, durations: tuple[float, float], has_text: bool, findings: Findings
) -> float | None:
    """Decode the whole clip, and return its seconds if it is usable."""
    samples, silent = 0, True
    try:
        for block in stream_audio(utterance.audio, _RATE):
            samples += len(block)
            silent = silent and is_silent(block)
        if samples < durations[0] * _RATE:
            raise ClipError(length_fault(samples / _RATE, *durations))
        if silent:
            raise ClipError("the audio is silent")
    except ClipError as error:
        findings.problems.append(f"{utterance.origin}: {utterance.id}: {error}")
        return None
    if samples > durations[1] * _RATE:
        # Without transcripts it is for pretraining or transcribing, which take any length.
        place = findings.problems if has_text else findings.notes
        place.append(f"{utterance.origin}: {utterance.id}: {length_fault(samples / _RATE, *durations)}")
    findings.seconds += samples / _RATE
    return samples / _RATE


def _check_text(written: str, cleaner: TextCleaner, seconds: float | None, place: str, findings: Findings) -> None:
    text = cleaner(written)
    if seconds and len(text) > MAX_CHARACTERS_A_SECOND * seconds:
        findings.problems.append(f"{place}: the transcript is too long: {len(text)} characters in {seconds:.2f} s")
    if not text:
        findings.notes.append(f"{place}: the transcript is empty")
    elif numbers := cleaner.unread_numbers(written):
        findings.notes.append(
            f"{place}: the transcript has digits that are not spelled out: {cleaner.describe_unread(numbers)}"
        )
