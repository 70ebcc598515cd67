"""Score hypotheses against references. Both files have lines of 'ID TEXT' or JSON, and are normalised alike."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import add_overwrite_argument, add_scoring_arguments, build_cleaner, input_files
from framework.config.parser import ArgumentParser
from framework.data.kaldi import is_data_dir, iter_audio_list, read_values
from framework.inference.tables import csv_table
from framework.metrics.error_rate import METRIC_NAMES, ErrorCounts, Evaluation, evaluate
from framework.metrics.transcripts import read_transcripts
from framework.utils.errors import UserError, first_few
from framework.utils.outputs import Outputs

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask evaluate", __doc__)
    parser.add_argument(
        "--ref", required=True, type=Path, metavar="FILE", help="the references, or their data directory"
    )
    parser.add_argument("--hyp", required=True, type=Path, metavar="FILE", help="the hypotheses")
    parser.add_argument("--format", choices=("text", "json", "csv"), default="text", help="csv implies --per_utterance")
    parser.add_switch("--per_utterance", help="print a row for each utterance, and the total on standard error")
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE.html",
        help="also write a page of the errors, with their audio",
    )
    parser.add_argument("--utt2spk", type=Path, metavar="FILE", help="each id's speaker; by default beside --ref")
    add_overwrite_argument(parser)
    add_scoring_arguments(parser)
    args = parser.parse(argv)
    if args.report and args.report.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report takes the name of an .html file, got {args.report}. For a table, use --format csv.")

    reference_path = args.ref / "text" if args.ref.is_dir() else args.ref
    cleaner = build_cleaner(args)
    references, hypotheses = read_transcripts(reference_path), read_transcripts(args.hyp)
    if not references.keys() & hypotheses.keys():
        examples = [next(iter(table), "nothing")[:40] for table in (references, hypotheses)]
        raise UserError(
            f"no id is in both files: {reference_path} starts with '{examples[0]}', "
            f"and {args.hyp} with '{examples[1]}'. Each line should be 'ID TEXT'."
        )
    result = evaluate(references, hypotheses, cleaner, args.unit)
    if result.missing:
        logger.warning(
            "%d ids have no hypothesis and count as deletions: %s", len(result.missing), first_few(result.missing)
        )
    if result.unexpected:
        logger.warning(
            "%d ids have no reference and are not scored: %s", len(result.unexpected), first_few(result.unexpected)
        )
    if result.unread_numbers:
        logger.warning("these numbers are compared as written: %s.", cleaner.describe_unread(result.unread_numbers))

    has_rows = args.per_utterance or args.format == "csv"
    speakers_path = args.utt2spk or reference_path.with_name("utt2spk")
    needs_speakers = (has_rows or args.report) and (args.utt2spk or speakers_path.exists())
    speakers = read_values(speakers_path) if needs_speakers else {}
    summary = f"{_describe(result.total, result.unit)} in {len(references)} utterances"
    if has_rows:
        _print_rows(result, speakers, args.format)
        logger.info("%s", summary)
    elif args.format == "json":
        extent = {"unit": result.unit, "utterances": len(references), "missing": len(result.missing)}
        print(json.dumps({"error_rate": result.total.error_rate, **result.total._asdict(), **extent}))
    else:
        print(summary)
    if args.report:
        _write_report(result, reference_path, speakers, args)
    return 0


def _describe(counts: ErrorCounts, unit: str) -> str:
    return (
        f"{METRIC_NAMES[unit]} {counts.error_rate:.2%} ({counts.errors} / {counts.reference_length}): "
        f"{counts.substitutions} substitutions, {counts.deletions} deletions, {counts.insertions} insertions"
    )


def _print_rows(result: Evaluation, speakers: dict[str, str], format: str) -> None:
    rows = [
        {"id": uid, "speaker": speakers.get(uid), "error_rate": counts.error_rate, **counts._asdict()}
        | {"reference": reference, "hypothesis": hypothesis}
        for uid, reference, hypothesis, counts in result.utterances
    ]
    if format == "csv":
        print(csv_table(list(rows[0]), rows), end="")
    elif format == "json":
        print("\n".join(json.dumps(row, ensure_ascii=False) for row in rows))
    else:
        print("\n".join(f"{row.id} {_describe(row.counts, result.unit)}" for row in result.utterances))


def _write_report(result: Evaluation, references: Path, speakers: dict[str, str], args: argparse.Namespace) -> None:
    from framework.metrics.report import html_report

    advice = "Choose another --report, or pass --overwrite."
    outputs = Outputs(args.report.parent, "evaluate", args.overwrite, input_files(args), advice)
    outputs.check([args.report])
    # Scoring needs no audio, so a faulty line or a shell command in wav.scp only costs its clip the player.
    problems: list[str] = []
    clips = iter_audio_list(references.parent, report=problems.append) if is_data_dir(references.parent) else ()
    audio = {clip.id: clip.audio for clip in clips}
    if problems:
        places = [problem.partition(": ")[0] for problem in problems]
        logger.warning("the report lacks the audio of faulty lines and shell commands: %s", first_few(places))
    files = {"References": references, "Hypotheses": args.hyp}
    outputs.write(args.report, html_report(result, files, speakers, audio, args.report.parent))
