"""Self-supervised pretraining."""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from framework.config.argument_types import positive_float
from framework.config.options import add_options, option_names, read_options
from framework.encoders import WAVEFORM_NORM
from framework.models import ssl_model_choices
from framework.tasks.abs_task import AbsTask
from framework.tasks.acoustic import AugmentOptions, add_acoustic_arguments, build_acoustic_model
from framework.tasks.pretrained import acoustic_settings, base_task_of

if TYPE_CHECKING:
    from framework.data.loader import CollateFn, PreprocessFn
    from framework.models.abs_model import AbsModel
    from framework.models.storage import StoredModel


class SSLTask(AbsTask):
    """Pretrain an encoder on audio with no transcripts, with the wav2vec 2.0 or the data2vec objective."""

    name = "ssl"
    reads_text = False
    training_only_flags = (*option_names(AugmentOptions), "crop_seconds")

    @classmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None:
        group = parser.add_argument_group("model")
        add_acoustic_arguments(group, without=("specaug", "postencoder"))
        ssl_model_choices.add_arguments(group)
        group = add_options(parser, AugmentOptions, "augmentation")
        group.add_argument(
            "--crop_seconds",
            type=positive_float,
            default=15.625,
            metavar="SECONDS",
            help="a longer clip gives random stretches of this length, as many in an epoch as it holds",
        )
        parser.set_defaults(keep_nbest_models=1, max_duration=86400.0)

    @classmethod
    def adjust_defaults(cls, args: argparse.Namespace) -> dict[str, Any]:
        defaults: dict[str, Any] = {"optim": "adamw", "optim_conf": {"lr": 5e-4}}
        if args.frontend is None and args.normalize == "utterance_mvn":
            defaults["normalize_conf"] = WAVEFORM_NORM
        return defaults

    @classmethod
    def pretrained_defaults(cls, args: argparse.Namespace, config: dict[str, Any]) -> dict[str, Any]:
        defaults = acoustic_settings(config, fine_tunes=False)
        if base_task_of(config) == SSLTask.name:
            defaults |= {key: config[key] for key in ("model", "model_conf") if key in config}
        return defaults

    @classmethod
    def build_preprocess_fn(cls, args: argparse.Namespace, train: bool) -> "PreprocessFn":
        from framework.data.preprocessor import CommonPreprocessor

        return CommonPreprocessor(train, sample_rate=args.sample_rate, **asdict(read_options(AugmentOptions, args)))

    @classmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> "CollateFn":
        from framework.data.collate import CommonCollateFn

        return CommonCollateFn()

    @classmethod
    def build_model(cls, args: argparse.Namespace) -> "AbsModel":
        return ssl_model_choices.build(args, acoustic=build_acoustic_model(args))

    @classmethod
    def restore_for_inference(cls, stored: "StoredModel", source: object, graph: Any = None) -> Any:
        from framework.tasks.restoring import restore_encoder

        return restore_encoder(cls.stored_args(stored, source), stored.weights, source, graph)
