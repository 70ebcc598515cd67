"""Assembling a run from a task's parts."""

import argparse
import copy
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from framework.config.options import read_options
from framework.data.batching import Sampler
from framework.data.corpus import Corpus
from framework.data.indexing import Selection, read_corpus
from framework.data.loader import BatchLoader
from framework.data.overlap import find_shared_clips
from framework.layers.output_cache import caching_outputs
from framework.models.abs_model import AbsModel
from framework.models.lora import merge_adapters
from framework.models.storage import WEIGHTS_FILE, StoredModel, Weights
from framework.tasks.abs_task import AbsTask
from framework.tasks.acoustic import AugmentOptions
from framework.tasks.speech_check import is_speech
from framework.train import optim_choices, scheduler_choices
from framework.train.batch_size import default_batch_seconds, report_idle_ranks
from framework.train.checkpoints import Checkpoints, Progress
from framework.train.data import DataSplit
from framework.train.distributed import World, join_world
from framework.train.engine import Engine, explained_memory_errors, training_settings
from framework.train.experiment import Experiment
from framework.train.health import DroppedClips
from framework.train.options import DataOptions, TrainOptions
from framework.train.parameters import load_initial_weights
from framework.train.run_files import begun_run
from framework.train.trainer import Trainer, total_steps
from framework.utils.errors import UserError, first_few
from framework.utils.lazy import require_extra
from framework.utils.outputs import private_folder
from framework.utils.process import cores_per_rank
from framework.utils.seeding import seed_everything

logger = logging.getLogger(__name__)

_SPLITS = {"train_data": "training", "valid_data": "validation"}
_FEWEST_GPU_WORKERS, _MOST_GPU_WORKERS = 1, 8


def train(task: type[AbsTask], args: argparse.Namespace) -> Path:
    """Run or resume a task's training, and return the model folder."""
    args = copy.copy(args)
    with explained_memory_errors(), open_run(task, args) as trainer:
        trainer.run()
        engine, weights = trainer.engine, trainer.engine.weights()

        def finish() -> None:
            model = engine.model
            if engine.is_sharded:
                model = task.build_model(args).to(engine.world.device)
                model.load_state_dict(merge_adapters(weights))
            task.finish_model(model.eval(), trainer.valid.sample(like=trainer.valid))
            trainer.publish(model.state_dict())
            logger.info("Wrote %s.", trainer.experiment.model_folder)

        engine.world.on_main(finish)
        return trainer.experiment.model_folder


@contextmanager
def open_run(task: type[AbsTask], args: argparse.Namespace) -> Iterator[Trainer]:
    """Claim the experiment folder, and yield a trainer at the run's next step. ``args`` gains what is derived."""
    options, config = read_options(TrainOptions, args), task.full_config(args)
    for extra in ("tensorboard", "wandb"):
        if getattr(options, f"use_{extra}"):
            require_extra(extra)
    checkpoints = Checkpoints
    if options.parallel == "fsdp":
        from framework.train.sharded_checkpoints import ShardedCheckpoints as checkpoints
    experiment = Experiment(Path(args.output_dir), checkpoints)

    with join_world(options.device) as world, training_settings(world.device), ExitStack() as held:

        def lock_and_look() -> bool:
            held.enter_context(experiment.lock())
            return not experiment.checkpoints.existing()

        is_new = world.on_main(lock_and_look)
        corpora = _open_experiment(task, args, config, experiment, world, is_new)
        vars(args).update(world.on_main(lambda: task.prepare(args, corpora["train_data"], experiment.cache_folder)))
        extended = world.on_main(lambda: task.extend_corpus(args, corpora["train_data"], experiment.cache_folder))
        train_split = _split(task, args, "train_data", extended, experiment, world)
        valid_split = _split(task, args, "valid_data", corpora["valid_data"], experiment, world)

        def starting_model() -> AbsModel:
            model = _build_model(task, args, world.device)
            task.initialize_model(args, model)
            for spec in options.init_param:
                load_initial_weights(model, spec, getattr(args, "token_list", None))
            with torch.no_grad():
                model.eval().initialize(train_split.sample(like=valid_split))
            return model

        # Only the pretrained model can tell which layers have adapters.
        has_adapters = task.pretrained_flags(args).get("lora_rank")
        model = starting_model() if is_new or has_adapters else _build_model(task, args, world.device)
        train_split.loader.joiner = joiner = task.build_joiner(args, model)
        engine = Engine(
            model, lambda params: optim_choices.build(args, params=params), options, world, valid_split.one_clip()
        )
        progress = Progress()
        if not is_new:
            published = experiment.model_folder / WEIGHTS_FILE
            progress = experiment.checkpoints.restore(engine, published, lambda: starting_model().state_dict())
            logger.info("Resuming after step %d.", progress.step)
        experiment.checkpoints.frozen.watch(engine, progress.step)

        if not read_options(AugmentOptions, args).never_repeats and extended == corpora["train_data"]:
            held.enter_context(caching_outputs(model, private_folder(experiment.cache_folder, "outputs"), world.size))

        steps = total_steps(options, train_split)
        schedule = scheduler_choices.build(args, total_steps=steps) or (lambda step: 1.0)
        if getattr(schedule, "warmup_steps", 0) > steps:
            logger.warning("the warm-up is longer than the run's %d steps; see --scheduler_conf warmup_steps", steps)
        model_config = task.model_config(args)
        longest = max(corpora["train_data"].longest, joiner.max_seconds if joiner else 0)
        model_config["longest_training_clip"] = round(longest, 2)
        if model.decoding:
            model_config["trained_on_speech"] = world.on_main(lambda: is_speech(corpora["train_data"]))

        def publish(weights: Weights) -> None:
            experiment.publish_model(StoredModel(model_config, model.stored_weights(merge_adapters(weights))))

        if progress.step < steps:
            logger.info(
                "Training %.2fM of %.2fM parameters for %d steps on %d x %s in %s.",
                sum(parameter.numel() for parameter in engine.parameters) / 1e6,
                sum(parameter.numel() for parameter in model.parameters()) / 1e6,
                steps,
                world.size,
                world.device.type,
                str(engine.dtype).removeprefix("torch."),
            )
        else:
            logger.info(
                "This run has had all its steps. To train further, raise --max_epoch or --max_steps. "
                "To start anew, choose another --output_dir."
            )
        report_idle_ranks(train_split.plan, world.size, is_new)
        yield Trainer(engine, schedule, train_split, valid_split, experiment, config, publish, progress)


def _open_experiment(
    task: type[AbsTask],
    args: argparse.Namespace,
    config: dict[str, Any],
    experiment: Experiment,
    world: World,
    is_new: bool,
) -> dict[str, Corpus]:
    """Check the folder, index the data, and record the run. ``args`` and ``config`` gain the default batch."""
    has_default_batch = args.batch_size is None and args.batch_seconds is None and args.batch_type is None
    if has_default_batch and not is_new:  # also where a config spells out `batch_seconds: null`
        settings = world.on_main(lambda: begun_run(experiment.folder))
        args.batch_seconds = config["batch_seconds"] = settings.get("batch_seconds")

    def read_corpora() -> dict[str, Corpus]:
        experiment.check_config(config)
        experiment.reserve_files()
        corpora = {flag: _read_corpus(task, args, flag, experiment) for flag in _SPLITS}
        if is_new and not args.allow_valid_in_train:  # a resumed run has the data that it began with
            _refuse_shared_clips(corpora["train_data"], corpora["valid_data"])
        return corpora

    corpora = world.on_main(read_corpora)
    if has_default_batch and is_new:
        args.batch_seconds = config["batch_seconds"] = default_batch_seconds(corpora["train_data"], world)
        logger.info("A batch holds up to %g s of audio; --batch_seconds sets that.", args.batch_seconds)
    world.on_main(lambda: experiment.claim(config, {flag: corpus.fingerprint for flag, corpus in corpora.items()}))
    return corpora


def _build_model(task: type[AbsTask], args: argparse.Namespace, device: torch.device) -> AbsModel:
    seed_everything(args.seed, device=device)
    model = task.build_model(args)
    if not isinstance(model, AbsModel):
        raise UserError(f"{task.__name__}.build_model must return an AbsModel, not {type(model).__name__}")
    return model.to(device)


def _default_workers(device: torch.device) -> int:
    """A CPU's cores are busy training. Beside a GPU, all but the rank's own one can load audio."""
    if device.type != "cuda":
        return 0
    return min(max(cores_per_rank() - 1, _FEWEST_GPU_WORKERS), _MOST_GPU_WORKERS)


def _read_corpus(task: type[AbsTask], args: argparse.Namespace, flag: str, experiment: Experiment) -> Corpus:
    folders = [Path(folder) for folder in getattr(args, flag)]
    lengths = args.min_duration, args.max_duration, getattr(args, "crop_seconds", None)
    selection = Selection(*lengths, task.required_files(args), task.reads_text, args.allow_pipes)
    corpus = read_corpus(folders, experiment.cache_folder / f"{flag}.clips", selection)
    logger.info("%s data: %d clips, %.1f minutes", _SPLITS[flag].capitalize(), corpus.clips, corpus.seconds / 60)
    return corpus


def _refuse_shared_clips(train: Corpus, valid: Corpus) -> None:
    if shared := find_shared_clips(train, valid):
        names = [valid_id if valid_id == train_id else f"{valid_id} (as {train_id})" for valid_id, train_id in shared]
        raise UserError(
            f"validation clips are also in the training data: {first_few(names)}. "
            "`speechtask prepare --valid_share 0.1` makes separate sets. If this is meant, pass --allow_valid_in_train."
        )


def _split(
    task: type[AbsTask], args: argparse.Namespace, flag: str, corpus: Corpus, experiment: Experiment, world: World
) -> DataSplit:
    options, is_training, on_gpu = read_options(DataOptions, args), flag == "train_data", world.device.type == "cuda"
    path = experiment.folder / f"dropped_{flag.removesuffix('_data')}.txt"
    dropped = DroppedClips(_SPLITS[flag], corpus.clips + len(corpus.dropped), corpus.dropped, path, world)
    loader = BatchLoader(
        corpus,
        options.sample_rate,
        task.build_preprocess_fn(args, is_training) if options.use_preprocessor else None,
        task.build_collate_fn(args, is_training),
        seed=args.seed,
        num_workers=_default_workers(world.device) if options.num_workers is None else options.num_workers,
        pin_memory=on_gpu,
        mono=not task.keeps_channels(args),
        speeds=options.speed_perturb_factors if is_training else (),
    )
    return DataSplit(loader, dropped, options, world, _sampler(task, args, options))


def _sampler(task: type[AbsTask], args: argparse.Namespace, options: DataOptions) -> Sampler | None:
    if options.batch_type is None or options.batch_seconds is not None:
        return None
    if options.batch_size is None and options.batch_type in ("folded", "sorted"):
        raise UserError(f"--batch_type {options.batch_type} needs --batch_size")
    codec = task.build_codec(args) if hasattr(task, "build_codec") else None
    return Sampler(
        options.batch_type, options.batch_size, options.batch_bins, options.fold_length, options.sample_rate, codec
    )
