"""Lay out a few dozen Japanese clips as ReazonSpeech and the four test sets are, to try the recipe on."""

import argparse
import io
import tarfile
from pathlib import Path

import numpy as np
import soundfile

from framework.config.yaml_io import dump_yaml
from framework.data.audio import load_audio
from framework.data.prepare import gather
from framework.utils.console import show_logs
from framework.utils.errors import UserError, exit_on_error
from framework.utils.files import write_file

RATE = 16000
MOST_CLIPS, TEST_CLIPS, BOOK_CLIPS, ARCHIVE_CLIPS = 100, 4, 10, 26
Clip = tuple[np.ndarray, str]


def flac(*clips: Clip) -> bytes:
    soundfile.write(buffer := io.BytesIO(), np.concatenate([samples for samples, _ in clips]), RATE, format="flac")
    return buffer.getvalue()


def reazonspeech(root: Path, clips: list[Clip]) -> None:
    names = [f"{number // ARCHIVE_CLIPS:03x}/{number:013x}.flac" for number in range(len(clips))]
    write_file(
        root / "v2-tsv/all.tsv", "".join(f"{name}\t{text}\n" for name, (_, text) in zip(names, clips, strict=True))
    )
    (root / "v2").mkdir()
    for name, clip in zip(names, clips, strict=True):
        with tarfile.open(root / f"v2/{name[:3]}.tar", "a") as tar:
            info = tarfile.TarInfo(name)
            info.size = len(content := flac(clip))
            tar.addfile(info, io.BytesIO(content))


def jsut(root: Path, clips: list[Clip]) -> None:
    named = {f"BASIC5000_{number:04d}": clip for number, clip in enumerate(clips, start=1)}
    for name, clip in named.items():
        write_file(root / f"basic5000/wav/{name}.flac", flac(clip))
    write_file(root / "basic5000/transcript_utf8.txt", "".join(f"{name}:{text}\n" for name, (_, text) in named.items()))


def commonvoice(root: Path, clips: list[Clip]) -> None:
    for number, clip in enumerate(clips):
        write_file(root / f"clips/{number}.flac", flac(clip))
    write_file(
        root / "test.tsv", "path\tsentence\n" + "".join(f"{n}.flac\t{text}\n" for n, (_, text) in enumerate(clips))
    )


def _spans(clips: list[Clip]) -> list[list[float]]:
    edges = (np.cumsum([0, *(len(samples) for samples, _ in clips)]) / RATE).tolist()
    return [edges[number : number + 2] for number in range(len(clips))]


def tedx(root: Path, clips: list[Clip]) -> None:
    write_file(root / "wav/talk.16k.flac", flac(*clips))
    write_file(
        root / "segments", "".join(f"talk-{n} talk {start} {end}\n" for n, (start, end) in enumerate(_spans(clips)))
    )
    write_file(root / "text", "".join(f"talk-{n} {text}\n" for n, (_, text) in enumerate(clips)))


def jsut_book(root: Path, clips: list[Clip]) -> None:
    write_file(root / "wav/book.flac", flac(*clips))
    texts = [
        {"sent": f"[{text[0]}|よみ]{text[1:]}", "time": span}
        for (_, text), span in zip(clips, _spans(clips), strict=True)
    ]
    write_file(root / "txt/book.yaml", dump_yaml({"chapter001": {"paragraph001": {"style001": {"texts": texts}}}}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="Common Voice ja, or any corpus that `speechtask prepare` reads")
    parser.add_argument("output", type=Path, help="a new folder")
    args = parser.parse_args()
    if args.output.exists():
        raise UserError(f"{args.output} exists. Name a new folder.")
    clips = [(load_audio(clip.audio, RATE), clip.text) for clip in gather([args.source], MOST_CLIPS)[0] if clip.text]
    if len(clips) < (least := 3 * TEST_CLIPS + BOOK_CLIPS + 10):
        raise UserError(f"{args.source} needs at least {least} clips with transcripts")
    for write, count in ((jsut, TEST_CLIPS), (commonvoice, TEST_CLIPS), (tedx, TEST_CLIPS), (jsut_book, BOOK_CLIPS)):
        write(args.output / write.__name__, clips[:count])
        clips = clips[count:]
    reazonspeech(args.output / "reazonspeech", clips)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
