"""List ReazonSpeech's clips where they lie in its tar archives. Nothing is unpacked, and memory stays flat."""

import argparse
import logging
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from framework.data.kaldi import format_audio
from framework.data.sources.shard import read_shard
from framework.data.table import read_table
from framework.data.utterance import Utterance
from framework.utils.console import progress, show_logs
from framework.utils.errors import UserError, exit_on_error, first_few
from framework.utils.outputs import Outputs

logger = logging.getLogger("framework.recipe")

SUBSETS = ("all", "large", "medium", "small", "tiny")


def read_clips(corpus: Path) -> Iterator[tuple[int, Utterance]]:
    """Each clip, after its archive's number. A line of the TSV is a name in an archive, a tab and the text."""
    archives = sorted(corpus.glob("**/[!.]*.tar"), key=lambda path: path.name)
    lists = [path for subset in SUBSETS for path in corpus.glob(f"**/{subset}.tsv")]
    if not archives or not lists:
        raise UserError(f"{corpus} needs the tar archives, and one of {first_few([f'{name}.tsv' for name in SUBSETS])}")
    texts = read_table(lists[0])
    for number, archive in enumerate(progress(archives, "Listing archives")):
        for clip in read_shard(archive, lambda clip, error: logger.warning("%s is left out: %s", clip.origin, error)):
            clip.text = texts.value(clip.origin.rpartition(".tar:")[2].removeprefix("./"))
            yield number, clip


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--labelled_archives", type=int, required=True)
    parser.add_argument("--valid_clips", type=int, required=True)
    args = parser.parse_args()

    with Outputs(args.data, "reazonspeech", overwrite=True).locked() as outputs:
        write_lists(outputs.new_staging_folder(), args)
        outputs.publish(index_files=["wav.scp"])


def write_lists(data: Path, args: argparse.Namespace) -> None:
    for name in ("train", "labelled", "valid"):
        (data / name).mkdir()
    with ExitStack() as stack:
        files = {
            name: stack.enter_context((data / name).open("w", encoding="utf-8"))
            for name in ("train/wav.scp", "labelled/wav.scp", "labelled/text", "valid/wav.scp", "valid/text")
        }

        def write(folder: str, clip: Utterance) -> None:
            print(clip.id, format_audio(clip.audio), file=files[f"{folder}/wav.scp"])
            if folder != "train":
                print(clip.id, clip.text, file=files[f"{folder}/text"])

        last = deque[tuple[int, Utterance]]()
        for number, clip in read_clips(args.corpus):
            if not clip.text:
                write("train", clip)
                continue
            last.append((number, clip))
            if len(last) > args.valid_clips:
                number, clip = last.popleft()
                for folder in ("train", "labelled")[: 1 + (number < args.labelled_archives)]:
                    write(folder, clip)
        if not files["labelled/text"].tell():
            raise UserError(f"only {len(last)} clips have a transcript, and --valid_clips takes them all")
        for _, clip in last:
            write("valid", clip)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
