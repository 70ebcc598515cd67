"""Make data directories from Debian's asterisk-core-sounds-es and asterisk-core-sounds-es-wav."""

import argparse
import gzip
import re
from dataclasses import replace
from pathlib import Path

from framework.data.audio_files import list_audio_files
from framework.data.prepare import write_data_dirs
from framework.data.splits import split_off
from framework.data.utterance import AudioRef, Utterance, as_id
from framework.text.cleaner import TextCleaner
from framework.utils.console import show_logs
from framework.utils.errors import UserError, exit_on_error

TRANSCRIPTS = "share/doc/asterisk-core-sounds-es/core-sounds-es.txt.gz"
SOUNDS = "share/asterisk/sounds/es_MX_f_Allison"
NOTE = re.compile(r"\[.*?\]|\(.*?\)|<.*?>")  # "[tono simple]" describes a sound; nobody says it


def read_prompts(root: Path) -> list[Utterance]:
    prefix = next((folder for folder in (root / "usr", root, root.parent) if (folder / TRANSCRIPTS).exists()), None)
    if prefix is None:
        raise UserError(f"{root} has no usr/{TRANSCRIPTS}. --corpus is where both packages are unpacked, or /.")
    sounds = (prefix / SOUNDS).absolute()
    files = {path.relative_to(sounds).with_suffix("").as_posix(): path for path in list_audio_files(sounds)}
    prompts = {}
    for line in gzip.decompress((prefix / TRANSCRIPTS).read_bytes()).decode("utf-8-sig").splitlines():
        name, _, text = line.partition(":")
        if name in files and re.search(r"\w", text := NOTE.sub(" ", text)):
            prompts[name] = Utterance(as_id(name.replace("/", "-")), AudioRef(str(files[name])), text)
    if not prompts:
        raise UserError(f"{sounds} holds no prompts. They are in the package asterisk-core-sounds-es-wav.")
    return list(prompts.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()

    # Several prompts have the same words. Grouped like a speaker's clips, they all land in one set.
    clean = TextCleaner(language="es")
    prompts = [replace(prompt, speaker=clean(prompt.text or "")) for prompt in read_prompts(args.corpus)]
    rest, test = split_off(prompts, 0.12)
    train, valid = split_off(rest, 0.08)
    sets = {"train": train, "valid": valid, "test": test}
    write_data_dirs(
        {args.data / name: [replace(clip, speaker="allison") for clip in clips] for name, clips in sets.items()},
        overwrite=True,
    )


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
