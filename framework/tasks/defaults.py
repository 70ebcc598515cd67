"""Defaults of the built-in tasks for a model that starts from nothing. docs/training.md describes them."""

import argparse
from typing import Any

from framework.encoders import encoder_choices
from framework.frontends import frontend_choices


def supervised_defaults(args: argparse.Namespace) -> dict[str, Any]:
    if args.pretrained or getattr(args, "config_dialect", None):  # another toolkit's config trains as it says
        return {}
    frontend = frontend_choices.get_class(args.frontend)
    reads_spectra = frontend is not None and frontend.gives_spectra
    depends_on_volume = reads_spectra and frontend.depends_on_volume(frontend_choices.complete_conf(args))

    defaults: dict[str, Any] = {"regularization_warmup": 1000, "join_seconds": 12.0}
    if args.optim == "muon":
        defaults |= {"scheduler": "linear", "scheduler_conf": {"max_warmup_steps": 100}}
    if encoder_choices.get_class(args.encoder).runs_in_half_precision:
        defaults["precision"] = "fastest"
    if reads_spectra and args.normalize is not None:  # the gain is in standard deviations
        defaults |= {"specaug": "specaug", "specaug_conf": {"band_gain": 0.3}}
    if reads_spectra and not depends_on_volume:  # then speech can be told by its loudness
        defaults |= {"normalize": "global_mvn", "normalize_conf": {"adaptation_frames": 100}}
    if not getattr(args, "cache_features", False):
        defaults["speed_perturb"] = [] if args.speed_perturb_factors else [0.9, 1.0, 1.1]
        if depends_on_volume:
            defaults["gain_db_range"] = [-30.0, 10.0]
    return defaults
