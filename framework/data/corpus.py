"""The usable clips of one or more data directories, with their lengths."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from framework.data.durations import measure_durations
from framework.data.kaldi import read_data_dir, read_table
from framework.data.utterance import Utterance, add_unique
from framework.utils.errors import ClipError, UserError, first_few

logger = logging.getLogger(__name__)


@dataclass
class Corpus:
    utterances: list[Utterance]
    durations: np.ndarray  # (clips,) seconds
    dropped: dict[str, str]  # the reason, by id

    def __len__(self) -> int:
        return len(self.utterances)

    def fingerprint(self) -> str:
        """Changes with the clips, their lengths or their labels, but not when the corpus is moved."""
        digest = hashlib.sha256(self.durations.tobytes())
        for utterance in self.utterances:
            digest.update(repr((utterance.id, utterance.audio.start, utterance.text, utterance.extra)).encode())
        return digest.hexdigest()[:16]


def read_corpus(
    folders: Sequence[Path],
    cache_path: Path,
    duration_range: tuple[float, float],
    data_files: Sequence[str] = (),
    allow_pipes: bool = False,
) -> Corpus:
    """Read data directories in id order. Every directory must have the ``data_files``."""
    by_id: dict[str, Utterance] = {}
    dropped: dict[str, str] = {}
    for folder in folders:
        clips = read_data_dir(folder, allow_pipes, [name for name in data_files if name != "text"])
        has_text = "text" in data_files or (folder / "text").is_file()
        if has_text and (orphans := sorted(read_table(folder / "text").keys() - {clip.id for clip in clips})):
            logger.warning("%s has transcripts with no audio: %s", folder / "text", first_few(orphans))
        for clip in clips:
            add_unique(by_id, clip)
            absent = ["text"] if has_text and clip.text is None else []
            if absent := absent + [name for name in data_files if name != "text" and name not in clip.extra]:
                dropped[clip.id] = f"it has no line in {absent[0]}"

    labelled = [by_id[uid] for uid in sorted(by_id) if uid not in dropped]
    shortest, longest = duration_range
    kept, durations = [], []
    for clip, seconds in zip(labelled, measure_durations(labelled, cache_path), strict=True):
        if isinstance(seconds, ClipError):
            dropped[clip.id] = str(seconds)
        elif seconds < shortest:
            dropped[clip.id] = f"the audio is too short: {seconds:.3f} s, and --min_duration is {shortest:g}"
        elif seconds > longest:
            dropped[clip.id] = f"the audio is too long: {seconds:.1f} s, and --max_duration is {longest:g}"
        else:
            kept.append(clip)
            durations.append(seconds)
    if not by_id:
        raise UserError(f"{folders[0]} lists no clips")
    return Corpus(kept, np.array(durations), dropped)
