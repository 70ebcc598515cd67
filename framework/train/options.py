"""The flags that every task shares."""

from collections.abc import Sequence
from dataclasses import dataclass

from framework.config.argument_types import (
    boolean,
    non_negative_float,
    non_negative_int,
    output_folder,
    positive_float,
    positive_int,
    sample_rate,
)
from framework.config.options import option

DEFAULT_BATCH_SECONDS = 60.0
DEFAULT_EPOCHS = 30


@dataclass(frozen=True)
class DataOptions:
    train_data: Sequence[str] = option((), str, "data directories to train on", nargs="+", metavar="DIR")
    valid_data: Sequence[str] = option((), str, "data directories to validate on", nargs="+", metavar="DIR")
    allow_valid_in_train: bool = option(False, boolean, "go on although validation clips are in the training data")
    sample_rate: int = option(16000, sample_rate, "audio is resampled to this rate", metavar="HZ")
    use_preprocessor: bool = option(True, boolean, "apply the task's preprocess function")
    min_duration: float = option(0.05, positive_float, "shorter clips are dropped", metavar="SECONDS")
    max_duration: float = option(60.0, positive_float, "longer clips are dropped", metavar="SECONDS")
    batch_size: int | None = option(None, positive_int, "most clips in a batch, over all ranks")
    batch_seconds: float | None = option(
        None,
        positive_float,
        "most padded audio in a batch, over all ranks. If --batch_size is not given either, it is chosen for the "
        f"devices and the corpus: {DEFAULT_BATCH_SECONDS:g} for one process on a CPU",
        metavar="SECONDS",
    )
    batch_type: str | None = option(
        None,
        str,
        "size the batches as this sampler of ESPnet does, unless --batch_seconds is given",
        choices=("numel", "length", "folded", "sorted"),
    )
    batch_bins: int = option(
        1_000_000, positive_int, "a length batch's samples and tokens; numel counts a token as the vocabulary's size"
    )
    fold_length: Sequence[int] = option(
        (80000, 150), positive_int, "the samples and the tokens at which a folded batch has fewer clips", nargs=2
    )
    speed_perturb_factors: Sequence[float] = option(
        (), positive_float, "an epoch has every clip at each of these speeds", nargs="*", metavar="FACTOR"
    )
    num_workers: int | None = option(
        None, non_negative_int, "loader processes; by default 0 for a CPU, and up to 8 for a GPU, as the cores allow"
    )


@dataclass(frozen=True)
class TrainOptions:
    output_dir: str | None = option(
        None,
        lambda text: str(output_folder(text)),
        "the experiment folder; a run found there is resumed",
        metavar="DIR",
    )
    seed: int = option(0, non_negative_int, "seed of the weights, the data order and the augmentation")
    device: str = option("auto", str, "auto takes a GPU if there is one", choices=("auto", "cpu", "cuda"))
    precision: str = option(
        "auto",
        str,
        "auto is bf16 on a GPU that has it, fp16 on another, and fp32 on a CPU; fastest, the default for a new model, "
        "also takes bf16 on a CPU that has it",
        choices=("auto", "fastest", "fp32", "bf16", "fp16"),
    )
    parallel: str = option(
        "ddp", str, "under torchrun, each rank holds the whole model, or with fsdp a share", choices=("ddp", "fsdp")
    )
    compile: bool = option(False, boolean, "compile the layers with torch.compile, once for all lengths")
    max_epoch: int | None = option(None, positive_int, f"epochs; {DEFAULT_EPOCHS} if --max_steps is not given either")
    max_steps: int | None = option(None, positive_int, "optimiser steps")
    accum_grad: int = option(1, positive_int, "batches in one optimiser step")
    grad_clip: float = option(5.0, non_negative_float, "largest gradient norm; 0 for no clipping")
    regularization_warmup: int = option(
        0,
        non_negative_int,
        "steps over which SpecAugment grows to its full strength, and in whose first 30%% CTC's label priors fade "
        "out; 1000 for a new model",
    )
    gradient_checkpointing: bool = option(False, boolean, "recompute activations to save memory")
    max_bad_steps: int = option(25, positive_int, "stop after this many non-finite gradients in a row")
    init_param: Sequence[str] = option(
        (), str, "weights to start from", nargs="*", metavar="PATH[:FROM[:TO[:EXCLUDE,...]]]"
    )
    freeze_param: Sequence[str] = option(
        (), str, "parts to leave untrained, such as encoder", nargs="*", metavar="NAME"
    )
    unfreeze_step: int | None = option(None, non_negative_int, "train the frozen parts too after this many steps")
    lr_scale: Sequence[str] = option(
        (), str, "multiply a part's learning rate, such as ctc=20", nargs="*", metavar="NAME=FACTOR"
    )
    valid_interval: int | None = option(None, positive_int, "steps between validations; by default an epoch")
    save_interval: int | None = option(None, positive_int, "steps between checkpoints, besides each validation's")
    log_interval: int = option(50, positive_int, "steps between lines of the log")
    best_model_criterion: str | None = option(
        None, str, "a validation statistic to minimise, STAT:max or latest; by default the model's own", metavar="STAT"
    )
    keep_nbest_models: int = option(5, positive_int, "how many of the best weights to keep and average")
    patience: int | None = option(None, positive_int, "stop after this many validations without improvement")
    use_tensorboard: bool | None = option(None, boolean, "by default, if tensorboard is installed")
    use_wandb: bool = option(False, boolean, "also log to Weights & Biases")
    wandb_project: str = option("speechtask", str, "the W&B project", metavar="NAME")


# A run may be resumed with other values of these. The data is compared by content, not by its path.
FREE_ON_RESUME = (
    *("output_dir", "train_data", "valid_data", "num_workers", "device", "precision", "gradient_checkpointing"),
    *("max_epoch", "max_steps", "max_bad_steps", "patience", "valid_interval", "save_interval", "log_interval"),
    *("use_tensorboard", "use_wandb", "wandb_project", "compile", "allow_valid_in_train"),
)
