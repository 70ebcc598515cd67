"""Make data directories of the Japanese test sets."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from framework.config.yaml_io import read_yaml_mapping
from framework.data.audio_files import list_audio_files
from framework.data.kaldi import read_values
from framework.data.prepare import gather, write_data_dirs
from framework.data.utterance import AudioRef, Utterance, parse_span
from framework.utils.console import show_logs
from framework.utils.errors import UserError, exit_on_error
from framework.utils.files import read_lines

RUBY = re.compile(r"\[([^|\]]*)\|[^\]]*\]")  # [written|reading]


def audio_by_name(folder: Path) -> dict[str, str]:
    if not (paths := list_audio_files(folder.absolute())):
        raise UserError(f"{folder} holds no audio")
    return {path.name.partition(".")[0]: str(path) for path in paths}


def jsut(root: Path) -> list[Utterance]:
    root = root / "basic5000" if (root / "basic5000").is_dir() else root
    audio = audio_by_name(root)
    rows = (line.partition(":") for _, line in read_lines(root / "transcript_utf8.txt"))
    return [Utterance(name, AudioRef(audio.get(name, name)), text) for name, _, text in rows]


def commonvoice(root: Path) -> list[Utterance]:
    return gather([root / "test.tsv"])[0]


def tedx(root: Path) -> list[Utterance]:
    audio, texts = audio_by_name(root / "wav"), read_values(root / "text")
    spans = {uid: value.split() for uid, value in read_values(root / "segments").items()}
    return [
        Utterance(uid, AudioRef(audio.get(talk, talk), *parse_span(start, end)), texts.get(uid), talk)
        for uid, (talk, start, end) in spans.items()
    ]


def jsut_book(root: Path) -> list[Utterance]:
    audio = audio_by_name(root / "wav")
    books = {path.stem: "".join(_sentences(read_yaml_mapping(path))) for path in root.glob("**/*.yaml")}
    if missing := [name for name in audio if not books.get(name)]:
        raise UserError(f"{root} has no YAML file with the timed sentences of {missing[0]}")
    return [Utterance(name, AudioRef(path), RUBY.sub(r"\1", books[name])) for name, path in audio.items()]


def _sentences(node: Any) -> Iterator[str]:
    """Chapters hold paragraphs, which hold sentences, each with its time."""
    if isinstance(node, dict) and "time" in node:
        yield str(node.get("sent") or node.get("text") or "")
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _sentences(child)


def main() -> None:
    readers = {reader.__name__: reader for reader in (jsut, commonvoice, tedx, jsut_book)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    for name in readers:
        parser.add_argument(f"--{name}", type=Path)
    args = parser.parse_args()
    sets = {args.data / name: read(root) for name, read in readers.items() if (root := getattr(args, name))}
    write_data_dirs(sets, overwrite=True)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
