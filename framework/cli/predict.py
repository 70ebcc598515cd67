"""Run a model of your own task on recordings, and print what its predict method gives for each."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import (
    MODEL_HELP,
    add_inference_arguments,
    add_output_arguments,
    add_track_argument,
    load_model,
)
from framework.config.parser import ArgumentParser
from framework.inference.tables import csv_with_header
from framework.utils.console import progress
from framework.utils.errors import ClipError

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask predict", __doc__)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a file, a folder or a data directory")
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    parser.add_argument("--format", choices=("json", "csv"), default="json", help="an object or a row for each clip")
    add_track_argument(parser)
    add_output_arguments(parser)
    parser.add_code_flags("allow_pipes")
    add_inference_arguments(parser, without=("window_seconds", "vad"))
    args = parser.parse(argv)

    from framework.cli.jobs import open_job
    from framework.data.inputs import list_inputs
    from framework.data.utterance import choose_track

    clips = choose_track(list_inputs(args.inputs, args.allow_pipes), args.audio_track)
    is_csv, failures = args.format == "csv", 0
    with open_job(args, clips, {}, has_header=is_csv) as (job, own):
        results = load_model(args.model, args, "predict").predict_each((clip.id, clip.audio) for clip in own)
        bar = progress(results, "Predicting", total=len(own), unit="clip")
        for result, clip in zip(bar, own, strict=True):
            if isinstance(result, ClipError):
                logger.error("%s", result)
                failures += 1
            else:
                bar.clear()
                job.deliver(clip, csv_with_header(result) if is_csv else json.dumps(result, ensure_ascii=False) + "\n")
        return job.finish(failures)
