"""Flags that several commands have."""

import argparse
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.config.argument_types import non_negative_int, output_folder
from framework.config.options import add_options, read_options
from framework.config.parser import ArgumentParser
from framework.data.kaldi import DATA_FILES
from framework.inference.options import DEFAULT_MODEL, InferenceOptions, SearchOptions
from framework.tasks.text import CleanerOptions
from framework.text.languages import check_language
from framework.utils.errors import ClipError, UserError, first_few
from framework.utils.process import reuse_freed_memory, without_garbage_collection

if TYPE_CHECKING:
    from framework.text.cleaner import TextCleaner

MODEL_HELP = "an experiment or model folder, a bundled model or a Hugging Face name"
_OUTPUT_FLAGS = ("output_file", "output_dir", "report", "report_dir")
# Their values are words, even where a file has the same name, as `text` often has.
_WORD_FLAGS = ("format", "text", "device", "search", "method", "unit", "cleaner", "language", "precision", "prompt")


def add_inference_arguments(parser: ArgumentParser, without: Collection[str] = ()) -> None:
    parser.add_code_flags("import_module")
    add_options(parser, InferenceOptions, "running the model", without)


def add_track_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--audio_track", type=non_negative_int, metavar="N", help="which to read, from 0; by default the file's default"
    )


def add_job_arguments(parser: ArgumentParser, has_output_dir: bool = False) -> None:
    """The flags of a command that gives a result for each clip."""
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "--output_file", type=Path, metavar="FILE", help="write the results there; run again to continue after a stop"
    )
    if has_output_dir:
        output.add_argument(
            "--output_dir", type=output_folder, metavar="DIR", help="write a file for each clip, and print nothing"
        )
    add_overwrite_argument(parser)
    add_track_argument(parser)
    parser.add_code_flags("allow_pipes")


def add_overwrite_argument(parser: ArgumentParser) -> None:
    parser.add_switch("--overwrite", help="replace files that have the name of an output, but never an input")


def input_files(args: argparse.Namespace) -> Iterator[Path]:
    """The files that a command's arguments name, with those of each data directory and model among them."""
    for name, path in named_paths(vars(args)):
        if os.path.isfile(path):
            yield path
        elif name in ("model", "models"):
            yield from (*model_files(path), path / "config.yaml")
        elif os.path.isfile(path / "wav.scp") or name == "ref":
            yield from (path / file for file in (*DATA_FILES, "ratings"))


def named_paths(flags: Mapping[str, Any]) -> Iterator[tuple[str, Path]]:
    """Each value that may be the path of an input, with its flag."""
    for name, value in flags.items():
        if name not in _OUTPUT_FLAGS + _WORD_FLAGS:
            items = value if isinstance(value, list) else [value]
            yield from ((name, Path(item)) for item in items if isinstance(item, str | Path))


def model_files(name: str | Path) -> list[Path]:
    """Of an experiment, only its model counts: logs and results come and go beside it."""
    return sorted(Path(name).glob("model/*")) or sorted(filter(Path.is_file, Path(name).glob("*.*")))


def require_some_input(model: str, paths: Sequence[Path]) -> None:
    """Name a mistyped path before the default model is downloaded in vain."""
    if model == DEFAULT_MODEL and not any(map(os.path.lexists, paths)):
        raise ClipError(f"cannot read {first_few(list(map(str, paths)))}: No such file or directory")


def load_model(name: str, args: argparse.Namespace, method: str | None) -> Any:
    """What ``framework.load`` returns, if it offers the method that the command needs, if any."""
    from framework.api.loading import load

    reuse_freed_memory()
    with without_garbage_collection():
        predictor = load(name, **asdict(read_options(InferenceOptions, args)), language=getattr(args, "language", None))
    try:
        if method:
            predictor.require(method)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    return predictor


def search_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Keywords for ``transcribe``, checked before any model is loaded."""
    options = read_options(SearchOptions, args)
    options.beam(for_hotwords=False)
    return asdict(options)


def add_scoring_arguments(parser: ArgumentParser) -> None:
    group = add_options(parser, CleanerOptions, "scoring")
    group.add_argument(
        "--unit",
        choices=("word", "char", "mixed"),
        help="for WER, CER or MER; by default to suit the references' script",
    )


def build_cleaner(args: argparse.Namespace) -> "TextCleaner":
    from framework.text.cleaner import TextCleaner
    from framework.text.codec import read_symbols

    check_language(args.language)
    return TextCleaner(args.cleaner, args.language, read_symbols(args.non_linguistic_symbols))
