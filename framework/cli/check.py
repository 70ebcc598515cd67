"""Decode every clip of a data directory, and list every problem with its file and line."""

from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import build_cleaner
from framework.config.options import add_options
from framework.config.parser import ArgumentParser
from framework.tasks.text import CleanerOptions


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask check", __doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a data directory")
    parser.add_code_flags("allow_pipes")
    add_options(parser, CleanerOptions, "text")
    args = parser.parse(argv)

    from framework.data.check import check_data_dir

    findings = check_data_dir(args.folder, build_cleaner(args), args.allow_pipes)
    for line in [*findings.problems, *(f"{note} (note)" for note in findings.notes)]:
        print(line)
    print(
        f"{args.folder}: {findings.clips} clips, {findings.seconds / 60:.1f} minutes, {len(findings.problems)} problems"
    )
    return 1 if findings.problems else 0
