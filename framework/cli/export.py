"""Write a model in another format.

onnx: a folder that transcribe, align and assess run on ONNX Runtime. web: the Mandarin tutor as a static site.
hf: a wav2vec2, HuBERT, WavLM or Whisper model for transformers.
"""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import MODEL_HELP, add_overwrite_argument, input_files
from framework.config.argument_types import output_folder
from framework.config.parser import ArgumentParser
from framework.utils.errors import UserError
from framework.utils.lazy import require_extra
from framework.utils.outputs import Outputs

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask export", __doc__)
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    parser.add_argument("--format", required=True, choices=("hf", "onnx", "web"), help="the format to write")
    parser.add_argument("--output_dir", required=True, type=output_folder, metavar="DIR", help="a new or empty folder")
    parser.add_switch("--int8", help="onnx: a quarter of the size, and quicker; web is always stored as int8")
    parser.add_argument("--data", type=Path, metavar="DIR", help="onnx: measure fp32 and int8 on this data directory")
    parser.add_argument("--language", metavar="CODE", help="onnx, hf: whose adapters to write, of a model such as MMS")
    add_overwrite_argument(parser)
    parser.add_code_flags("import_module", "allow_pipes")
    args = parser.parse(argv)
    if args.int8 and args.format == "hf":
        raise UserError("--int8 is for --format onnx and web")
    if args.data and args.format != "onnx":
        raise UserError("--data is for --format onnx")

    with Outputs(args.output_dir, "export", args.overwrite, input_files(args)).locked() as outputs:
        outputs.check_empty()
        leftovers = outputs.own_files()  # of an export that was killed
        status = _export(args, outputs.new_staging_folder())
        staged = outputs.staged()
        for path in leftovers:
            if path not in staged:
                outputs.remove(path)
        outputs.publish(index_files=("config.yaml", "config.json", "site.json"))
        outputs.forget()
    logger.info("Wrote %s.", args.output_dir)
    return status


def _export(args: argparse.Namespace, folder: Path) -> int:
    if args.format == "onnx":
        return _export_onnx(args, folder)
    if args.format == "hf":
        from framework.api.exporting import export_hf

        export_hf(args.model, folder, args.language)
    else:
        from framework.api.site import export_web

        export_web(args.model, folder)
    return 0


def _export_onnx(args: argparse.Namespace, folder: Path) -> int:
    require_extra("onnxscript", "onnxruntime")
    from framework.api.onnx_export import export_onnx
    from framework.data.kaldi import read_data_dir

    clips = [clip for clip in read_data_dir(args.data, args.allow_pipes) if clip.text is not None] if args.data else []
    if args.data and not clips:
        raise UserError(f"{args.data} has no transcripts in `text`, so there is nothing to measure against")
    if rows := export_onnx(args.model, folder, args.int8, clips, args.language):
        print(f"| graph | MB | {rows[0].metric.upper()} % | seconds of audio a second |\n|---|---|---|---|")
    for row in rows:
        print(f"| {row.precision} | {row.megabytes:.2f} | {100 * row.error_rate:.2f} | {row.speed:.1f} |")
    return int(any(row.failures for row in rows))
