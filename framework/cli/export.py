"""Write a model in another format. hf: a wav2vec2 model for Wav2Vec2ForCTC and AutoProcessor."""

import logging
from collections.abc import Sequence
from pathlib import Path

from framework.cli.shared import MODEL_HELP
from framework.config.parser import ArgumentParser

logger = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> int:
    parser = ArgumentParser("speechtask export", __doc__)
    parser.add_argument("--model", required=True, metavar="M", help=MODEL_HELP)
    parser.add_argument("--format", required=True, choices=("hf",), help="the format to write")
    parser.add_argument("--output_dir", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_code_flags("import_module")
    args = parser.parse(argv)

    from framework.api.exporting import export_hf

    export_hf(args.model, args.output_dir)
    logger.info("Wrote %s.", args.output_dir)
    return 0
