"""Parquet and Arrow tables, as Hugging Face's ``datasets`` writes them, read a few rows at a time."""

import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from framework.data.prepared import UnpackedAudio
from framework.data.sources.columns import COLUMNS, find_columns, plain_name
from framework.data.sources.manifest import read_rows
from framework.data.utterance import LeaveOut, Utterance, as_id
from framework.utils.console import progress
from framework.utils.errors import ClipError, UserError, first_few, first_line

_BATCH_ROWS, _BUFFER_BYTES = 16, 1 << 20
_PATH_COLUMNS = set(COLUMNS["audio"]) - {"source"}


def read_arrow_tables(paths: Sequence[Path], leave_out: LeaveOut, unpacked: UnpackedAudio | None) -> list[Utterance]:
    """The files are the parts of one set. Audio that they hold is written to ``unpacked``."""
    with _opened(paths[0]) as (schema, _):
        audio_column, id_column = _audio_column(paths[0], schema), find_columns(schema.names).names.get("id", "")
    records = progress((row for path in paths for row in _records(path, audio_column)), "Reading rows", unit="row")
    if audio_column is None:
        return read_rows(paths[0], ((f"{path}:{row}", record) for path, row, record in records), leave_out)
    if unpacked is None:
        raise UserError(f"{paths[0]} holds its audio. Make a data directory of it with `speechtask prepare`.")

    names: dict[str, tuple[str, ...]] = {}  # what each row could be called, the best first

    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        for path, row, record in records:
            origin, audio = f"{path}:{row}", record.pop(audio_column) or {}
            audio = audio if isinstance(audio, dict) else {"bytes": audio}
            name = PureWindowsPath(audio.get("path") or "")  # which takes either slash
            given = record.pop(id_column, None)
            names[origin] = as_id("" if given is None else str(given)), as_id(name.stem), f"{path.stem}-{row:06d}"
            content = audio.get("bytes") or _as_wav(audio)
            if location := unpacked.add(content, name.suffix) if content else audio.get("path"):
                yield origin, record | {"path": location}
            else:
                leave_out(Utterance.of_row(origin), ClipError("it holds no audio"))

    clips = read_rows(paths[0], rows(), leave_out, are_cut=True)
    # FLEURS gives all readings of a sentence one id, and files of different folders may share a name.
    for ids in (*zip(*(names[clip.origin] for clip in clips), strict=True), [clip.id for clip in clips]):
        if all(ids) and len(set(ids)) == len(ids):
            break
    for clip, uid in zip(clips, ids, strict=True):
        clip.id = as_id(uid)
    return clips


@contextmanager
def _opened(path: Path) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    try:
        with path.open("rb") as file:
            head = file.read(6)
        with pa.OSFile(os.fsencode(path)) as file:
            if head.startswith(b"PAR1"):
                table = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
                yield table.schema_arrow, table.iter_batches(_BATCH_ROWS, use_threads=False)
            elif head == b"ARROW1":
                batches = pa.ipc.open_file(file)
                yield batches.schema, map(batches.get_batch, range(batches.num_record_batches))
            elif head == b"versio":
                raise UserError(f"{path} is only a Git LFS pointer. Fetch the data with `git lfs pull`.")
            else:
                stream = pa.ipc.open_stream(file)
                yield stream.schema, iter(stream)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{path} is not a whole Parquet or Arrow file: {first_line(error)}") from None


def _holds_audio(field: pa.Field) -> bool:
    if pa.types.is_struct(field.type):
        return bool({"bytes", "array"} & {part.name for part in field.type})
    return field.type in (pa.binary(), pa.large_binary())


def _audio_column(path: Path, schema: pa.Schema) -> str | None:
    """The column of embedded audio. None for a table of paths."""
    features = _features(schema)
    columns = [f.name for f in schema if _holds_audio(f) and features.get(f.name, {}).get("_type") != "Image"]
    if named := find_columns(columns).names.get("audio"):
        return named
    if len(columns) > 1:
        raise UserError(f"{path} has audio in {first_few(columns)}. Call the column to be read 'audio'.")
    if not columns and "audio" not in find_columns(schema.names).names:
        raise UserError(f"{path} has no column of audio or of paths, only {first_few(schema.names, 10)}")
    return columns[0] if columns else None


def _features(schema: pa.Schema) -> dict[str, dict[str, Any]]:
    """What ``datasets`` notes about each column."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    return {}


def _is_label(kind: pa.DataType) -> bool:
    """Text, a number, or a list of names or classes; not features, images or further audio."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _is_label(kind.value_type) and not (pa.types.is_floating(kind.value_type) or kind.value_type.num_fields)
    return not (pa.types.is_nested(kind) or pa.types.is_temporal(kind) or "binary" in str(kind))


def _records(path: Path, audio_column: str | None) -> Iterator[tuple[Path, int, dict[str, Any]]]:
    with _opened(path) as (schema, batches):
        columns = [field.name for field in schema if _is_label(field.type)]
        if audio_column:
            if audio_column not in schema.names:
                raise UserError(f"{path} has no column '{audio_column}', as the other files have")
            columns = [name for name in columns if plain_name(name) not in _PATH_COLUMNS] + [audio_column]
        classes = {name: feature["names"] for name, feature in _features(schema).items() if "names" in feature}
        parts = (part for batch in batches for part in _slices(batch.select(columns)))
        for row, record in enumerate((record for part in parts for record in part.to_pylist()), start=1):
            for name in classes.keys() & record.keys():
                record[name] = classes[name][record[name]] if record[name] in range(len(classes[name])) else None
            yield path, row, record


def _slices(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    return (batch.slice(start, _BATCH_ROWS) for start in range(0, len(batch), _BATCH_ROWS))


def _as_wav(audio: dict[str, Any]) -> bytes | None:
    """A data set that was mapped after decoding holds the samples themselves."""
    if not (audio.get("array") and audio.get("sampling_rate")):
        return None
    samples = np.asarray(audio["array"], np.float32).T
    soundfile.write(buffer := io.BytesIO(), samples, int(audio["sampling_rate"]), "FLOAT", format="wav")
    return buffer.getvalue()
