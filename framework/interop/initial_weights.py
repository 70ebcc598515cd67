"""What ``--init_param`` names, under our own names, whoever trained it."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

from framework.interop.espnet import experiment as espnet_experiment
from framework.interop.funasr import folder as funasr
from framework.interop.funasr.weights import import_any_encoder, read_statistics
from framework.interop.renaming import part_of
from framework.models.storage import STORED_FILES, WEIGHTS_FILE, Weights, find_model_folder, read_weights
from framework.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_FOREIGN_LAYER = re.compile(r"(encoder\.)?(encoders0?\.\d+\.(self_)?attn\.|mask_emb$)")


@dataclass
class InitialWeights:
    weights: Weights
    tokens: list[str] | None = None  # what the output rows stand for, where that is known
    left_out: set[str] = field(default_factory=set)  # the file's parts that are not among the weights


def read_initial_weights(path: Path) -> InitialWeights:
    if (file := espnet_experiment.find_weights(path)) is not None:
        stored = espnet_experiment.import_model(file)
        return InitialWeights(stored.weights, stored.config["token_list"])
    if (path / funasr.WEIGHTS_FILE).is_file():
        path /= funasr.WEIGHTS_FILE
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
    encoder = {} if "mask_emb" in theirs else part_of(theirs, "encoder")  # data2vec's has a part of that name itself
    weights = import_any_encoder(encoder or theirs, path)
    if left_out := {name.partition(".")[0] for name in theirs if encoder} - {"encoder"}:
        logger.warning(
            "%s: only the encoder is loaded, and not: %s. --pretrained takes a whole Paraformer or SenseVoice folder.",
            path,
            ", ".join(sorted(left_out)),
        )
    if (statistics := path.with_name(funasr.STATISTICS_FILE)).is_file():
        weights |= read_statistics(statistics)
    return InitialWeights(weights, left_out=left_out)
