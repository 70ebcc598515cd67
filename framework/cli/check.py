"""List every problem of a data directory with its file and line, and with a model, the labels that do not fit."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from framework.cli.shared import (
    MODEL_HELP,
    add_inference_arguments,
    add_overwrite_argument,
    build_cleaner,
    input_files,
    load_model,
)
from framework.config.argument_types import output_folder, positive_float
from framework.config.options import add_options
from framework.config.parser import ArgumentParser
from framework.data.kaldi import DATA_FILES, is_data_dir
from framework.data.prepared import PreparedFolder
from framework.data.utterance import Utterance
from framework.inference.tables import csv_table
from framework.tasks.text import CleanerOptions
from framework.text.cleaner import TextCleaner
from framework.train.options import DataOptions
from framework.utils.console import printable
from framework.utils.errors import UserError

if TYPE_CHECKING:
    from framework.inference.label_check import JudgedClip

logger = logging.getLogger(__name__)

_COLUMNS = ("id", "flagged", "misfit", "reason", "label", "heard", "place")


def run(argv: Sequence[str]) -> int:
    args = _parse(argv)

    from framework.data.check import check_data_dir

    cleaner = build_cleaner(args)
    recognizer = args.model and load_model(args.model, args, "transcribe")
    if recognizer:
        own = recognizer.codec.cleaner
        cleaner = TextCleaner(args.cleaner, args.language or own.code, cleaner.symbols or own.symbols)
    whole = _clips_to_copy(args) if args.output_dir else []
    findings = check_data_dir(args.folder, cleaner, (args.min_duration, args.max_duration), args.allow_pipes)

    def show(line: str) -> None:
        """Beside a table, the rest goes to standard error."""
        if args.format == "text":
            print(printable(line))
        else:
            logger.info("%s", line)

    for line in [*findings.problems, *(f"{note} (note)" for note in findings.notes)]:
        show(line)
    summary = f"{findings.clips} clips, {findings.seconds / 60:.1f} minutes, {len(findings.problems)} problems"
    rejected = set(findings.unreadable)
    if recognizer:
        from framework.inference.label_check import check_labels

        judged, failures = check_labels(recognizer, findings.labelled, cleaner)
        for failure in failures.values():
            show(failure)
        _print_labels(judged, args.format)
        flagged = [row.clip.id for row in judged if row.verdict.is_flagged]
        rejected.update(failures, flagged)
        summary += f", {len(flagged)} labels flagged"
    show(f"{args.folder}: {summary}")
    if args.output_dir:
        from framework.data.prepare import write_data_dirs

        if not (kept := [clip for clip in whole if clip.id not in rejected]):
            raise UserError(f"no clip is left to write to {args.output_dir}")
        write_data_dirs({args.output_dir: kept}, args.overwrite, sources=[args.folder])
    return 1 if findings.problems or rejected else 0


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = ArgumentParser("speechtask check", __doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a data directory")
    parser.add_argument("--model", metavar="M", help=f"flag labels that differ from what this hears: {MODEL_HELP}")
    parser.add_argument(
        "--format", choices=("text", "json", "csv"), default="text", help="with --model, json and csv rank every clip"
    )
    parser.add_argument(
        "--output_dir", type=output_folder, metavar="DIR", help="write a copy without flagged labels and unusable audio"
    )
    add_overwrite_argument(parser)
    parser.add_code_flags("allow_pipes")
    for name in ("min_duration", "max_duration"):
        parser.add_argument(
            f"--{name}",
            type=positive_float,
            default=getattr(DataOptions, name),
            metavar="SECONDS",
            help="as in training",
        )
    add_options(parser, CleanerOptions, "text")
    add_inference_arguments(parser)
    args = parser.parse(argv)
    if args.format != "text" and not args.model:
        raise UserError(f"--format {args.format} ranks the labels, which needs --model")
    if args.model and is_data_dir(args.folder) and not (args.folder / "text").is_file():
        raise UserError(f"{args.folder} has no file named text, so it has no labels for --model to check")
    return args


def _clips_to_copy(args: argparse.Namespace) -> list[Utterance]:
    """The clips with all their labels. What would stop the copy is refused here, and not after hours of decoding."""
    from framework.data.sources import read_whole_data_dir

    outputs = PreparedFolder(args.output_dir, args.overwrite, input_files(args))
    outputs.replaces_own = not is_data_dir(args.output_dir)  # as a killed run leaves it
    outputs.check(args.output_dir / name for name in DATA_FILES)
    return read_whole_data_dir(args.folder, args.allow_pipes)


def _print_labels(judged: Sequence["JudgedClip"], format: str) -> None:
    rows = [
        {"id": clip.id, "flagged": verdict.is_flagged, "misfit": round(verdict.misfit, 2)}
        | {"reason": verdict.reason, "label": clip.text, "heard": heard, "place": clip.origin}
        for clip, heard, verdict in judged
    ]
    if format == "csv":
        print(csv_table(_COLUMNS, rows), end="")
        return
    for row in rows:
        if format == "json":
            print(json.dumps(row, ensure_ascii=False))
        elif row["flagged"]:
            lines = "{place}: {id}: {reason} (misfit {misfit:.2f})\n  label: {label}\n  heard: {heard}"
            print(printable(lines.format_map(row)))
