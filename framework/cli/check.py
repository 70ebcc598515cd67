"""Decode every clip of a data directory, and list every problem with its file and line."""

from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import build_cleaner
from framework.config.argument_types import positive_float
from framework.config.options import add_options
from framework.config.parser import ArgumentParser
from framework.tasks.text import CleanerOptions
from framework.train.options import DataOptions
from framework.utils.console import printable


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask check", __doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a data directory")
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
    args = parser.parse(argv)

    from framework.data.check import check_data_dir

    findings = check_data_dir(
        args.folder, build_cleaner(args), (args.min_duration, args.max_duration), args.allow_pipes
    )
    for line in [*findings.problems, *(f"{note} (note)" for note in findings.notes)]:
        print(printable(line))
    summary = f"{findings.clips} clips, {findings.seconds / 60:.1f} minutes, {len(findings.problems)} problems"
    print(printable(f"{args.folder}: {summary}"))
    return 1 if findings.problems else 0
