"""Run a model of your own task on recordings, and print what its predict method gives for each."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from framework.cli.shared import MODEL_HELP, add_inference_arguments, add_job_arguments, load_model
from framework.config.parser import ArgumentParser
from framework.inference.tables import json_line, nested_csv_table


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask predict", __doc__)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a file, a folder or a data directory")
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    parser.add_argument("--format", choices=("json", "csv"), default="json", help="an object or a row for each clip")
    add_job_arguments(parser)
    add_inference_arguments(parser, without=("window_seconds", "vad", "latency"))
    args = parser.parse(argv)

    from framework.cli.jobs import open_job
    from framework.data.inputs import list_inputs

    clips = list_inputs(args.inputs, args.allow_pipes)
    with open_job(args, clips, _as_csv if args.format == "csv" else None) as (job, own):
        results = load_model(args.model, args, "predict").predict_each((clip.id, clip.audio) for clip in own)
        job.deliver_each(own, results, json_line, "Predicting")
        return job.finish()


def _as_csv(lines: Iterable[str]) -> list[str]:
    return [nested_csv_table(json.loads(line) for line in lines if line)]
