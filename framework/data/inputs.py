"""The clips behind a command's INPUT arguments."""

from collections.abc import Sequence
from pathlib import Path

from framework.data.audio_files import file_ids, list_audio_files
from framework.data.kaldi import is_data_dir, iter_audio_list, read_wav_scp
from framework.data.utterance import AudioRef, Utterance, add_unique
from framework.utils.errors import UserError

_LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".arrow", ".xlsx", ".tar")


def list_inputs(paths: Sequence[Path], allow_pipes: bool = False) -> list[Utterance]:
    """Each path is an audio file, a folder of them, a data directory or an ``.scp`` list."""
    if all(path.suffix.lower() in _LIST_SUFFIXES and path.is_file() for path in paths):
        raise UserError(
            f"{paths[0]} is a manifest or an archive, not audio. "
            f"Make a data directory with `speechtask prepare {paths[0]} --output_dir DIR`, and give that."
        )
    utterances: list[Utterance] = []
    files: dict[Path, Utterance] = {}
    for path in paths:
        if is_data_dir(path):
            utterances += iter_audio_list(path, allow_pipes)
        elif path.suffix == ".scp":
            utterances += read_wav_scp(path, allow_pipes)
        else:
            found = list_audio_files(path, with_unreadable=True) if path.is_dir() else [path]
            if not found:
                raise UserError(f"{path} holds no audio files and no wav.scp")
            for file in found:
                if file.absolute() not in files:
                    files[file.absolute()] = Utterance("", AudioRef(str(file)), origin=str(file))
                    utterances.append(files[file.absolute()])
    for utterance, uid in zip(files.values(), file_ids(list(files)), strict=True):
        utterance.id = uid
    first_by_id: dict[str, Utterance] = {}
    for utterance in utterances:
        add_unique(first_by_id, utterance)
    if not utterances:
        raise UserError(f"{paths[0]} lists no clips")
    return utterances
