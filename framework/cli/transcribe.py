"""Transcribe audio or video of any length, or with --live what a microphone or a pipe brings."""

import os
from collections.abc import Sequence
from pathlib import Path

from framework.cli.live import LIVE_FLAGS, add_live_arguments, run_live
from framework.cli.shared import (
    MODEL_HELP,
    add_inference_arguments,
    add_output_arguments,
    add_output_dir_argument,
    add_search_arguments,
    add_track_argument,
    load_model,
    require_one_output,
    search_settings,
)
from framework.config.options import add_options, read_options
from framework.config.parser import ArgumentParser
from framework.inference.formats import choose_format
from framework.inference.options import DEFAULT_MODEL
from framework.inference.subtitles import SubtitleOptions
from framework.utils.errors import ClipError, UserError, first_few


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask transcribe", __doc__)
    parser.add_argument("inputs", nargs="*", type=Path, metavar="INPUT", help="a file, a folder or a data directory")
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="M", help=MODEL_HELP)
    parser.add_argument(
        "--format", choices=("text", "json", "srt", "vtt", "ctm"), default="text", help="of the results"
    )
    add_output_dir_argument(parser)
    add_track_argument(parser)
    add_output_arguments(parser)
    parser.add_code_flags("allow_pipes")
    add_options(parser, SubtitleOptions, "subtitles")
    add_live_arguments(parser)
    add_inference_arguments(parser)
    add_search_arguments(parser)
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
    require_one_output(args)
    if args.model == DEFAULT_MODEL and not any(map(os.path.lexists, args.inputs)):  # before it is downloaded in vain
        raise ClipError(f"cannot read {first_few(list(map(str, args.inputs)))}: No such file or directory")

    from framework.cli.jobs import open_job, output_paths
    from framework.data.inputs import list_inputs
    from framework.data.utterance import choose_track

    clips = choose_track(list_inputs(args.inputs, args.allow_pipes), args.audio_track)
    write, extension = choose_format(args.format, read_options(SubtitleOptions, args))
    paths = output_paths(args.output_dir, clips, extension)
    if args.format in ("srt", "vtt") and len(clips) > 1 and not paths:
        raise UserError(f"subtitles for {len(clips)} clips need a file each: add --output_dir")

    with open_job(args, clips, paths) as (job, own):
        recognizer = load_model(args.model, args, "transcribe")
        results = recognizer.transcribe_each([(clip.id, clip.audio) for clip in own], **settings)
        return job.finish(job.deliver_each(own, results, write, "Transcribing"))
