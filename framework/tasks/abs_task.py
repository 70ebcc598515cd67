"""The base class of every task."""

import argparse
import inspect
import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.config.keywords import command_words
from framework.config.options import add_options
from framework.config.parser import CALL_FLAGS, ArgumentParser, ConfAction
from framework.config.settings import Settings
from framework.config.yaml_io import dump_yaml
from framework.encoders import encoder_choices
from framework.inference.options import InferenceOptions
from framework.models import ACOUSTIC_KEYS
from framework.tasks.pretrained import PretrainedFlag, acoustic_settings, lora_settings
from framework.train import optim_choices, scheduler_choices
from framework.train.options import DataOptions, TrainOptions
from framework.train.run_files import begun_run
from framework.utils.console import logs_shown
from framework.utils.errors import UserError, as_user_errors, exit_on_error
from framework.utils.process import size_kernel_cache, tune_for_training

if TYPE_CHECKING:
    from framework.data.corpus import Corpus
    from framework.data.joining import ClipJoiner
    from framework.data.loader import CollateFn, PreprocessFn
    from framework.inference.batching import Batcher
    from framework.inference.predictor import Predictor
    from framework.models.abs_model import AbsModel
    from framework.models.storage import StoredModel

# A subclass of a task that has none of these makes models that open without its code.
_LOADING = ("build_codec", "build_model", "build_predictor", "keeps_channels", "restore_model", "restore_for_inference")


class AbsTask(ABC):
    """A task defines the four abstract class methods, and starts with ``MyTask.main()`` or ``MyTask.train(...)``."""

    # The name under which a model folder records its task; by default the class's own. It is not inherited.
    name: str | None = None
    # ``ID VALUE`` files that every data directory must have. ``text`` is read wherever it exists, if at all.
    data_files: tuple[str, ...] = ()
    reads_text = True
    # The task's own flags that a model folder does not need.
    training_only_flags: tuple[str, ...] = ()

    @classmethod
    @abstractmethod
    def add_task_arguments(cls, parser: argparse.ArgumentParser) -> None: ...

    @classmethod
    @abstractmethod
    def build_preprocess_fn(cls, args: argparse.Namespace, train: bool) -> "PreprocessFn | None":
        """Return ``(uid, data) -> data``, applied to each clip."""

    @classmethod
    @abstractmethod
    def build_collate_fn(cls, args: argparse.Namespace, train: bool) -> "CollateFn":
        """Return ``[(uid, data), ...] -> (ids, batch)``."""

    @classmethod
    @abstractmethod
    def build_model(cls, args: argparse.Namespace) -> "AbsModel": ...

    @classmethod
    def adjust_defaults(cls, args: argparse.Namespace) -> dict[str, Any]:
        """Optional: defaults that depend on other flags. Whatever the user gave still wins."""
        return {}

    @classmethod
    def pretrained_part(cls, config: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """Optional: the part of the ``--pretrained`` model's config that is meant, going by the flags ``given``."""
        return config

    @classmethod
    def pretrained_defaults(cls, args: argparse.Namespace, config: dict[str, Any]) -> dict[str, Any]:
        """Optional: the defaults that follow from the config of the ``--pretrained`` model."""
        return acoustic_settings(config, fine_tunes=True)

    @classmethod
    def translate_command(cls, words: list[str]) -> tuple[list[str], dict[str, Any]]:
        """Optional: take words of another toolkit out of a command, and return the defaults that they amount to."""
        return words, {}

    @classmethod
    def required_files(cls, args: argparse.Namespace) -> tuple[str, ...]:
        """Optional: ``data_files``, for a task where they depend on its flags."""
        return cls.data_files

    @classmethod
    def keeps_channels(cls, args: argparse.Namespace) -> bool:
        """Optional: whether ``speech`` is (samples, channels), and not their mean."""
        return False

    @classmethod
    def prepare(cls, args: argparse.Namespace, corpus: "Corpus", folder: Path) -> dict[str, Any]:
        """Optional: derive files such as a token list from the training data, and return the flags that name them."""
        return {}

    @classmethod
    def extend_corpus(cls, args: argparse.Namespace, corpus: "Corpus", folder: Path) -> "Corpus":
        """Optional: the training data with clips or labels that are derived from it, kept in ``folder``."""
        return corpus

    @classmethod
    def initialize_model(cls, args: argparse.Namespace, model: "AbsModel") -> None:
        """Optional: give a new run's model its starting weights, by default those of ``--pretrained``."""
        flags = cls.pretrained_flags(args)
        if name := flags.get("pretrained"):
            from framework.interop.sources import open_model
            from framework.models.lora import add_adapters
            from framework.models.pretrained import continue_weights

            stored = open_model(name, getattr(args, "language", None), to_learn=True)
            # A head's rows stand for the entries of a list, such as labels, and so fit only the same list.
            lists = [flag.dest for flag in cls._task_flags() if flag.nargs in ("+", "*") and flag.dest in stored.config]
            with_heads = all(list(getattr(args, key) or ()) == list(stored.config[key] or ()) for key in lists)
            copied = continue_weights(stored, model, name, with_heads)
            if rank := flags.get("lora_rank"):
                add_adapters(model, copied, rank)

    @classmethod
    def build_joiner(cls, args: argparse.Namespace, model: "AbsModel") -> "ClipJoiner | None":
        """Optional: what joins short training clips into longer examples."""
        return None

    @classmethod
    def finish_model(cls, model: "AbsModel", valid_batches: Iterable[dict[str, Any]]) -> None:
        """Optional: adjust the final model on a sample of the validation data, just before it is written."""
        return

    @classmethod
    def build_predictor(cls, model: Any, batcher: "Batcher") -> "Predictor":
        """Optional: the object that ``framework.load`` returns for a trained model."""
        from framework.inference.predictor import Predictor
        from framework.inference.recognizer import Recognizer

        return Recognizer(model, batcher) if model.decoding else Predictor(model, batcher)

    @classmethod
    def get_parser(cls, prog: str | None = None) -> ArgumentParser:
        parser = ArgumentParser(prog, cls.__doc__)
        parser.add_argument("--print_config", action="store_true", help="print every setting as YAML, and exit")
        parser.add_code_flags("import_module", "allow_pipes")
        add_options(parser, DataOptions, "data")
        add_options(parser, TrainOptions, "training")
        group = parser.add_argument_group("optimisation")
        optim_choices.add_arguments(group)
        scheduler_choices.add_arguments(group)
        cls.add_task_arguments(parser)
        return parser

    @classmethod
    def parse_args(cls, cmd: Sequence[str] | None = None, prog: str | None = None) -> argparse.Namespace:
        words, translated = cls.translate_command([str(word) for word in (sys.argv[1:] if cmd is None else cmd)])
        settings = Settings(cls.get_parser(prog), words, translated)
        args = settings.args
        parameters = inspect.signature(cls.build_model).parameters
        if "train" in parameters and parameters["train"].default is inspect.Parameter.empty:
            raise UserError(f"write {cls.__name__}.build_model(cls, args), without `train`: one model serves both")
        if args.output_dir and (run := begun_run(Path(args.output_dir))):
            settings.fall_back_on(cls._defaults_of_run(args, run))
            return args
        flags = cls.pretrained_flags(args)
        if name := flags.get("pretrained"):
            from framework.interop.sources import open_config

            defaults = cls.pretrained_defaults(args, cls.pretrained_part(open_config(name), settings.given))
            settings.fall_back_on(lora_settings(defaults) if flags.get("lora_rank") else defaults)
        elif flags.get("lora_rank"):
            raise UserError("--lora_rank adapts a model that has been trained. Name one with --pretrained.")
        # These flags come with those of the encoder. Another toolkit's config names its own front end.
        if flags and not translated:
            settings.fall_back_on(encoder_choices.get_class(args.encoder).input_defaults)
        settings.fall_back_on(cls.adjust_defaults(args))
        return args

    @classmethod
    def pretrained_flags(cls, args: argparse.Namespace) -> dict[str, Any]:
        """The values of ``pretrained`` and ``lora_rank``, unless the task lacks them or has its own by those names."""
        return {flag.dest: getattr(args, flag.dest) for flag in cls._task_flags() if isinstance(flag, PretrainedFlag)}

    @classmethod
    def _task_flags(cls) -> list[argparse.Action]:
        parser = ArgumentParser()
        cls.add_task_arguments(parser)
        return parser.flags()

    @classmethod
    def _defaults_of_run(cls, args: argparse.Namespace, run: dict[str, Any]) -> dict[str, Any]:
        """What the user does not give comes from the run to resume, which may have begun under other defaults."""
        # Another task's run has other keys, and is refused later.
        settings = {key: value for key, value in run.items() if key in args}
        if args.max_epoch or args.max_steps:  # a new length replaces the old, in either unit
            settings = {key: value for key, value in settings.items() if key not in ("max_epoch", "max_steps")}
        stored = cls.get_parser().from_stored(settings, args.output_dir)
        return {key: getattr(stored, key) for key in settings}

    @classmethod
    def main(cls, args: argparse.Namespace | None = None, cmd: Sequence[str] | None = None) -> Path | None:
        """Train as a command does, and return the model folder. A mistake ends in one message and ``SystemExit``.

        Without arguments it is the program itself: it reads ``sys.argv``, tunes the whole process for training, and
        returns None, which ``sys.exit`` takes for success.
        """
        if is_program := args is None and cmd is None:
            tune_for_training()
        with logs_shown(_log_level()), exit_on_error():
            args = cls.parse_args(cmd) if args is None else args
            if args.print_config:
                print(dump_yaml(cls.full_config(args)), end="")
                return None
            if is_program:
                cls.tune_for_model(args)
            folder = cls._train(args)
            return None if is_program else folder

    @classmethod
    def tune_for_model(cls, args: argparse.Namespace) -> None:
        """The part of a training process's tuning that depends on the flags."""
        has_encoder = bool(cls.pretrained_flags(args))
        size_kernel_cache(not has_encoder or encoder_choices.get_class(args.encoder).shapes_recur)

    @classmethod
    def train(cls, *words: Any, **settings: Any) -> Path:
        """Train from Python, and return the model folder. A mistake raises ``UserError``.

        Args:
            words: those of the command, one by one or as a list.
            settings: its flags, such as ``max_epoch=3`` or ``encoder_conf={"num_blocks": 2}``. They win over the words.
        """
        # A program that has set up logging decides for itself what is shown.
        has_own_logging = logging.getLogger("framework").hasHandlers()
        with nullcontext() if has_own_logging else logs_shown(_log_level()), as_user_errors():
            args = cls.parse_args(command_words(words, settings, cls.get_parser()))
            if args.print_config:
                raise UserError("print_config trains nothing. For the settings, call main or full_config.")
            return cls._train(args)

    @classmethod
    def _train(cls, args: argparse.Namespace) -> Path:
        if missing := [f"--{name}" for name in ("train_data", "valid_data", "output_dir") if not getattr(args, name)]:
            raise UserError(f"training needs {', '.join(missing)}")
        from framework.tasks.training import train

        return train(cls, args)

    @classmethod
    def full_config(cls, args: argparse.Namespace) -> dict[str, Any]:
        """Every setting, with each conf checked and completed, so that later changes of a default cannot alter it."""
        return {
            flag.dest: flag.registry.complete_conf(args) if isinstance(flag, ConfAction) else getattr(args, flag.dest)
            for flag in cls.get_parser().flags()
            if flag.dest not in CALL_FLAGS
        }

    @classmethod
    def stored_name(cls) -> str:
        return vars(cls).get("name") or cls.__name__

    @classmethod
    def model_config(cls, args: argparse.Namespace) -> dict[str, Any]:
        """The part of the config that rebuilds the model."""
        config = cls.own_config(cls.full_config(args))
        if base := next((task for task in cls.__mro__[1:] if vars(task).get("name")), None):
            added_methods = {name for task in cls.__mro__[: cls.__mro__.index(base)] for name in vars(task)}
            config |= {"base_task": vars(base)["name"], "built_by_base_task": added_methods.isdisjoint(_LOADING)}
        return config

    @classmethod
    def own_config(cls, config: dict[str, Any]) -> dict[str, Any]:
        """What this task stores with a model, out of a whole run's config or a subclass's model's."""
        from framework.models.storage import StoredModel

        names = {flag.dest for flag in cls._task_flags() if not isinstance(flag, PretrainedFlag)}
        names |= {"sample_rate", *StoredModel.NOTES}
        names -= {"task", *cls.training_only_flags}
        return {"task": cls.stored_name()} | {key: value for key, value in config.items() if key in names}

    @classmethod
    def stored_args(cls, stored: "StoredModel", source: object) -> argparse.Namespace:
        flags = {key: value for key, value in stored.config.items() if key not in stored.NOTES}
        return cls.get_parser().from_stored(flags, source)

    @classmethod
    def restore_model(cls, stored: "StoredModel", source: object, graph: Any = None) -> Any:
        """Build a stored model, in evaluation mode. ``graph`` is an export's, and takes the place of some parts."""
        from framework.tasks.restoring import restore

        return restore(cls.build_model, cls.stored_args(stored, source), stored.weights, source, graph)

    @classmethod
    def restore_for_inference(cls, stored: "StoredModel", source: object, graph: Any = None) -> Any:
        """Optional: a smaller model than the one that was trained, if using it needs no more."""
        return cls.restore_model(stored, source, graph)

    @classmethod
    def load_predictor(cls, stored: "StoredModel", source: object, options: InferenceOptions, graph: Any = None) -> Any:
        """What ``framework.load`` returns."""
        from framework.inference.batching import Batcher

        args = cls.stored_args(stored, source)
        options = options.for_training_clips(stored.config.get("longest_training_clip"))
        if options.vad is None:
            options = replace(options, vad=stored.config.get("trained_on_speech") is True)
        batcher = Batcher(args.sample_rate, options, mono=graph is not None or not cls.keeps_channels(args))
        model: Any = cls.restore_for_inference(stored, source, graph)
        if graph is None:
            from framework.layers.recurrent import exempt_recurrent_layers

            exempt_recurrent_layers(model.to(batcher.device), batcher.dtype, batcher.device)
        if options.latency is not None:
            if reason := model.acoustic.why_not_streamable() if hasattr(model, "acoustic") else "it has no encoder":
                raise UserError(f"a latency is for models that stream, and {source} cannot: {reason}")
            model.acoustic.limit_latency(options.latency)
        return cls.build_predictor(model, batcher)

    @classmethod
    def non_graph_state(cls, stored: "StoredModel", model: "AbsModel") -> "StoredModel":
        """What an export keeps beside its graph. It names no encoder, so it runs without a plug-in encoder's code."""
        parts = model.graph_parts
        in_graph = {*ACOUSTIC_KEYS, *(part + suffix for part in parts for suffix in ("", "_conf"))}
        config = {key: value for key, value in stored.config.items() if key not in in_graph}
        weights = {name: tensor for name, tensor in model.state_dict().items() if name.split(".")[0] not in parts}
        return replace(stored, config=config, weights=weights)

    @classmethod
    def load_model(cls, folder: str | os.PathLike[str]) -> Any:
        """The model of an experiment or model folder that this task trained."""
        from framework.models.storage import read_model_folder

        return cls.restore_model(read_model_folder(Path(folder)), folder)


def _log_level() -> int:
    """Under torchrun, only rank 0 tells of progress."""
    return logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR
