"""Pronunciation scoring."""

import argparse
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.config.argument_types import boolean, optional
from framework.config.options import add_options, option_names, read_options
from framework.decoders import ctc_choices
from framework.models import pronunciation_model_choices
from framework.tasks.abs_task import AbsTask
from framework.tasks.acoustic import AugmentOptions, add_acoustic_arguments, build_acoustic_model
from framework.tasks.defaults import acoustic_defaults
from framework.tasks.pretrained import add_pretrained_argument, load_pretrained
from framework.tasks.pretrained_tokens import add_keep_tokens_argument, continue_units
from framework.utils.errors import UserError
from framework.utils.files import write_file

if TYPE_CHECKING:
    from framework.data.corpus import Corpus
    from framework.data.loader import CollateFn, PreprocessFn
    from framework.models.pronunciation.ctc import PronunciationModel


class PronunciationTask(AbsTask):
    """Train a model that scores how a known text was said, in Mandarin syllables or English phones."""

    name = "pronunciation"
    training_only_flags = (*option_names(AugmentOptions), "pretrained", "keep_tokens", "cache_features")

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("model")
        add_pretrained_argument(group)
        add_acoustic_arguments(group)
        ctc_choices.add_arguments(group)
        pronunciation_model_choices.add_arguments(group)
        group.add_argument(
            "--cache_features",
            type=boolean,
            nargs="?",
            const=True,
            default=False,
            metavar="BOOL",
            help="run --frontend pretrained once for each clip, and keep its output in the experiment",
        )
        group = parser.add_argument_group("text")
        group.add_argument("--token_type", choices=("pinyin", "arpabet"), default="pinyin", help="Mandarin or English")
        group.add_argument("--token_list", type=optional(str), metavar="FILE", help="by default, every unit there is")
        add_keep_tokens_argument(group)
        add_options(parser, AugmentOptions, "augmentation")

    @classmethod
    def adjust_defaults(cls, args: argparse.Namespace) -> dict[str, Any]:
        defaults = acoustic_defaults(args, cls.name)
        if args.token_type != "pinyin" and defaults.get("token_type") == "pinyin":  # its layer is for other units
            defaults = {key: value for key, value in defaults.items() if key not in ("token_type", "ctc", "ctc_conf")}
        return {"ctc": "syllable" if defaults.get("token_type", args.token_type) == "pinyin" else "linear"} | defaults

    @classmethod
    def required_files(cls, args: argparse.Namespace) -> tuple[str, ...]:
        return ("text", *pronunciation_model_choices.get_class(args.model).extra_data_files)

    @classmethod
    def prepare(cls, args: argparse.Namespace, corpus: "Corpus", folder: Path) -> dict[str, Any]:
        if not args.use_preprocessor:
            raise UserError("the pronunciation task needs its preprocessor, which reads the text as units")
        is_augmented = args.speed_perturb or read_options(AugmentOptions, args).never_repeats
        if args.cache_features and (args.frontend != "pretrained" or is_augmented):
            raise UserError("--cache_features needs --frontend pretrained, and no augmentation of the audio")
        if args.model == "rater" and args.token_type != "arpabet":
            raise UserError("--model rater needs --token_type arpabet")
        if args.token_list is not None:
            return {}
        write_file(folder / "tokens.txt", continue_units(args, corpus).to_text())
        return {"token_list": str(folder / "tokens.txt")}

    @classmethod
    def build_preprocess_fn(cls, args: argparse.Namespace, train: bool) -> "PreprocessFn":
        from framework.data.pronunciation import PronunciationPreprocessor

        options: dict[str, Any] = asdict(read_options(AugmentOptions, args)) | {
            "sample_rate": args.sample_rate,
            "cleaner": None,
        }
        return PronunciationPreprocessor(train, args.token_type, args.token_list, reference_name="reference", **options)

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> "CollateFn":
        from framework.data.collate import CommonCollateFn

        return CommonCollateFn()

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> "PronunciationModel":
        from framework.layers.output_cache import OutputCache
        from framework.text.codec import TextCodec

        codec = TextCodec(args.token_list, args.token_type, cleaner=None)
        acoustic = build_acoustic_model(args)
        if args.cache_features:
            frontend: Any = acoustic.frontend
            frontend.cache = OutputCache(Path(args.output_dir) / "cache/features")
        ctc = ctc_choices.build(args, vocabulary=codec.vocabulary, encoder_output_size=acoustic.output_size())
        return pronunciation_model_choices.build(args, acoustic=acoustic, codec=codec, ctc=ctc)

    @classmethod
    def initialize_model(cls, args: argparse.Namespace, model: Any) -> None:
        if args.pretrained:
            load_pretrained(args.pretrained, model)

    @classmethod
    def finish_model(cls, model: Any, valid_batches: Iterable[dict[str, Any]]) -> None:
        from framework.pronunciation.calibration import calibrate

        calibrate(model, valid_batches)
