"""An ESPnet2 experiment: config.yaml and .pth files."""

import logging
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from framework.config.yaml_io import read_yaml_mapping
from framework.interop.dialects.outputs import has_known_decoder
from framework.interop.dialects.section import Section
from framework.interop.espnet.config import TOKEN_TYPES, translate_model
from framework.interop.espnet.weights import global_statistics, import_decoder, import_encoder, import_transducer
from framework.interop.renaming import part_of, rename
from framework.models.storage import CONFIG_FILE, WEIGHTS_FILE, StoredModel, Weights, read_weights
from framework.text.vocabulary import SENTENCE_EDGE
from framework.utils.errors import UserError, first_few
from framework.utils.files import read_text

logger = logging.getLogger(__name__)

# In order of preference. The first is what their recipes decode with.
_WEIGHT_FILES = ("valid.acc.ave.pth", "valid.acc.ave*.pth", "valid.*.ave*.pth", "valid.acc.best.pth", "valid.*.pth")
_ENCODERS = ("conformer", "multiconv_conformer", "e_branchformer", "branchformer", "transformer")
_RECIPE_DEPTH = 2  # an experiment is RECIPE/exp/NAME, and its config's paths start at RECIPE


def find_weights(path: Path) -> Path | None:
    """The .pth file that a path names or holds, or None if it is not an ESPnet experiment."""
    if path.suffix == ".pth" and path.is_file():
        return path if path.with_name(CONFIG_FILE).is_file() else None
    if (path / "meta.yaml").is_file() and not (path / CONFIG_FILE).exists():  # packed for their model zoo
        packed = sorted(path.glob("exp*/asr_*/*.pth"))
        return find_weights(packed[0].parent) if packed else None
    if not (path / CONFIG_FILE).is_file() or (path / WEIGHTS_FILE).exists() or (path / "model").is_dir():
        return None
    for pattern in (*_WEIGHT_FILES, "latest.pth"):
        if files := sorted(file for file in path.glob(pattern) if file.is_file()):
            return files[0]
    files = sorted(file for file in path.glob("*.pth") if file.is_file())
    if len(files) > 1:
        raise UserError(f"{path} has several weight files. Name one of them: {first_few([str(f) for f in files])}")
    return files[0] if files else None


def import_config(weights_file: Path) -> dict[str, Any]:
    path = weights_file.with_name(CONFIG_FILE)
    config = Section(read_yaml_mapping(path), path)
    if (encoder := config.unread.get("encoder", "rnn")) not in _ENCODERS:
        config.refuse(f"encoder: {encoder}", f"ESPnet's models open with these: {', '.join(_ENCODERS)}.")
    if config.unread.get("input_size") is not None:
        config.refuse("input_size", "The model was trained on dumped features, which the config does not describe.")
    token_type = config.choose("token_type", "bpe", TOKEN_TYPES)
    ours = {"task": "asr", "token_type": token_type, "token_list": _tokens(config, path), "cleaner": None}
    if not has_known_decoder(config):  # its CTC layer still transcribes
        config.unread["decoder"] = None
    ours |= translate_model(config)
    if ours.get("model") == "transducer":
        ours["model_conf"]["greedy_tokens_per_frame"] = 1  # as their greedy search has it
    config.finish(others_matter=False)  # the other keys are about training
    if ours["decoder"] and SENTENCE_EDGE not in ours["token_list"]:
        config.refuse(f"token_list without {SENTENCE_EDGE}", "The decoder needs it.")
    return ours


def import_model(weights_file: Path) -> StoredModel:
    config, theirs = import_config(weights_file), read_weights(weights_file)
    logger.info("Reading %s", weights_file)
    if config["model_conf"].get("ctc_weight") != 0 and not part_of(theirs, "ctc"):
        raise UserError(f"{weights_file} has no CTC layer, nor a Transformer decoder or a transducer to do without it")
    weights = import_encoder(part_of(theirs, "encoder"), weights_file)
    weights |= rename(part_of(theirs, "ctc"), {"ctc_lo": "ctc.output"}, weights_file)
    if config["decoder"]:
        weights |= import_decoder(part_of(theirs, "decoder"), weights_file)
    elif config.get("model") == "transducer":
        weights |= import_transducer(theirs, weights_file)
    elif part_of(theirs, "decoder"):
        logger.warning("%s: its decoder is not used, only its CTC layer", weights_file)
    weights |= rename(part_of(theirs, "preencoder"), {"linear_out": "acoustic.preencoder.linear"}, weights_file)
    if config["frontend"] == "layer_sum":
        weights["acoustic.frontend.layer_weights"] = _layer_weights(config["frontend_conf"], theirs, weights_file)
    # The weights hold what was read from feats_stats.npz, so that file is not needed.
    if config["normalize"] == "global_mvn" and {"normalize.mean", "normalize.std"} <= theirs.keys():
        weights |= global_statistics(theirs["normalize.mean"], theirs["normalize.std"])
    return StoredModel(config, weights)


def _layer_weights(conf: dict[str, Any], theirs: Weights, weights_file: Path) -> Tensor:
    """Of an S3PRL front end. Its upstream model is the published one, so the copy among the weights is not read."""
    if conf["trainable"]:
        raise UserError(f"{weights_file} has a fine-tuned S3PRL upstream model, and only a frozen one is supported")
    if conf["layers"]:
        return torch.zeros(1)
    if "frontend.featurizer.weights" not in theirs:
        raise UserError(f"{weights_file} lacks weights that the model needs: frontend.featurizer.weights")
    return theirs["frontend.featurizer.weights"]


def find_bpe_model(weights_file: Path) -> str:
    """It is looked for in and around the experiment, wherever the config was written."""
    folder = weights_file.parent.resolve()
    named = str(read_yaml_mapping(folder / CONFIG_FILE).get("bpemodel") or "bpe.model")
    parts = [part for part in Path(named).parts if part not in ("/", "..")]
    for start in range(len(parts)):
        for root in (folder, *folder.parents[:_RECIPE_DEPTH]):
            if (path := root.joinpath(*parts[start:])).is_file():
                return str(path)
    raise UserError(f"{folder} needs its sentencepiece model, {named}. Copy that file into the folder.")


def _tokens(config: Section, path: Path) -> list[str]:
    tokens = config.take("token_list", None)
    if not isinstance(tokens, list) or any(isinstance(token, list | dict) for token in tokens):
        raise UserError(f"{path} has no list of tokens. Use the config.yaml that ESPnet wrote into the experiment.")
    if all(isinstance(token, str) for token in tokens):
        return tokens
    return yaml.load(read_text(path), yaml.BaseLoader)["token_list"]  # a token such as 1e3 is text
