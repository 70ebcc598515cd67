"""Score hypotheses against references. Both files have lines of 'ID TEXT' or JSON, and are normalised alike."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import add_overwrite_argument, add_scoring_arguments, build_cleaner, input_files
from framework.config.parser import ArgumentParser
from framework.utils.errors import UserError, first_few
from framework.utils.outputs import Outputs

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask evaluate", __doc__)
    parser.add_argument(
        "--ref", required=True, type=Path, metavar="FILE", help="the references, or their data directory"
    )
    parser.add_argument("--hyp", required=True, type=Path, metavar="FILE", help="the hypotheses")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="of the result")
    parser.add_argument("--report", type=Path, metavar="FILE.html", help="also write a report of the errors")
    parser.add_argument("--utt2spk", type=Path, metavar="FILE", help="the report's speakers; by default beside --ref")
    add_overwrite_argument(parser)
    add_scoring_arguments(parser)
    args = parser.parse(argv)
    if args.report and args.report.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"--report takes the name of an .html file, got {args.report}")

    from framework.data.kaldi import read_values
    from framework.metrics.error_rate import METRIC_NAMES, choose_unit, evaluate
    from framework.metrics.report import html_report
    from framework.metrics.transcripts import read_transcripts

    reference_path = args.ref / "text" if args.ref.is_dir() else args.ref
    cleaner = build_cleaner(args)
    references, hypotheses = read_transcripts(reference_path), read_transcripts(args.hyp)
    if not references.keys() & hypotheses.keys():
        examples = [next(iter(table), "nothing")[:40] for table in (references, hypotheses)]
        raise UserError(
            f"no id is in both files: {reference_path} starts with '{examples[0]}', "
            f"and {args.hyp} with '{examples[1]}'. Each line should be 'ID TEXT'."
        )
    result = evaluate(references, hypotheses, cleaner, args.unit or choose_unit(references.values(), cleaner))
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

    total = result.total
    if args.format == "json":
        extent = {"unit": result.unit, "utterances": len(references), "missing": len(result.missing)}
        print(json.dumps({"error_rate": total.error_rate, **total._asdict(), **extent}))
    else:
        print(
            f"{METRIC_NAMES[result.unit]} {total.error_rate:.2%} ({total.errors} / {total.reference_length}): "
            f"{total.substitutions} substitutions, {total.deletions} deletions, {total.insertions} insertions "
            f"in {len(references)} utterances"
        )
    if args.report:
        speakers_path = args.utt2spk or reference_path.with_name("utt2spk")
        speakers = read_values(speakers_path) if args.utt2spk or speakers_path.exists() else {}
        advice = "Choose another --report, or pass --overwrite."
        outputs = Outputs(args.report.parent, "evaluate", args.overwrite, input_files(args), advice)
        outputs.write(args.report, html_report(result, speakers))
    return 0
