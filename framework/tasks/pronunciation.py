"""Pronunciation scoring."""

import argparse
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.config.argument_types import boolean, non_negative_int, optional, probability
from framework.config.options import add_options, option, option_names, read_options
from framework.decoders import ctc_choices
from framework.layers import PITCH_RATE
from framework.models import pronunciation_model_choices
from framework.tasks.abs_task import AbsTask
from framework.tasks.acoustic import AugmentOptions, add_acoustic_arguments, build_acoustic_model
from framework.tasks.defaults import supervised_defaults
from framework.tasks.pretrained import base_task_of, output_settings
from framework.tasks.pretrained_tokens import add_keep_tokens_argument, continue_units
from framework.utils.errors import UserError
from framework.utils.files import write_file

if TYPE_CHECKING:
    from framework.data.corpus import Corpus
    from framework.data.loader import CollateFn, PreprocessFn
    from framework.inference.batching import Batcher
    from framework.models.pronunciation.ctc import PronunciationModel
    from framework.pronunciation.assessor import Assessor


@dataclass(frozen=True)
class VariationOptions:
    aligner: str | None = option(
        None, str, "the Mandarin model that finds the training syllables; none for no variation", metavar="MODEL"
    )
    vary_prob: float = option(
        0.5, probability, "share of clips that get other tones, order, pace or voice", metavar="P"
    )
    cut_words: int = option(2, non_negative_int, "syllables or words to cut out of each clip, as further clips")


class PronunciationTask(AbsTask):
    """Train a model that scores how a known text was said, in Mandarin syllables or English phones."""

    name = "pronunciation"
    training_only_flags = (
        *option_names(AugmentOptions),
        *option_names(VariationOptions),
        "keep_tokens",
        "cache_features",
    )

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("model")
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
        add_options(parser, VariationOptions, "variation of Mandarin speech")

    @classmethod
    def adjust_defaults(cls, args: argparse.Namespace) -> dict[str, Any]:
        if args.token_type != "pinyin":
            return supervised_defaults(args) | {"ctc": "linear"}
        if args.sample_rate % PITCH_RATE:
            return supervised_defaults(args) | {"ctc": "syllable"}
        aligner = None if args.cache_features else "mandarin-tutor"
        return supervised_defaults(args) | {"ctc": "pitch", "aligner": aligner}

    @classmethod
    def pretrained_defaults(cls, args: argparse.Namespace, config: dict[str, Any]) -> dict[str, Any]:
        defaults = super().pretrained_defaults(args, config)
        if base_task_of(config) != PronunciationTask.name:
            return defaults
        heads = output_settings(config)
        if args.token_type != "pinyin" and heads.get("token_type") == "pinyin":  # its layer is for other units
            heads = {key: value for key, value in heads.items() if key not in ("token_type", "ctc", "ctc_conf")}
        return defaults | heads

    @classmethod
    def required_files(cls, args: argparse.Namespace) -> tuple[str, ...]:
        return ("text", *pronunciation_model_choices.get_class(args.model).extra_data_files)

    @classmethod
    def prepare(cls, args: argparse.Namespace, corpus: "Corpus", folder: Path) -> dict[str, Any]:
        if not args.use_preprocessor:
            raise UserError("the pronunciation task needs its preprocessor, which reads the text as units")
        is_augmented = args.speed_perturb or args.aligner or read_options(AugmentOptions, args).never_repeats
        if args.cache_features and (args.frontend != "pretrained" or is_augmented):
            raise UserError("--cache_features needs --frontend pretrained, and no augmentation of the audio")
        if args.token_type not in (token_types := pronunciation_model_choices.get_class(args.model).token_types):
            raise UserError(f"--model {args.model} needs --token_type {' or '.join(token_types)}")
        if args.aligner and args.token_type != "pinyin":
            raise UserError("--aligner is for Mandarin, with --token_type pinyin")
        if args.sample_rate % PITCH_RATE and (args.aligner or ctc_choices.get_class(args.ctc).reads_pitch):
            raise UserError(f"--aligner and --ctc pitch need a --sample_rate that is a multiple of {PITCH_RATE}")
        if args.token_list is not None:
            return {}
        write_file(folder / "tokens.txt", continue_units(args, corpus).to_text())
        return {"token_list": str(folder / "tokens.txt")}

    @classmethod
    def extend_corpus(cls, args: argparse.Namespace, corpus: "Corpus", folder: Path) -> "Corpus":
        from framework.inference.options import InferenceOptions
        from framework.interop.sources import open_model
        from framework.pronunciation.aligned_corpus import align_corpus

        def open_aligner() -> "Assessor":
            stored = open_model(args.aligner)
            if base_task_of(stored.config) != PronunciationTask.name or stored.config["token_type"] != "pinyin":
                raise UserError(f"--aligner {args.aligner} is no Mandarin pronunciation model, such as mandarin-tutor")
            return PronunciationTask.load_predictor(stored, args.aligner, InferenceOptions(args.device))

        return (
            align_corpus(corpus, open_aligner, args.cut_words, folder / "aligned_data.clips")
            if args.aligner
            else corpus
        )

    @classmethod
    def build_preprocess_fn(cls, args: argparse.Namespace, train: bool) -> "PreprocessFn":
        from framework.data.pronunciation import PronunciationPreprocessor
        from framework.pronunciation.variation import vary

        options: dict[str, Any] = asdict(read_options(AugmentOptions, args)) | {
            "sample_rate": args.sample_rate,
            "cleaner": None,
        }
        preprocess = PronunciationPreprocessor(
            train, args.token_type, args.token_list, reference_name="reference", **options
        )
        if train:
            preprocess.variation = partial(vary, rate=args.sample_rate, probability=args.vary_prob)
        return preprocess

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> "CollateFn":
        from framework.data.collate import CommonCollateFn

        return CommonCollateFn()

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> "PronunciationModel":
        from framework.layers.output_cache import OutputCache
        from framework.models.pronunciation.pitched import PitchedAcousticModel
        from framework.text.codec import TextCodec

        codec = TextCodec(args.token_list, args.token_type, cleaner=None)
        acoustic = build_acoustic_model(args)
        if args.cache_features:
            frontend: Any = acoustic.frontend
            frontend.output_cache = OutputCache(Path(args.output_dir) / "cache/features", is_lasting=True)
        given: dict[str, Any] = {"vocabulary": codec.vocabulary}
        if ctc_choices.get_class(args.ctc).reads_pitch:
            acoustic = PitchedAcousticModel(acoustic)
            given["pitch_size"] = acoustic.pitch_size
        ctc = ctc_choices.build(args, encoder_output_size=acoustic.output_size(), **given)
        return pronunciation_model_choices.build(args, acoustic=acoustic, codec=codec, ctc=ctc)

    @classmethod
    def build_predictor(cls, model: Any, batcher: "Batcher") -> "Assessor":
        from framework.pronunciation.assessor import Assessor
        from framework.pronunciation.rating_assessor import RatingAssessor

        return RatingAssessor(model, batcher) if model.predicts_ratings else Assessor(model, batcher)

    @classmethod
    def finish_model(cls, model: Any, valid_batches: Iterable[dict[str, Any]]) -> None:
        from framework.pronunciation.calibration import calibrate

        calibrate(model, valid_batches)
