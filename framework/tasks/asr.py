"""Speech recognition."""

import argparse
from dataclasses import asdict, replace
from inspect import getattr_static
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.config.argument_types import non_negative_float, optional, positive_int
from framework.config.options import add_options, option_names, read_options
from framework.decoders import ctc_choices, decoder_choices
from framework.encoders import encoder_choices
from framework.interop.dialects.command_line import add_dialect_argument, translate_command
from framework.models import asr_model_choices
from framework.tasks.abs_task import AbsTask
from framework.tasks.acoustic import AugmentOptions, add_acoustic_arguments, build_acoustic_model
from framework.tasks.defaults import supervised_defaults
from framework.tasks.pretrained import base_task_of, output_settings, without_ctc_weight
from framework.tasks.pretrained_tokens import DEFAULT_NBPE, add_keep_tokens_argument, continue_token_files
from framework.tasks.pretrained_whisper import encoder_alone, is_whole_model_meant, whisper_settings
from framework.tasks.text import CleanerOptions, TextOptions
from framework.text.languages import check_language
from framework.train.run_files import begun_run
from framework.utils.errors import UserError

if TYPE_CHECKING:
    from framework.data.corpus import Corpus
    from framework.data.joining import ClipJoiner
    from framework.data.loader import CollateFn, PreprocessFn
    from framework.models.abs_model import AbsModel
    from framework.models.storage import StoredModel
    from framework.text.codec import TextCodec


class ASRTask(AbsTask):
    """Train a speech recogniser of any family: by default CTC, alone or with an attention decoder."""

    name = "asr"
    data_files = ("text",)
    training_only_flags = (*option_names(AugmentOptions), "nbpe", "keep_tokens", "join_seconds")

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("model")
        add_dialect_argument(group)
        add_acoustic_arguments(group)
        for choices in (decoder_choices, ctc_choices, asr_model_choices):
            choices.add_arguments(group)
        group = add_options(parser, TextOptions, "text")
        group.add_argument(
            "--nbpe", type=optional(positive_int), default=DEFAULT_NBPE, metavar="N", help="most BPE units to train"
        )
        add_keep_tokens_argument(group)
        group.add_argument(
            "--whisper_tokenizer", type=optional(str), metavar="FILE", help="the tokenizer.json of --model whisper"
        )
        group = add_options(parser, AugmentOptions, "augmentation")
        group.add_argument(
            "--join_seconds",
            type=non_negative_float,
            default=0.0,
            metavar="SECONDS",
            help="in half the batches, join short clips into stretches of up to this length; 12 for a new model",
        )

    @classmethod
    def translate_command(cls, words: list[str]) -> tuple[list[str], dict[str, Any]]:
        return translate_command(words, cls.get_parser(), begun_run)

    @classmethod
    def adjust_defaults(cls, args: argparse.Namespace) -> dict[str, Any]:
        check_language(args.language)
        parts = {} if args.config_dialect else asr_model_choices.get_class(args.model).part_defaults
        return parts | supervised_defaults(args)

    @classmethod
    def pretrained_part(cls, config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        if config.get("whisper_tokenizer") is None:
            drops_decoder = config.get("decoder") and "decoder" in given and given["decoder"] is None
            return without_ctc_weight(config) if drops_decoder else config
        if getattr_static(cls, "build_model") is not getattr_static(ASRTask, "build_model"):
            given = {"model": None} | given  # a task that builds its own model wants an encoder for it
        return config if is_whole_model_meant(config, given) else encoder_alone(config)

    @classmethod
    def pretrained_defaults(cls, args: argparse.Namespace, config: dict[str, Any]) -> dict[str, Any]:
        defaults = super().pretrained_defaults(args, config)
        if config.get("whisper_tokenizer") is not None:
            return defaults | whisper_settings(args, config)
        if base_task_of(config) != ASRTask.name or config.get("token_list") is None:
            return defaults
        if "longest_training_clip" in config:  # short clips alone would shrink its window
            defaults["join_seconds"] = float(config["longest_training_clip"])
        # Hugging Face's character models, which name no decoder, mostly start another language: their letters go.
        if "decoder" not in config and config.get("token_type", "char") == "char":
            return defaults
        defaults |= {"model": asr_model_choices.default} | output_settings(config)
        # Another family, if one is asked for, starts from the encoder and the heads that it has too.
        if args.model not in (asr_model_choices.default, defaults["model"]):
            return {key: value for key, value in defaults.items() if key not in ("decoder", "decoder_conf")}
        return defaults

    @classmethod
    def keeps_channels(cls, args: argparse.Namespace) -> bool:
        return encoder_choices.get_class(args.encoder).takes_channels

    @classmethod
    def prepare(cls, args: argparse.Namespace, corpus: "Corpus", folder: Path) -> dict[str, Any]:
        if args.use_preprocessor:
            return continue_token_files(args, corpus, folder)
        if args.token_list is None:
            raise UserError("with --use_preprocessor false, `text` holds token ids, so --token_list is needed")
        return {}

    @classmethod
    def build_preprocess_fn(cls, args: argparse.Namespace, train: bool) -> "PreprocessFn | None":
        from framework.data.preprocessor import CommonPreprocessor

        if not args.use_preprocessor:
            return None
        options = asdict(read_options(TextOptions, args)) | asdict(read_options(AugmentOptions, args))
        codec = cls.build_codec(args) if args.whisper_tokenizer else None
        return CommonPreprocessor(
            train, sample_rate=args.sample_rate, reference_name="reference", codec=codec, **options
        )

    @classmethod
    def build_joiner(cls, args: argparse.Namespace, model: Any) -> "ClipJoiner | None":
        if not (args.join_seconds and model.trains_on_joined_clips):
            return None
        return model.build_clip_joiner(args.join_seconds)

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> "CollateFn":
        from framework.data.collate import CommonCollateFn, TokenIdCollateFn
        from framework.text.vocabulary import Vocabulary

        if args.use_preprocessor:
            return CommonCollateFn(float_pad_value=0.0, int_pad_value=-1)
        return TokenIdCollateFn(Vocabulary.read(Path(args.token_list)))

    @classmethod
    def build_codec(cls, args: argparse.Namespace) -> "TextCodec":
        from framework.text.codec import TextCodec
        from framework.text.whisper import WhisperCodec

        if tokenizer := getattr(args, "whisper_tokenizer", None):
            return WhisperCodec(tokenizer, **asdict(read_options(CleanerOptions, args)))
        if args.token_list is None:
            raise UserError("building a recogniser needs --token_list")
        return TextCodec(**asdict(read_options(TextOptions, args)))

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> "AbsModel":
        codec = cls.build_codec(args)
        acoustic = build_acoustic_model(args)
        vocabulary, size = codec.vocabulary, acoustic.output_size()
        heads = {}
        if asr_model_choices.takes(args.model, "decoder"):
            heads["decoder"] = decoder_choices.build(args, vocab_size=len(vocabulary), encoder_output_size=size)
        elif args.decoder is not None:
            raise UserError(f"--model {args.model} takes no --decoder")
        if asr_model_choices.takes(args.model, "ctc"):
            heads["ctc"] = ctc_choices.build(args, vocabulary=vocabulary, encoder_output_size=size)
        return asr_model_choices.build(args, acoustic=acoustic, codec=codec, **heads)

    @classmethod
    def restore_for_inference(cls, stored: "StoredModel", source: object, graph: Any = None) -> Any:
        from framework.interop.onnx.folder import ExportedCTC, is_plain_ctc

        if graph is not None and is_plain_ctc(stored):
            return ExportedCTC(graph, cls.build_codec(cls.stored_args(stored, source)), source)
        from framework.tasks.restoring import restore_encoder

        if stored.config.get("token_list") is None and stored.config.get("whisper_tokenizer") is None:
            return restore_encoder(cls.stored_args(stored, source), stored.weights, source, graph)
        return cls.restore_model(stored, source, graph)

    @classmethod
    def non_graph_state(cls, stored: "StoredModel", model: "AbsModel") -> "StoredModel":
        state = super().non_graph_state(stored, model)
        if "ctc" not in model.graph_parts or model.graph_inputs:
            return state
        # The graph ends in the logits, so the plain model decodes it, whichever task and class trained it.
        config = {key: value for key, value in state.config.items() if key not in ("model", "model_conf")}
        return replace(state, config=ASRTask.own_config(config), weights={})
