"""Score how a known text was said: which syllable or phone was wrong, and how.

Give --text and recordings of it, or data directories whose `text` says what each clip should be. For a class, give
a folder, and --format csv for a spreadsheet or --format html for a page with everyone's errors and audio.
"""

import argparse
import functools
import json
import os
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from framework.cli.shared import add_job_arguments, input_files
from framework.config.argument_types import output_folder
from framework.config.parser import ArgumentParser
from framework.data.audio_files import is_audio_name
from framework.data.inputs import list_inputs
from framework.data.kaldi import is_data_dir, read_data_dir
from framework.data.utterance import Utterance, add_unique
from framework.inference.tables import json_line
from framework.utils.errors import ClipError, UserError
from framework.utils.outputs import Outputs
from framework.utils.process import reuse_freed_memory

_CLASS_FORMATS = ("csv", "html")


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask assess", __doc__)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="a file, a folder or a data directory")
    parser.add_argument("--model", required=True, metavar="M", help="mandarin-tutor, english-scorer or a model folder")
    parser.add_argument("--text", help="Hanzi, pinyin or English; 行[hang2] or read[R EH1 D] gives a reading")
    parser.add_argument(
        "--format", choices=("text", "json", *_CLASS_FORMATS), help="text, unless --output_file ends in .csv or .html"
    )
    parser.add_argument(
        "--method", choices=("alignments", "frames"), default="alignments", help="frames is the baseline"
    )
    parser.add_argument("--lexicon", type=Path, metavar="FILE", help="English: 'WORD PHONE...' lines, ahead of CMUdict")
    parser.add_argument(
        "--report_dir", type=output_folder, metavar="DIR", help="also measure the model itself on this data"
    )
    parser.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto takes a GPU if there is one"
    )
    add_job_arguments(parser)
    parser.add_code_flags("import_module")
    args = parser.parse(argv)
    extension = args.output_file.suffix[1:].lower() if args.output_file else ""
    args.format = args.format or (extension if extension in _CLASS_FORMATS else "text")
    for path in args.inputs:
        _check_input(path, args.text)
    if args.format == "html" and not args.output_file and sys.stdout.isatty():
        raise UserError("--format html makes a page for a browser. Name it with --output_file, such as class.html.")
    if args.report_dir and (args.output_file or int(os.environ.get("WORLD_SIZE", 1)) > 1):
        raise UserError(
            "--report_dir needs all the clips in one pass, so it goes with neither --output_file nor torchrun"
        )

    from framework.api.loading import load
    from framework.cli.jobs import open_job
    from framework.data.playable import playable
    from framework.inference.workers import map_on_workers
    from framework.pronunciation.display import format_assessment
    from framework.pronunciation.model_report import ModelReport

    clips = _list_clips(args.inputs, args.text, args.allow_pipes)
    reuse_freed_memory()
    assessor = load(args.model, args.device)
    if not hasattr(assessor, "assess"):
        kind = "a recogniser" if hasattr(assessor, "transcribe") else "no pronunciation model"
        raise UserError(f"{args.model} is {kind}. To assess, use mandarin-tutor, english-scorer or a model like them.")
    if args.lexicon is not None:
        assessor.use_lexicon(args.lexicon)
    read, reading = functools.lru_cache(1)(assessor.read), threading.Lock()  # or each worker would load the dictionary
    if args.text is not None:
        try:
            read(args.text)
        except ClipError as error:
            raise UserError(f"--text: {error}") from None
    model_report = ModelReport(assessor, args.inputs) if args.report_dir else None

    def assess(clip: Utterance) -> Any:
        """The clip's assessment, or its ClipError."""
        text = args.text or clip.text or ""
        try:
            with reading:
                words = read(text)
            recording = assessor.listen(clip.audio)
            result = assessor.report(clip.id, text, words, recording, args.method)
            if model_report:
                model_report.add(words, recording, result)
            return result | ({"audio": playable(clip.audio)} if args.format == "html" else {})
        except ClipError as error:
            return ClipError(f"{clip.id}: {error}")

    def write(result: Any) -> str:
        return format_assessment(result, job.is_coloured) + "\n" if args.format == "text" else json_line(result)

    def assemble(lines: Iterable[str]) -> Iterable[str]:
        return _class_report(args, clips, lines, job.failures, assessor.model.phonology.language)

    with open_job(args, clips, assemble if args.format in _CLASS_FORMATS else None) as (job, own), ExitStack() as held:
        is_for_terminal = sys.stdout.isatty() and not args.output_file and job.world.size == 1
        job.is_coloured = is_for_terminal and args.format == "text" and "NO_COLOR" not in os.environ
        if args.report_dir:
            advice = "Choose another --report_dir, or pass --overwrite."
            report = Outputs(args.report_dir, "assess", args.overwrite, input_files(args), advice)
            held.enter_context(report.locked())
            report.check(args.report_dir / name for name in ("metrics.json", "tone_confusion.png"))
        # A measurement draws its trials in the order of the clips.
        results = map_on_workers(assess, own, is_parallel=assessor.batcher.on_cpu and not model_report)
        job.deliver_each(own, results, write, "Assessing")
        if model_report and len(job.failures) < len(own):
            model_report.write(report.new_staging_folder())
            report.publish()
        return job.finish()


def _class_report(
    args: argparse.Namespace, clips: list[Utterance], lines: Iterable[str], failures: dict[str, str], language: str
) -> Iterable[str]:
    from framework.pronunciation.class_report import format_csv, format_html, in_name_order

    parsed = {clip.id: json.loads(line) if line else None for clip, line in zip(clips, lines, strict=True)}
    paths = {clip.id: os.path.abspath(clip.audio.location) for clip in clips if clip.origin == clip.audio.location}
    root = os.path.commonpath([os.path.dirname(path) for path in paths.values()]) if paths else ""
    files = {uid: os.path.relpath(path, root) for uid, path in paths.items()}
    results = in_name_order(parsed, files)
    causes = {clip.id: _cause(clip, failures.get(clip.id, "")) for clip in clips if not results[clip.id]}
    if args.format == "html":
        audio = {uid: one["audio"] for uid, one in parsed.items() if one}
        return format_html(results, files, causes, audio, language)
    table = format_csv(results, files, causes)
    # Excel takes a file for UTF-8 only if it opens with a byte order mark.
    return ["\ufeff" * bool(args.output_file and not table.isascii()), table]


def _cause(clip: Utterance, message: str) -> str:
    """A report is passed on, so it does not show where on this computer the recording is."""
    return message.removeprefix(f"{clip.id}: ").replace(clip.audio.location, os.path.basename(clip.audio.location))


def _check_input(path: Path, text: str | None) -> None:
    if text is None and not path.exists():
        raise UserError(f"there is no folder {path}")
    if is_data_dir(path) == (text is not None):
        raise UserError("give --text with audio files or their folder, or a data directory without --text")
    # Otherwise the recording would be scored against the first word alone.
    if not path.exists() and not is_audio_name(path.name):
        raise UserError(f"there is no file {path}. If it is part of the text: a --text with spaces needs quotes.")


def _list_clips(paths: Sequence[Path], text: str | None, allow_pipes: bool) -> list[Utterance]:
    if text is not None:
        return list_inputs(paths, allow_pipes)
    by_id: dict[str, Utterance] = {}
    for folder in paths:
        clips = read_data_dir(folder, allow_pipes)
        if all(clip.text is None for clip in clips):
            raise UserError(f"{folder} has no transcripts in `text`, so there is nothing to score against")
        for clip in clips:
            add_unique(by_id, clip)
    return list(by_id.values())
