"""Give each model's error rate on each test set, with 95% intervals, and test whether the models differ."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from framework.cli.shared import (
    MODEL_HELP,
    add_inference_arguments,
    add_overwrite_argument,
    add_scoring_arguments,
    build_cleaner,
    input_files,
    load_model,
    search_settings,
)
from framework.config.argument_types import output_folder
from framework.config.options import add_options
from framework.config.parser import ArgumentParser
from framework.inference.options import DECODER_SEARCHES, NO_DECODER, SearchOptions
from framework.inference.tables import json_line
from framework.utils.console import clip_progress
from framework.utils.errors import ClipError, UserError
from framework.utils.files import encode_text, write_file
from framework.utils.outputs import Outputs

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask compare", __doc__)
    parser.add_argument("--models", required=True, nargs="+", metavar="M", help=MODEL_HELP)
    parser.add_argument("--data", required=True, nargs="+", type=Path, metavar="DIR", help="data directories")
    parser.add_argument("--format", choices=("text", "json"), default="text", help="a table, or one object a model")
    parser.add_argument(
        "--output_dir", type=output_folder, metavar="DIR", help="also write compare.md, .jsonl and .png there"
    )
    add_overwrite_argument(parser)
    parser.add_code_flags("allow_pipes")
    add_scoring_arguments(parser)
    add_inference_arguments(parser)
    add_options(parser, SearchOptions, "searching", without=("nbest", "language"))
    args = parser.parse(argv)
    given, settings = build_cleaner(args), search_settings(args)
    outputs = args.output_dir and Outputs(args.output_dir, "compare", args.overwrite, input_files(args))
    if outputs:
        outputs.check(args.output_dir / f"compare.{extension}" for extension in ("md", "jsonl", "png"))

    from framework.data.kaldi import iter_audio_list, read_values
    from framework.interop.sources import open_config
    from framework.metrics.comparison import against, draw_chart, error_shares, format_tables, summarize
    from framework.metrics.error_rate import choose_unit, evaluate
    from framework.text.cleaner import TextCleaner

    sets = {}
    for folder in args.data:
        audio, references = list(iter_audio_list(folder, args.allow_pipes)), read_values(folder / "text")
        sets[label := _label(folder)] = [(clip.id, clip.audio) for clip in audio if clip.id in references], references
        if not sets[label][0]:
            raise UserError(f"{folder}: no clip has both audio and a transcript")
    languages = {}
    for name in args.models:  # a misnamed model should not come to light after an hour of decoding
        config = open_config(name)
        languages[name] = args.language or str(config.get("language") or "") or None
        if not config.get("decoder") and args.search in DECODER_SEARCHES:
            raise UserError(f"{name} {NO_DECODER}")
    if len(set(languages.values())) > 1:
        logger.warning(
            "the models' languages differ, so numbers may be scored differently; --language sets one for all"
        )
    # One unit for the whole table, so that its figures can be compared.
    common = TextCleaner(args.cleaner, next(filter(None, languages.values()), None), given.symbols)
    unit = args.unit or choose_unit((text for _, references in sets.values() for text in references.values()), common)

    rows, failures = [], 0
    earlier: list[tuple[str, Any]] = []
    for name in args.models:
        recognizer, evaluations = load_model(name, args, "transcribe"), {}
        cleaner = TextCleaner(args.cleaner, languages[name], given.symbols or recognizer.codec.cleaner.symbols)
        # For a model that cannot be told a language, the flag only says how to score.
        spoken = args.language if recognizer.decoding.takes_language else None
        for label, (clips, references) in sets.items():
            hypotheses = {}
            results = recognizer.transcribe_each(clips, **settings | {"language": spoken})
            for result in clip_progress(results, f"{name} on {label}", len(clips)):
                if isinstance(result, ClipError):
                    logger.error("%s", result)
                else:
                    hypotheses[result["id"]] = result["text"]
            evaluations[label] = evaluate(references, hypotheses, cleaner, unit)
            if numbers := evaluations[label].unread_numbers:
                logger.warning(
                    "%s: these numbers are compared as written: %s.", label, cleaner.describe_unread(numbers)
                )
            if missing := evaluations[label].missing:
                logger.warning("%s: %d clips have no hypothesis and count as deletions", label, len(missing))
                failures += len(missing)
        shares = error_shares(evaluations)
        tests = [against(other, theirs, shares) for other, theirs in earlier]
        rows.append(summarize(_label(name), languages[name], evaluations) | {"against": tests})
        earlier.append((_label(name), shares))
        del recognizer  # before the next one is loaded

    table, lines = format_tables(rows), "".join(map(json_line, rows))
    print(lines if args.format == "json" else table, end="")
    if outputs:
        with outputs.locked():
            folder = outputs.new_staging_folder()
            write_file(folder / "compare.md", table)
            write_file(folder / "compare.jsonl", lines)
            draw_chart(rows, folder / "compare.png")
            outputs.publish()
    return 1 if failures else 0


def _label(path: str | Path) -> str:
    """A name that is not UTF-8 cannot be drawn as it is."""
    return encode_text(str(path)).decode()
