"""Make data directories from the parts of LibriSpeech, such as dev-clean."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from framework.data.prepare import write_data_dirs
from framework.data.sources.folder import read_audio_folder
from framework.data.utterance import Utterance
from framework.utils.console import show_logs
from framework.utils.errors import UserError, exit_on_error

VALID_SPEAKER_STEP = 14  # three of dev-clean's forty speakers


def read_parts(corpus: Path, parts: Sequence[str]) -> list[Utterance]:
    """Each archive unpacks to LibriSpeech/PART, whether all of them share a folder or each has its own."""
    clips = []
    for part in parts:
        places = corpus / part / "LibriSpeech" / part, corpus / "LibriSpeech" / part, corpus / part
        folder = next(filter(Path.is_dir, places), None)
        if folder is None:
            raise UserError(f"{corpus} has no {part}. Give the folder that holds LibriSpeech's parts.")
        transcribed = [clip for clip in read_audio_folder(folder) if clip.text]
        if not transcribed:
            raise UserError(f"{folder} holds no audio with a *.trans.txt")
        clips += transcribed
    return clips


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--train", nargs="+", required=True, metavar="PART")
    parser.add_argument("--valid", nargs="*", default=[], metavar="PART", help="by default some training speakers")
    parser.add_argument("--test", nargs="+", required=True, metavar="PART")
    args = parser.parse_args()

    train, valid = read_parts(args.corpus, args.train), read_parts(args.corpus, args.valid)
    if not valid:
        set_aside = sorted({clip.speaker or "" for clip in train})[::VALID_SPEAKER_STEP]
        valid = [clip for clip in train if clip.speaker in set_aside]
        train = [clip for clip in train if clip.speaker not in set_aside]
    sets = {"train": train, "valid": valid}
    sets |= {part.replace("-", "_"): read_parts(args.corpus, [part]) for part in args.test}
    write_data_dirs({args.data / name: clips for name, clips in sets.items()}, overwrite=True)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
