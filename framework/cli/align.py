"""Find when each word of a known text is said, in audio of any length, or retime a subtitle file.

Speech that the text lacks is skipped, and words that are not said are marked.
"""

import argparse
import logging
import re
from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import MODEL_HELP, add_inference_arguments, add_job_arguments, load_model, require_some_input
from framework.config.options import add_options, read_options
from framework.config.parser import ArgumentParser
from framework.data.kaldi import is_data_dir, read_data_dir
from framework.data.utterance import AudioRef, Utterance, as_id
from framework.inference.formats import SUBTITLE_WRITERS, Writer, writer_for
from framework.inference.options import DEFAULT_MODEL
from framework.inference.results import Transcript, is_unsaid
from framework.inference.subtitles import SubtitleOptions
from framework.text.languages import check_language
from framework.utils.errors import UserError, first_few
from framework.utils.files import read_text

logger = logging.getLogger(__name__)

_OTHER_TIMED_SUFFIXES = (".ass", ".ssa", ".sbv", ".ttml", ".textgrid", ".eaf", ".json")


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask align", __doc__)
    parser.add_argument("audio", type=Path, metavar="INPUT", help="an audio or video file, or a data directory")
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="M", help=MODEL_HELP)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--text", help="what is said")
    source.add_argument("--text_file", type=Path, metavar="FILE", help="a text file, or subtitles: .srt or .vtt")
    parser.add_argument("--language", metavar="CODE", help="the spoken language, in which numbers are read")
    parser.add_switch("--verbatim", help="the text is exactly what is said: skip nothing, and place every word")
    parser.add_argument(
        "--format",
        choices=("json", "ctm", "srt", "vtt", "textgrid"),
        help="of the results; by default json, or that of the subtitles",
    )
    add_job_arguments(parser, has_output_dir=True)
    add_options(parser, SubtitleOptions, "subtitles")
    add_inference_arguments(parser, without=("vad", "latency"))
    args = parser.parse(argv)
    check_language(args.language)
    if args.audio.is_dir() and not is_data_dir(args.audio):
        raise UserError(f"{args.audio} has no wav.scp. Run `speechtask prepare {args.audio} --output_dir DIR` first.")
    if args.audio.is_dir() == (args.text is not None or args.text_file is not None):
        raise UserError("give an audio file with --text or --text_file, or else a data directory alone")

    text = read_text(args.text_file) if args.text_file else args.text
    own_format = args.text_file and _subtitle_format(args.text_file, text)
    args.format = args.format or own_format or "json"
    write = writer_for(args.format, read_options(SubtitleOptions, args))
    if args.audio.is_dir():
        return _align(args, read_data_dir(args.audio, allow_pipes=args.allow_pipes), write)
    if own_format:
        text, write = _read_subtitles(args, write, keeps_markup=args.format == own_format)
    if not any(map(str.isalnum, text)):
        raise UserError("the text has no words to align")
    require_some_input(args.model, [args.audio])
    return _align(args, [Utterance(as_id(args.audio.stem), AudioRef(str(args.audio)), text)], write)


def _subtitle_format(path: Path, text: str) -> str | None:
    """By the content too, since an editor may have added .txt to the name."""
    if (suffix := path.suffix.lower()) in _OTHER_TIMED_SUFFIXES:
        raise UserError(f"{path}: its markup would be taken for words. Give plain text, or SRT or WebVTT subtitles.")
    if text.lstrip().startswith("WEBVTT"):
        return "vtt"
    if suffix[1:] in SUBTITLE_WRITERS:
        return suffix[1:]
    return "srt" if re.search(r"\d:\d\d[,.]\d+ *--> *\d", text) else None


def _read_subtitles(args: argparse.Namespace, write: Writer, keeps_markup: bool) -> tuple[str, Writer]:
    """What their cues say, and a writer that keeps those cues if the format has any."""
    from framework.data.cues import read_cues, with_times
    from framework.inference.alignment.retiming import retime, text_to_align

    cues = read_cues(args.text_file)
    if args.format not in SUBTITLE_WRITERS:
        return text_to_align(cues), write
    if read_options(SubtitleOptions, args) != SubtitleOptions():
        raise UserError("subtitles are retimed cue for cue, so --max_line_width and --max_cue_seconds have no effect")

    def write_retimed(alignment: Transcript) -> str:
        retimed = retime(cues, alignment)
        if keeps_markup:
            return with_times(args.text_file, cues, [(cue.start, cue.end) for cue in retimed])
        return SUBTITLE_WRITERS[args.format](sorted(retimed, key=lambda cue: cue.start))

    return text_to_align(cues), write_retimed


def _align(args: argparse.Namespace, clips: list[Utterance], write: Writer) -> int:
    from framework.cli.jobs import open_job

    def report_and_write(alignment: Transcript) -> str:
        _report(alignment)
        return write(alignment)

    with open_job(args, clips) as (job, own):
        recognizer = load_model(args.model, args, "align")
        inputs = [(clip.id, clip.audio, clip.text or "") for clip in own]
        results = recognizer.align_each(inputs, args.language, args.verbatim)
        job.deliver_each(own, results, report_and_write, "Aligning")
        return job.finish()


def _report(alignment: Transcript) -> None:
    uid, flagged = alignment["id"], [word for word in alignment["words"] if not word["aligned"]]
    if unsaid := [word["word"] for word in flagged if is_unsaid(word)]:
        logger.warning("%s: these words are not said: %s", uid, first_few(unsaid))
    if unknown := [word["word"] for word in flagged if not is_unsaid(word)]:
        logger.warning(
            "%s: the model cannot spell these, so their times are rough (a number needs --language, or else words): %s",
            uid,
            first_few(unknown),
        )
    if skipped := [f"{span['start']:.1f}-{span['end']:.1f} s" for span in alignment["skipped"]]:
        logger.warning("%s: the text lacks the speech at %s", uid, first_few(skipped))
