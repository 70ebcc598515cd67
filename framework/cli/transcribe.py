"""Transcribe audio or video of any length, or with --live what a microphone or a pipe brings."""

from collections.abc import Sequence
from pathlib import Path

from framework.cli.live import LIVE_FLAGS, add_live_arguments, run_live
from framework.cli.shared import (
    MODEL_HELP,
    add_inference_arguments,
    add_job_arguments,
    load_model,
    require_some_input,
    search_settings,
)
from framework.config.options import add_options, read_options
from framework.config.parser import ArgumentParser
from framework.inference.formats import writer_for
from framework.inference.options import DEFAULT_MODEL, SearchOptions
from framework.inference.subtitles import SubtitleOptions
from framework.utils.errors import UserError


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask transcribe", __doc__)
    parser.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="a file, a folder or a data directory")
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="M", help=MODEL_HELP)
    parser.add_argument(
        "--format", choices=("text", "json", "srt", "vtt", "ctm"), default="text", help="of the results"
    )
    add_job_arguments(parser, has_output_dir=True)
    add_options(parser, SubtitleOptions, "subtitles")
    add_live_arguments(parser)
    add_inference_arguments(parser)
    add_options(parser, SearchOptions, "searching")
    args = parser.parse(argv)
    settings = search_settings(args)
    if args.live:
        return run_live(args, parser.given, settings)
    for name in sorted(parser.given.intersection(LIVE_FLAGS)):
        raise UserError(f"--{name} has no effect without --live")
    if not args.inputs:
        raise UserError("the following arguments are required: INPUT. For the microphone, give --live.")
    if args.nbest and args.format not in ("text", "json"):
        raise UserError(f"--format {args.format} holds one text. With --nbest, use text or json.")
    write = writer_for(args.format, read_options(SubtitleOptions, args))
    require_some_input(args.model, args.inputs)

    from framework.cli.jobs import open_job
    from framework.data.inputs import list_inputs

    with open_job(args, list_inputs(args.inputs, args.allow_pipes)) as (job, own):
        recognizer = load_model(args.model, args, "transcribe")
        results = recognizer.transcribe_each([(clip.id, clip.audio) for clip in own], **settings)
        job.deliver_each(own, results, write, "Transcribing")
        return job.finish()
