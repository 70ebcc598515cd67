"""Transcribe audio or video of any length."""

import logging
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from framework.cli.shared import MODEL_HELP, add_inference_arguments, add_search_arguments, load_model, search_settings
from framework.config.argument_types import positive_int
from framework.config.parser import ArgumentParser
from framework.inference.formats import FORMATS
from framework.utils.console import progress
from framework.utils.errors import ClipError, UserError
from framework.utils.files import write_file

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask transcribe", __doc__)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a file, a folder or a data directory")
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    parser.add_argument(
        "--format", choices=("text", "json", "srt", "vtt", "ctm"), default="text", help="of the results"
    )
    parser.add_argument("--output_dir", type=Path, metavar="DIR", help="write a file for each clip, and print nothing")
    parser.add_switch("--overwrite", help="replace files in --output_dir")
    parser.add_code_flags("allow_pipes")
    add_inference_arguments(parser)
    add_search_arguments(parser).add_argument("--nbest", type=positive_int, metavar="N", help="list the N best texts")
    args = parser.parse(argv)
    settings = search_settings(args, args.nbest)
    if args.nbest and args.format not in ("text", "json"):
        raise UserError(f"--format {args.format} holds one text. With --nbest, use text or json.")

    from framework.data.inputs import list_inputs

    clips = [(utterance.id, utterance.audio) for utterance in list_inputs(args.inputs, args.allow_pipes)]
    write, extension = FORMATS[args.format]
    paths = {}
    if args.output_dir:
        paths = {uid: args.output_dir / (_file_name(uid) + extension) for uid, _ in clips}
        if not args.overwrite and (taken := next((path for path in paths.values() if path.exists()), None)):
            raise UserError(f"{taken} exists. Choose another --output_dir, or pass --overwrite.")
    elif args.format in ("srt", "vtt") and len(clips) > 1:
        raise UserError(f"subtitles for {len(clips)} clips need a file each: add --output_dir")

    failures = 0
    results = load_model(args.model, args).transcribe_each(clips, **settings)
    bar = progress(results, "Transcribing", total=len(clips), unit="clip")
    for result in bar:
        if isinstance(result, ClipError):
            logger.error("%s", result)
            failures += 1
        elif args.output_dir:
            write_file(paths[result["id"]], write(result))
        else:
            bar.clear()
            print(write(result), end="", flush=True)
    return 1 if failures else 0


def _file_name(uid: str) -> str:
    """An id from a data directory may hold slashes, which must not lead out of the folder."""
    return "".join(quote(letter, safe="") if letter in "/\\:%" else letter for letter in uid)
