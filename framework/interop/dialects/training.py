"""The keys about optimisation and data that both toolkits have."""

from pathlib import Path
from typing import Any

from framework.interop.dialects.section import Flags, Section

_ADAM = {"lr": 1e-3, "betas": [0.9, 0.999], "eps": 1e-8}
_OPTIMIZERS: dict[str, Flags] = {
    "adam": _ADAM | {"weight_decay": 0.0},
    "adamw": _ADAM | {"weight_decay": 0.01},
    "adadelta": {"lr": 1.0, "rho": 0.9, "eps": 1e-6, "weight_decay": 0.0},
    "sgd": {"lr": 0.1, "momentum": 0.0, "weight_decay": 0.0},
}
_STATISTICS = {"cer_ctc": "cer", "wer_ctc": "wer", "cer_transducer": "cer", "wer_transducer": "wer", "loss": "loss"}
_DECODER_STATISTICS = {"acc": "acc", "loss_att": "loss_att", "loss_ctc": "loss_ctc"}


def translate_optimizer(config: Section, default_optimizer: str, default_scheduler: str | None) -> Flags:
    name = config.choose("optim", default_optimizer, list(_OPTIMIZERS))
    conf = config.section("optim_conf")
    conf.require(amsgrad=False, nesterov=False, dampening=0)
    settings = conf.take_all(**_OPTIMIZERS[name])
    if settings["weight_decay"]:
        conf.note("weight_decay", "biases and norms do not decay")
    ours = {"optim": name, "optim_conf": settings}

    scheduler = config.choose("scheduler", default_scheduler, ("warmuplr", "noamlr", None))
    if scheduler is None:
        config.ignore("there is no scheduler", "scheduler_conf")
        return ours | {"scheduler": None}
    conf = config.section("scheduler_conf")
    steps = conf.take("warmup_steps", 25000)
    if scheduler == "noamlr":
        settings["lr"] /= max(conf.take("model_size", 320) * steps, 1) ** 0.5
        config.note("scheduler", f"noamlr is warmuplr with the peak lr {settings['lr']:.4g}")
    return ours | {"scheduler": "warmuplr", "scheduler_conf": {"warmup_steps": steps}}


def translate_criterion(conf: Section, has_decoder: bool) -> Flags:
    """The first criterion that we can rank by. Their recipes decode with the models of best accuracy."""
    fallback = "acc:max" if has_decoder else None
    known = _STATISTICS | (_DECODER_STATISTICS if has_decoder else {"loss_ctc": "loss"})
    given = conf.take("best_model_criterion", [], list[list[str]])
    if any(len(criterion) != 3 for criterion in given):
        conf.refuse(f"best_model_criterion: {given}", "Each needs a phase, a statistic and min or max.")
    usable = [f"{known[name]}:{direction}" for phase, name, direction in given if phase == "valid" and name in known]
    chosen = usable[0] if usable else fallback
    if len(given) > 1 or given and not usable:
        conf.note("best_model_criterion", f"models are ranked only by the validation's {chosen or 'error rate'}")
    conf.ignore("no scheduler follows the validation", "val_scheduler_criterion")
    return {"best_model_criterion": chosen}


def translate_loop(conf: Section, max_epoch: int, grad_clip: float) -> Flags:
    conf.require(grad_clip_type=2.0, grad_noise=False, num_iters_per_epoch=None)
    conf.ignore("a run in --output_dir is always resumed", resume=True)
    ours = conf.take_all(max_epoch=max_epoch, accum_grad=1, grad_clip=grad_clip)
    if interval := conf.take("log_interval", None):
        ours["log_interval"] = interval
    if (patience := conf.take("patience", None, int | None)) is not None:
        ours["patience"] = patience + 1  # they stop when it is exceeded
        conf.note("patience", "it follows best_model_criterion, not early_stopping_criterion")
    conf.ignore("patience follows best_model_criterion", "early_stopping_criterion")
    counts = listed(conf.take("keep_nbest_models", 10, int | list[int]))
    if len(counts) > 1:
        conf.note("keep_nbest_models", f"only the average of {max(counts)} is made")
    return ours | {"keep_nbest_models": max(counts, default=10)}


def translate_data(config: Section) -> Flags:
    ours = {}
    for split in ("train", "valid"):
        key = f"{split}_data_path_and_name_and_type"
        given = listed(config.take(key, [], str | list[str | list[str]]))
        if not (entries := [entry.rsplit(",", 2) if isinstance(entry, str) else entry for entry in given]):
            continue
        folder = Path(next(iter(entries[0]), "")).parent
        expected = [(folder / "text", "text", "text"), (folder / "wav.scp", "speech", "sound")]
        if sorted((Path(path), *rest) for path, *rest in filter(None, entries)) != expected:
            config.refuse(
                f"{key}: {' '.join(','.join(entry) for entry in entries)}",
                "It must name audio and text in one folder: DIR/wav.scp,speech,sound and DIR/text,text,text.",
            )
        ours[f"{split}_data"] = [str(folder)]
    return ours


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
