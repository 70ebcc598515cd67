"""Find when each word of a known text is said, in audio of any length."""

import logging
from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import MODEL_HELP, add_inference_arguments, add_track_argument, load_model
from framework.config.options import add_options, read_options
from framework.config.parser import ArgumentParser
from framework.inference.formats import choose_format
from framework.inference.subtitles import SubtitleOptions
from framework.text.languages import check_language
from framework.utils.errors import first_few
from framework.utils.files import read_text

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask align", __doc__)
    parser.add_argument("audio", type=Path, metavar="AUDIO", help="an audio or video file")
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--text", help="what is said")
    source.add_argument("--text_file", type=Path, metavar="FILE", help="a file with what is said")
    parser.add_argument("--language", metavar="CODE", help="spell out numbers in this language; by default the model's")
    parser.add_argument(
        "--format", choices=("json", "ctm", "srt", "vtt", "textgrid"), default="json", help="of the result"
    )
    add_track_argument(parser)
    add_options(parser, SubtitleOptions, "subtitles")
    add_inference_arguments(parser, without=("vad", "latency"))
    args = parser.parse(argv)
    check_language(args.language)
    write, _ = choose_format(args.format, read_options(SubtitleOptions, args))

    text = read_text(args.text_file) if args.text is None else args.text
    recognizer = load_model(args.model, args, "align")
    result = recognizer.align(args.audio, text, args.language, audio_track=args.audio_track)
    print(write(result), end="")
    if flagged := [word["word"] for word in result["words"] if not word["aligned"]]:
        logger.warning(
            "the model cannot spell these, so their times are rough (a number needs --language, or else words): %s",
            first_few(flagged),
        )
    return 0
