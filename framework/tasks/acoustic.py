"""The flags and the wiring of the acoustic model, for every task that has one."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from framework.config.argument_types import positive_float, probability
from framework.config.options import option
from framework.encoders import WAVEFORM_NORM, encoder_choices
from framework.frontends import frontend_choices
from framework.layers import normalize_choices, postencoder_choices, preencoder_choices, specaug_choices

if TYPE_CHECKING:
    from framework.models.acoustic import AcousticModel

ACOUSTIC_CHOICES = (
    frontend_choices,
    normalize_choices,
    specaug_choices,
    preencoder_choices,
    encoder_choices,
    postencoder_choices,
)


@dataclass(frozen=True)
class AugmentOptions:
    speed_perturb: Sequence[float] = option(
        (), positive_float, "speeds to draw from, such as 0.9 1.0 1.1", nargs="*", metavar="FACTOR"
    )
    gain_db_range: Sequence[float] = option((0.0, 0.0), float, "changes of volume to draw from", nargs=2, metavar="DB")
    rir_scp: str | None = option(None, str, "room impulse responses: a folder or an .scp list", metavar="PATH")
    rir_apply_prob: float = option(0.5, probability, "share of clips that get reverberation", metavar="P")
    noise_scp: str | None = option(None, str, "noises: a folder or an .scp list", metavar="PATH")
    noise_apply_prob: float = option(0.5, probability, "share of clips that get noise", metavar="P")
    noise_db_range: Sequence[float] = option((5.0, 20.0), float, "signal-to-noise ratios", nargs=2, metavar="DB")

    @property
    def never_repeats(self) -> bool:
        """True if a clip has endless forms, and not only a few speeds."""
        return bool(any(self.gain_db_range) or self.noise_scp or self.rir_scp)


def waveform_defaults(args: argparse.Namespace) -> dict[str, Any]:
    """What an encoder that reads the waveform needs before it."""
    if args.encoder != "wav2vec2":
        return {}
    defaults = {"frontend": None, "normalize": "utterance_mvn", "normalize_conf": WAVEFORM_NORM}
    return defaults | ({"specaug": None} if "specaug" in args else {})


def add_acoustic_arguments(parser: argparse._ActionsContainer, without: Sequence[str] = ()) -> None:
    for choices in ACOUSTIC_CHOICES:
        if choices.name not in without:
            choices.add_arguments(parser)


def build_acoustic_model(args: argparse.Namespace) -> "AcousticModel":
    from framework.models.acoustic import AcousticModel

    frontend = frontend_choices.build(args, sample_rate=args.sample_rate)
    size = 1 if frontend is None else frontend.output_size()
    parts = {}
    for choices in (choices for choices in ACOUSTIC_CHOICES[1:] if choices.name in args):
        parts[choices.name] = part = choices.build(args, input_size=size)
        size = size if part is None else part.output_size()
    return AcousticModel(sample_rate=args.sample_rate, frontend=frontend, **parts)
