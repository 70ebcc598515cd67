"""Manifests with named columns: CSV, TSV (Common Voice among them) and JSON Lines."""

import logging
from pathlib import Path

from framework.data.audio_files import AudioLocator, file_ids, is_audio_name
from framework.data.sources.tables import COLUMNS, read_delimited, read_json_lines
from framework.data.utterance import AudioRef, Utterance, as_id, parse_span
from framework.utils.errors import UserError

logger = logging.getLogger(__name__)

MANIFEST_SUFFIXES = (".csv", ".tsv", ".jsonl")


def read_manifest(path: Path) -> list[Utterance]:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods") or is_audio_name(path.name):
        raise UserError(f"{path}: expected a folder, or a manifest saved as CSV, TSV or JSON Lines")
    rows = read_json_lines(path) if suffix in (".jsonl", ".json", ".ndjson") else read_delimited(path)
    locator = AudioLocator(path.parent)
    utterances = [_utterance(row, locator, f"{path}:{number}") for number, row in rows]

    files = list(dict.fromkeys(Path(utterance.audio.location) for utterance in utterances if not utterance.id))
    names = dict(zip(files, file_ids(files), strict=True))
    for utterance in utterances:
        if not utterance.id:
            offset = f"-{round(utterance.audio.start * 1000):08d}" if utterance.audio.is_segment else ""
            utterance.id = names[Path(utterance.audio.location)] + offset
    if utterances and all(utterance.text is None for utterance in utterances):
        logger.warning("%s has no transcripts: no column is called %s", path, ", ".join(COLUMNS["text"]))
    return utterances


def _utterance(row: dict[str, str], locator: AudioLocator, origin: str) -> Utterance:
    written = row.get("audio")
    if not written:
        raise UserError(f"{origin}: the row names no audio file")
    try:
        start, end = parse_span(row.get("start", ""), row.get("end", ""))
        # A duration alone only describes the file; beside an offset it ends a segment.
        if end is None and row.get("start") and row.get("duration"):
            start, end = parse_span(row["start"], str(round(start + float(row["duration"]), 6)))
    except ValueError as error:
        raise UserError(f"{origin}: {error}") from None
    audio = AudioRef(locator.by_path_or_name(written) or locator.expected_path(written), start, end)
    speaker = as_id(row.get("speaker", "")) or None
    return Utterance(as_id(row.get("id", "")), audio, row.get("text"), speaker, origin=origin)
