"""Build the n-gram language model that --lm takes, from text files or the transcripts of data directories."""

import argparse
import gzip
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from framework.cli.shared import MODEL_HELP, add_overwrite_argument, build_cleaner, input_files
from framework.config.options import add_options, option_names
from framework.config.parser import ArgumentParser
from framework.tasks.text import CleanerOptions
from framework.text.cleaner import TextCleaner
from framework.utils.outputs import Outputs

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask lm", __doc__)
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="TEXT_OR_DIR", help="a file of one sentence a line, or a data directory"
    )
    parser.add_argument("--output_file", required=True, type=Path, metavar="FILE", help="ends in .arpa or .arpa.gz")
    parser.add_argument("--order", type=int, choices=range(2, 7), default=3, help="the most words in an n-gram")
    parser.add_argument("--model", metavar="M", help=f"clean the text as this model does: {MODEL_HELP}")
    add_overwrite_argument(parser)
    add_options(parser, CleanerOptions, "text")
    args = parser.parse(argv)
    path = args.output_file
    inputs = [*input_files(args), *(folder / "text" for folder in args.inputs)]
    outputs = Outputs(path.parent, "lm", args.overwrite, inputs, "Choose another --output_file, or pass --overwrite.")
    outputs.check([path])

    from framework.data.sentences import read_sentences
    from framework.text.kneser_ney import KneserNeyModel

    model = KneserNeyModel(read_sentences(args.inputs, _cleaner(args, parser.given)), args.order)
    with (
        outputs.replacing(path) as partial,
        partial.open("wb") as file,
        # With no name or time in its header, the same text gives the same file.
        gzip.GzipFile("", "wb", 1, file, mtime=0) if path.suffix == ".gz" else nullcontext(file) as stream,
    ):
        stream.writelines(model.arpa())
    sizes = ", ".join(f"{size:,} {length}-grams" for length, size in enumerate(model.sizes, start=1))
    logger.info("Wrote %s from %s words in %s sentences: %s", path, f"{model.words:,}", f"{model.sentences:,}", sizes)
    return 0


def _cleaner(args: argparse.Namespace, given: set[str]) -> TextCleaner:
    """The model's own, but for the flags that are given."""
    if args.model:
        from framework.interop.sources import open_config

        config = open_config(args.model)
        for name in option_names(CleanerOptions):
            if name not in given and name in config:
                setattr(args, name, config[name])
    return build_cleaner(args)
