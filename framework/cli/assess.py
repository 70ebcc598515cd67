"""Score how a known text was said: which syllable or phone was wrong, and how.

Give --text and an audio file, or a data directory whose `text` says what each clip should be.
"""

import json
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import add_output_arguments, add_track_argument
from framework.config.parser import ArgumentParser
from framework.utils.console import progress
from framework.utils.errors import ClipError, UserError

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask assess", __doc__)
    parser.add_argument("input", type=Path, metavar="AUDIO|DATA_DIR", help="a recording, or a data directory")
    parser.add_argument("--model", required=True, metavar="M", help="mandarin-tutor, english-scorer or a model folder")
    parser.add_argument("--text", help="Hanzi, pinyin or English; 行[hang2] or read[R EH1 D] gives a reading")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="of the results")
    parser.add_argument(
        "--method", choices=("alignments", "frames"), default="alignments", help="frames is the baseline"
    )
    parser.add_argument("--lexicon", type=Path, metavar="FILE", help="English: 'WORD PHONE...' lines, ahead of CMUdict")
    parser.add_argument("--report_dir", type=Path, metavar="DIR", help="also measure the model itself on this data")
    parser.add_argument(
        "--device", choices=("auto", "cpu", "cuda"), default="auto", help="auto takes a GPU if there is one"
    )
    add_track_argument(parser)
    add_output_arguments(parser)
    parser.add_code_flags("import_module", "allow_pipes")
    args = parser.parse(argv)
    if args.text is None and not args.input.exists():
        raise UserError(f"there is no folder {args.input}")
    if args.input.is_dir() == (args.text is not None):
        raise UserError("give --text with an audio file, or a data directory without --text")
    if args.report_dir and (args.output_file or int(os.environ.get("WORLD_SIZE", 1)) > 1):
        raise UserError(
            "--report_dir needs all the clips in one pass, so it goes with neither --output_file nor torchrun"
        )

    from framework.api.loading import load_assessor
    from framework.cli.jobs import open_job
    from framework.data.inputs import list_inputs
    from framework.data.kaldi import read_data_dir, read_values
    from framework.data.ratings import RATINGS_FILE
    from framework.data.utterance import choose_track
    from framework.pronunciation.agreement import Agreement
    from framework.pronunciation.display import format_assessment
    from framework.pronunciation.measurement import Measurement

    clips = read_data_dir(args.input, args.allow_pipes) if args.text is None else list_inputs([args.input])
    clips = choose_track(clips, args.audio_track)
    if args.text is None and all(clip.text is None for clip in clips):
        raise UserError(f"{args.input} has no transcripts in `text`, so there is nothing to score against")
    assessor = load_assessor(args.model, args.device, args.lexicon)
    if args.text is not None:
        try:
            assessor.read(args.text)
        except ClipError as error:
            raise UserError(f"--text: {error}") from None
    ratings_path = args.input / RATINGS_FILE
    ratings = read_values(ratings_path) if args.report_dir and ratings_path.is_file() else {}
    agreement, measurement = Agreement(assessor), Measurement(assessor)

    failures, colour = 0, sys.stdout.isatty() and "NO_COLOR" not in os.environ and not args.output_file
    with open_job(args, clips, {}) as (job, own):
        bar = progress(own, "Assessing", unit="clip")
        for clip in bar:
            text = args.text or clip.text or ""
            try:
                words, recording = assessor.read(text), assessor.listen(clip.audio)
                result = assessor.report(clip.id, text, words, recording, args.method)
                if ratings:
                    agreement.add(words, recording, result, ratings.get(clip.id, ""))
                elif args.report_dir:
                    measurement.add(words, recording, result)
            except ClipError as error:
                logger.error("%s: %s", clip.id, error)
                failures += 1
                continue
            bar.clear()
            shown = (
                json.dumps(result, ensure_ascii=False) if args.format == "json" else format_assessment(result, colour)
            )
            job.deliver(clip, shown + "\n")
        if args.report_dir:
            (agreement if ratings else measurement).write(args.report_dir)
        return job.finish(failures)
