"""Make data directories from AISHELL-1's data_aishell folder."""

import argparse
import logging
import tarfile
from pathlib import Path

from framework.data.audio_files import list_audio_files
from framework.data.kaldi import read_values
from framework.data.prepare import write_data_dirs
from framework.data.utterance import AudioRef, Utterance
from framework.utils.console import progress, show_logs
from framework.utils.errors import UserError, exit_on_error

logger = logging.getLogger("framework.recipe")

TRANSCRIPT = "transcript/aishell_transcript_v0.8.txt"
SETS = {"train": "train", "dev": "valid", "test": "test"}


def audio_root(wav: Path, scratch: Path) -> Path:
    """The release holds one archive for each speaker. They are unpacked elsewhere, as the corpus may be read-only."""
    if (wav / "train").is_dir():
        return wav
    for archive in progress(sorted(wav.glob("*.tar.gz")), "Unpacking", unit="speaker"):
        if not (done := scratch / f".{archive.name}.done").exists():
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
            done.touch()
    return scratch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "data", "scratch"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()

    corpus = args.corpus / "data_aishell" if (args.corpus / "data_aishell").is_dir() else args.corpus
    texts, root = read_values(corpus / TRANSCRIPT), audio_root(corpus / "wav", args.scratch).absolute()
    sets = {}
    for theirs, ours in SETS.items():
        paths = list_audio_files(root / theirs)
        clips = [Utterance(p.stem, AudioRef(str(p)), texts[p.stem], p.parent.name) for p in paths if p.stem in texts]
        if not clips:
            raise UserError(f"{root / theirs} holds no transcribed audio")
        if len(clips) < len(paths):
            logger.info("%s: %d recordings have no transcript and are left out", theirs, len(paths) - len(clips))
        sets[args.data / ours] = clips
    write_data_dirs(sets, overwrite=True)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
