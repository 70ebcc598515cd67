"""Defaults that depend on what is trained. docs/training.md describes them."""

import argparse
from typing import Any

from framework.encoders import encoder_choices
from framework.tasks.acoustic import waveform_defaults
from framework.tasks.pretrained import pretrained_defaults

# A user's own encoder, which is registered later, need not be written for half precision.
_BUILT_IN_ENCODERS = frozenset(encoder_choices.classes)


def acoustic_defaults(args: argparse.Namespace, task: str | None) -> dict[str, Any]:
    """For a task with an acoustic model, which starts from nothing or from ``--pretrained``."""
    if args.pretrained or getattr(args, "config_dialect", None):  # another toolkit's config trains as it says
        return waveform_defaults(args) | pretrained_defaults(args, task)
    defaults = waveform_defaults(args)
    if args.encoder == "sanm_chunk_opt":  # a stream's level is not known until it ends
        defaults |= {"frontend": "log_mel", "frontend_conf": {"dynamic_range": None}}
    if task == "ssl":
        return defaults | {"optim": "adamw", "optim_conf": {"lr": 5e-4}}

    defaults |= {"regularization_warmup": 1000}
    if args.optim == "muon":
        defaults |= {"scheduler": "linear", "scheduler_conf": {"max_warmup_steps": 100}}
    if args.encoder in _BUILT_IN_ENCODERS:
        defaults["precision"] = "fastest"
    if _reads_spectra(args) and args.normalize is not None:  # the gain is in standard deviations
        defaults |= {"specaug": "specaug", "specaug_conf": {"band_gain": 0.3}}
    if _reads_spectra(args) and not _depends_on_volume(args):  # then speech can be told by its loudness
        defaults |= {"normalize": "global_mvn", "normalize_conf": {"adaptation_frames": 100}}
    if not getattr(args, "cache_features", False):
        defaults["speed_perturb"] = [0.9, 1.0, 1.1]
        if _depends_on_volume(args):
            defaults["gain_db_range"] = [-30.0, 10.0]
    return defaults | ({"join_seconds": 12.0} if "join_seconds" in args else {})


def _reads_spectra(args: argparse.Namespace) -> bool:
    return args.encoder != "wav2vec2" and args.frontend not in (None, "pretrained")


def _depends_on_volume(args: argparse.Namespace) -> bool:
    if not _reads_spectra(args):
        return False
    if args.frontend != "log_mel":
        return True
    is_absolute = args.encoder == "sanm_chunk_opt" or args.frontend_conf.get("classic", False)
    return not args.frontend_conf.get("dynamic_range", not is_absolute)
