"""The base class of every task."""

import argparse
import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from framework.config.options import add_options
from framework.config.parser import CALL_FLAGS, ArgumentParser, ConfAction
from framework.config.stored import begun_run
from framework.config.yaml_io import dump_yaml
from framework.train import optim_choices, scheduler_choices
from framework.train.options import DataOptions, TrainOptions
from framework.utils.console import show_logs
from framework.utils.errors import UserError, exit_on_error
from framework.utils.process import limit_thread_spinning

if TYPE_CHECKING:
    from framework.data.corpus import Corpus
    from framework.data.joining import ClipJoiner
    from framework.data.loader import CollateFn, PreprocessFn
    from framework.models.abs_model import AbsModel
    from framework.models.storage import StoredModel


class AbsTask(ABC):
    """A task defines the four abstract class methods, and starts with ``MyTask.main()``."""

    # The name under which a model folder records its task; by default the class's own.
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
    def initialize_model(cls, args: argparse.Namespace, model: "AbsModel") -> None:
        """Optional: give a new run's model its starting weights."""
        return

    @classmethod
    def build_joiner(cls, args: argparse.Namespace, model: "AbsModel") -> "ClipJoiner | None":
        """Optional: what joins short training clips into longer examples."""
        return None

    @classmethod
    def finish_model(cls, model: "AbsModel", valid_batches: Iterable[dict[str, Any]]) -> None:
        """Optional: adjust the final model on a sample of the validation data, just before it is written."""
        return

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

        def parse(defaults: dict[str, Any]) -> argparse.Namespace:
            parser = cls.get_parser(prog)
            parser.set_defaults(**defaults | translated)
            return parser.parse(words)

        args = parse({})
        if not (defaults := cls._defaults_of_run(args) or cls.adjust_defaults(args)):
            return args
        args = parse(defaults)
        # A default conf suits only the class that it came with, but a learning rate any optimiser.
        unsuited = defaults.keys() & {f"{name}_conf" for name in defaults if vars(args).get(name) != defaults[name]}
        unsuited = {name for name in unsuited if defaults[name].keys() != {"lr"}}
        return parse({name: defaults[name] for name in defaults.keys() - unsuited}) if unsuited else args

    @classmethod
    def _defaults_of_run(cls, args: argparse.Namespace) -> dict[str, Any]:
        """What the user does not give comes from the run to resume, which may have begun under other defaults."""
        settings = begun_run(Path(args.output_dir)) if args.output_dir else {}
        # Another task's run has other keys, and is refused later.
        settings = {key: value for key, value in settings.items() if key in args}
        if args.max_epoch or args.max_steps:  # a new length replaces the old, in either unit
            settings = {key: value for key, value in settings.items() if key not in ("max_epoch", "max_steps")}
        stored = cls.get_parser().from_stored(settings, args.output_dir)
        return {key: getattr(stored, key) for key in settings}

    @classmethod
    def main(cls, args: argparse.Namespace | None = None, cmd: Sequence[str] | None = None) -> None:
        """Train. A user's mistake ends in one message and ``SystemExit``."""
        show_logs(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
        limit_thread_spinning()
        with exit_on_error():
            args = cls.parse_args(cmd) if args is None else args
            if args.print_config:
                print(dump_yaml(cls.full_config(args)), end="")
                return
            if missing := [
                f"--{name}" for name in ("train_data", "valid_data", "output_dir") if not getattr(args, name)
            ]:
                raise UserError(f"training needs {', '.join(missing)}")
            from framework.tasks.training import train

            train(cls, args)

    @classmethod
    def full_config(cls, args: argparse.Namespace) -> dict[str, Any]:
        """Every setting, with each conf checked and completed, so that later changes of a default cannot alter it."""
        return {
            flag.dest: flag.registry.complete_conf(args) if isinstance(flag, ConfAction) else getattr(args, flag.dest)
            for flag in cls.get_parser().flags()
            if flag.dest not in CALL_FLAGS
        }

    @classmethod
    def model_config(cls, args: argparse.Namespace) -> dict[str, Any]:
        """The part of the config that rebuilds the model."""
        parser = ArgumentParser()
        cls.add_task_arguments(parser)
        names = {"sample_rate", *(flag.dest for flag in parser.flags())} - set(cls.training_only_flags)
        settings = {key: value for key, value in cls.full_config(args).items() if key in names}
        return {"task": cls.name or cls.__name__, **settings}

    @classmethod
    def stored_args(cls, stored: "StoredModel", source: object) -> argparse.Namespace:
        flags = {key: value for key, value in stored.config.items() if key not in stored.NOTES}
        return cls.get_parser().from_stored(flags, source)

    @classmethod
    def restore_model(cls, stored: "StoredModel", source: object) -> Any:
        """Build a stored model, in evaluation mode."""
        from framework.models.budget import building_for
        from framework.models.storage import load_weights

        with building_for(stored.weights, source):
            model = cls.build_model(cls.stored_args(stored, source))
        load_weights(model, stored.weights, source)
        return model.eval()

    @classmethod
    def load_model(cls, folder: str | os.PathLike[str]) -> Any:
        """The model of an experiment or model folder that this task trained."""
        from framework.models.storage import read_model_folder

        return cls.restore_model(read_model_folder(Path(folder)), folder)
