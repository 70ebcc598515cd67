"""Run a model of your own task on recordings, and print what its predict method gives for each."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from framework.cli.shared import (
    MODEL_HELP,
    add_inference_arguments,
    add_output_arguments,
    add_track_argument,
    load_model,
)
from framework.config.parser import ArgumentParser
from framework.inference.tables import csv_with_header


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask predict", __doc__)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a file, a folder or a data directory")
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    parser.add_argument("--format", choices=("json", "csv"), default="json", help="an object or a row for each clip")
    add_track_argument(parser)
    add_output_arguments(parser)
    parser.add_code_flags("allow_pipes")
    add_inference_arguments(parser, without=("window_seconds", "vad", "latency"))
    args = parser.parse(argv)

    from framework.cli.jobs import open_job
    from framework.data.inputs import list_inputs
    from framework.data.utterance import choose_track

    clips = choose_track(list_inputs(args.inputs, args.allow_pipes), args.audio_track)
    is_csv = args.format == "csv"
    with open_job(args, clips, {}, has_header=is_csv) as (job, own):
        results = load_model(args.model, args, "predict").predict_each((clip.id, clip.audio) for clip in own)
        return job.finish(job.deliver_each(own, results, csv_with_header if is_csv else _json_line, "Predicting"))


def _json_line(result: dict[str, Any]) -> str:
    return json.dumps(result, ensure_ascii=False) + "\n"
