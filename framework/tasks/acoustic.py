"""The flags and the wiring of the acoustic model, for every task that has one."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from framework.config.argument_types import non_negative_float, positive_float, probability
from framework.config.options import option
from framework.frontends import frontend_choices
from framework.models import ACOUSTIC_CHOICES
from framework.tasks.pretrained import add_pretrained_arguments

if TYPE_CHECKING:
    from framework.models.acoustic import AcousticModel

# They open a model by its name, which nothing among the front ends themselves can do.
frontend_choices.add("pretrained", "framework.interop.frozen_frontend:FrozenFrontend")
frontend_choices.add("layer_sum", "framework.interop.layer_sum_frontend:LayerSumFrontend")


@dataclass(frozen=True)
class AugmentOptions:
    speed_perturb: Sequence[float] = option(
        (), positive_float, "speeds to draw from, such as 0.9 1.0 1.1", nargs="*", metavar="FACTOR"
    )
    gain_db_range: Sequence[float] = option((0.0, 0.0), float, "changes of volume to draw from", nargs=2, metavar="DB")
    gain_drift_db: float = option(0.0, non_negative_float, "how far the volume wanders within a clip", metavar="DB")
    rir_scp: str | None = option(None, str, "room impulse responses: a folder or an .scp list", metavar="PATH")
    rir_apply_prob: float = option(0.5, probability, "share of clips that get reverberation", metavar="P")
    synthetic_rir_prob: float = option(0.0, probability, "share of the other clips that get a random room", metavar="P")
    noise_scp: str | None = option(None, str, "noises: a folder or an .scp list", metavar="PATH")
    noise_apply_prob: float = option(0.5, probability, "share of clips that get noise", metavar="P")
    synthetic_noise_prob: float = option(
        0.0, probability, "share of the other clips that get random noise", metavar="P"
    )
    noise_db_range: Sequence[float] = option((5.0, 20.0), float, "signal-to-noise ratios", nargs=2, metavar="DB")
    narrow_band_prob: float = option(0.0, probability, "share of clips that lose their lows and highs", metavar="P")

    @property
    def never_repeats(self) -> bool:
        """True if a clip has endless forms, and not only a few speeds."""
        synthetic = self.gain_drift_db, self.synthetic_rir_prob, self.synthetic_noise_prob, self.narrow_band_prob
        return any((*self.gain_db_range, self.noise_scp, self.rir_scp, *synthetic))


def add_acoustic_arguments(parser: argparse._ActionsContainer, without: Sequence[str] = ()) -> None:
    """``--pretrained``, ``--lora_rank``, and the flags that choose and configure each part."""
    add_pretrained_arguments(parser)
    for choices in ACOUSTIC_CHOICES:
        if choices.name not in without:
            choices.add_arguments(parser)


def build_acoustic_model(args: argparse.Namespace) -> "AcousticModel":
    from framework.models.acoustic import AcousticModel

    # When an export is opened, its graph stands in, and the encoder's own code is not needed.
    return getattr(args, "exported_graph", None) or AcousticModel.from_args(args)
