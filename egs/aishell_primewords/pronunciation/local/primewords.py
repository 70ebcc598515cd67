"""Make a data directory from the folder that holds primewords_md_2018_set1."""

import argparse
import json
from pathlib import Path

from framework.data.audio_files import list_audio_files
from framework.data.prepare import write_data_dirs
from framework.data.utterance import AudioRef, Utterance
from framework.utils.console import show_logs
from framework.utils.errors import UserError, exit_on_error
from framework.utils.files import read_text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output_dir", type=Path)
    args = parser.parse_args()

    root = (args.corpus / "primewords_md_2018_set1").absolute()
    rows = json.loads(read_text(root / "set1_transcript.json"))
    files = {path.stem: AudioRef(str(path)) for path in list_audio_files(root / "audio_files")}
    clips = [
        Utterance(name, files[name], row["text"], f"primewords-{row['user_id']}")
        for row in rows
        if (name := Path(row["file"]).stem) in files
    ]
    if not clips:
        raise UserError(f"{root / 'audio_files'} holds none of the transcribed recordings")
    write_data_dirs({args.output_dir: clips}, overwrite=True)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
