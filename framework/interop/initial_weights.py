"""What ``--init_param`` names, under our own names, whoever trained it."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

import torch

from framework.interop.espnet import experiment as espnet_experiment
from framework.interop.espnet.weights import global_statistics, import_encoder, part_of
from framework.models.storage import STORED_FILES, WEIGHTS_FILE, Weights, find_model_folder, read_weights
from framework.text.vocabulary import Vocabulary
from framework.utils.errors import UserError
from framework.utils.files import read_text

logger = logging.getLogger(__name__)

_FUNASR_WEIGHTS, _FUNASR_STATISTICS = "model.pt", "am.mvn"
_FOREIGN_LAYER = re.compile(r"(encoder\.)?encoders0?\.\d+\.self_attn\.")


@dataclass
class InitialWeights:
    weights: Weights
    tokens: list[str] | None = None  # what the output rows stand for, where that is known
    left_out: set[str] = field(default_factory=set)  # the file's parts that are not among the weights


def read_initial_weights(path: Path) -> InitialWeights:
    if (file := espnet_experiment.find_weights(path)) is not None:
        stored = espnet_experiment.import_model(file)
        return InitialWeights(stored.weights, stored.config["token_list"])
    if (path / _FUNASR_WEIGHTS).is_file():
        path /= _FUNASR_WEIGHTS
    elif path.is_dir():
        path = (find_model_folder(path) or path) / WEIGHTS_FILE
    weights = read_weights(path)
    unwrapped = {name.removeprefix("module."): tensor for name, tensor in weights.items()}
    if any(map(_FOREIGN_LAYER.match, unwrapped)):
        return _foreign_encoder(unwrapped, path)
    token_list = path.with_name(STORED_FILES["token_list"])
    return InitialWeights(weights, Vocabulary.read(token_list).tokens if token_list.exists() else None)


def _foreign_encoder(theirs: Weights, path: Path) -> InitialWeights:
    """From a whole model's weights, or from an encoder's alone."""
    encoder = part_of(theirs, "encoder")
    weights = import_encoder(encoder or theirs, path)
    if left_out := {name.partition(".")[0] for name in theirs if encoder} - {"encoder"}:
        logger.warning("%s: only the encoder is loaded, and not: %s", path, ", ".join(sorted(left_out)))
    if (statistics := path.with_name(_FUNASR_STATISTICS)).is_file():
        weights |= _read_statistics(statistics)
    return InitialWeights(weights, left_out=left_out)


def _read_statistics(path: Path) -> Weights:
    """A Kaldi network that shifts and then scales the features."""
    text = read_text(path)
    found = [re.search(rf"<{step}>[^\[]*\[([^\]]*)\]", text) for step in ("AddShift", "Rescale")]
    try:
        shift, scale = torch.tensor([[float(word) for word in match[1].split()] for match in found if match])
    except ValueError:
        raise UserError(f"{path}: expected <AddShift> and <Rescale>, each with a list of numbers as long") from None
    return global_statistics(-shift, 1 / scale)
