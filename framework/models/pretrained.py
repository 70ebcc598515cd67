"""Moving a pretrained model's weights into a new model, whose tokens and heads may differ."""

import logging
import re
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from framework.decoders.syllable_ctc import SyllableCTC
from framework.models.acoustic import AcousticModel
from framework.models.asr.ctc_attention import ASRModel
from framework.models.storage import StoredModel, Weights, load_weights
from framework.text.vocabulary import BLANK, SENTENCE_EDGE, SPACE, UNKNOWN, WORD_START, Vocabulary
from framework.utils.errors import UserError, first_few

logger = logging.getLogger(__name__)

_LAYER = re.compile(r"acoustic\.encoder\.layers\.\d+\.")
_OTHER_SPELLING = {SPACE: WORD_START, WORD_START: SPACE}
_SURE = 0.99


@torch.no_grad()
def continue_weights(stored: StoredModel, model: nn.Module, source: str) -> None:
    """Copy what fits. Log the parts that are left behind, and those that start from scratch."""
    own = model.state_dict()
    weights = _acoustic_weights(stored.weights, own, source)
    # A part that both models have must fit, whole.
    added = {name: own[name] for name in own.keys() - weights.keys() if name.startswith("acoustic.postencoder.")}
    acoustic = {name.removeprefix("acoustic."): tensor for name, tensor in (weights | added).items()}
    load_weights(model.get_submodule("acoustic"), acoustic, source)

    if isinstance(model, ASRModel):
        heads, kept = _recognizer_heads(stored, model)
        summary = f", with the output rows of {kept} tokens that it knows" if kept else ""
    else:
        heads = _pretraining_heads(stored.weights, model)
        summary = ", with its pretraining heads" if heads else ", with new pretraining heads"
    model.load_state_dict(heads, strict=False)
    weights |= heads
    logger.info("Starting from %s%s.", source, summary)
    if left_out := _part_names(stored.weights, weights):
        logger.info("Not carried over: %s.", first_few(left_out, 10))
    if fresh := _part_names(own, weights):
        logger.info("Starting from scratch: %s.", first_few(fresh, 10))


def _acoustic_weights(theirs: Weights, own: Weights, source: str) -> Weights:
    """All but the top layers that a lower ``num_blocks`` leaves out, and a postencoder that the new model lacks."""
    own_layers = {match[0] for name in own if (match := _LAYER.match(name))}
    has_postencoder = any(name.startswith("acoustic.postencoder.") for name in own)

    def is_wanted(name: str) -> bool:
        if match := _LAYER.match(name):
            return match[0] in own_layers
        return has_postencoder if name.startswith("acoustic.postencoder.") else name.startswith("acoustic.")

    if not (weights := {name: tensor for name, tensor in theirs.items() if is_wanted(name)}):
        raise UserError(f"{source} has no acoustic model to start from")
    return weights


def _pretraining_heads(theirs: Weights, model: nn.Module) -> Weights:
    """An objective's own parameters, if the stored model has them all. Its schedules and teacher start afresh."""
    own = {name: p for name, p in model.named_parameters() if not name.startswith(("acoustic.", "teacher."))}
    fits = all(name in theirs and theirs[name].shape == parameter.shape for name, parameter in own.items())
    return {name: theirs[name] for name in own} if fits else {}


def _recognizer_heads(stored: StoredModel, model: ASRModel) -> tuple[Weights, int]:
    """The weights after the encoder, in the new model's order of tokens, and how many CTC rows are the old ones."""
    if stored.config.get("token_list") is None:
        return {}, 0
    old, new = _trained_vocabulary(stored, model.acoustic), model.codec.vocabulary
    rows = _shared_rows(old, new)
    heads = {}
    for name, own in model.state_dict().items():
        if name.startswith("acoustic.") or (tensor := stored.weights.get(name)) is None:
            continue
        if old.tokens != new.tokens:
            if not name.startswith(("ctc.", "decoder.")):  # a rater's layers and the calibration go with their units
                continue
            if isinstance(model.ctc, SyllableCTC) and name.startswith("ctc."):
                tensor = _by_syllable_part(tensor, own, old, model.ctc, rows)
            elif _has_token_rows(model, name) and (len(tensor), len(own)) == (len(old), len(new)):
                edge = {new.edge_id: old.edge_id} if name.startswith("decoder.") else {}
                tensor = _by_token(tensor, old, len(new), rows | edge)
        if tensor.shape == own.shape:
            heads[name] = tensor
    # A layer's bias is of no use without its weight.
    misfits = {name.rpartition(".")[0] for name, _ in model.named_parameters() if name not in heads}
    heads = {name: tensor for name, tensor in heads.items() if name.rpartition(".")[0] not in misfits}
    return heads, len(rows) if any(name.startswith("ctc.") for name in heads) else 0


def _shared_rows(old: Vocabulary, new: Vocabulary) -> dict[int, int]:
    """The old id for each new one whose token both lists have, in any letter case."""
    rows = {}
    for index, token in enumerate(new.tokens):
        if old.tokens[index : index + 1] == [token]:  # reserved tokens may be in a list twice
            rows[index] = index
        elif (found := old.find(token)) is not None or (found := old.find(_OTHER_SPELLING.get(token, ""))) is not None:
            rows[index] = found
    return rows


def _has_token_rows(model: nn.Module, name: str) -> bool:
    """Whether a weight belongs to an embedding, or to a linear layer at the top level of its head."""
    module = model.get_submodule(name.rpartition(".")[0])
    return isinstance(module, nn.Embedding) or (isinstance(module, nn.Linear) and name.count(".") == 2)


def _by_token(tensor: Tensor, old: Vocabulary, size: int, rows: dict[int, int]) -> Tensor:
    """(old tokens, ...) to (size, ...)."""
    # A new token starts as an average known one. A random row would outscore trained rows, whose logits are low.
    ordinary = [index for index, token in enumerate(old.tokens) if index not in old.silent_ids and token != UNKNOWN]
    result = tensor[ordinary].float().mean(dim=0).expand(size, *tensor.shape[1:]).clone()
    result[list(rows)] = tensor[list(rows.values())].float()
    return result


def _by_syllable_part(tensor: Tensor, own: Tensor, old: Vocabulary, ctc: SyllableCTC, rows: dict[int, int]) -> Tensor:
    """(old parts, ...) to (new parts, ...). The parts that only new syllables have stay as in ``own``."""
    if tensor.shape[1:] != own.shape[1:]:
        return tensor
    old_ids = SyllableCTC(old, 1).part_ids[list(rows.values())]
    result = own.to("cpu", copy=True)
    result[ctc.part_ids.cpu()[list(rows)]] = tensor[old_ids].to(result)
    return result


def _trained_vocabulary(stored: StoredModel, acoustic: AcousticModel) -> Vocabulary:
    """The stored token list, with ``<blank>`` on the row that the model emits when nothing is said.

    A model from fairseq names ``<pad>`` as its blank and emits ``<s>``. Decoding takes either; training must know.
    """
    vocabulary = Vocabulary.load(stored.config["token_list"])
    candidates = [index for index in vocabulary.silent_ids if vocabulary.tokens[index] != SENTENCE_EDGE]
    weight, bias = (stored.weights.get(f"ctc.output.{kind}") for kind in ("weight", "bias"))
    if len(candidates) == 1 or weight is None or bias is None or stored.config.get("encoder") != "wav2vec2":
        return vocabulary
    device, was_training = next(acoustic.parameters()).device, acoustic.training
    hiss = 1e-3 * torch.randn(1, acoustic.sample_rate, generator=torch.Generator().manual_seed(0))
    features = acoustic.eval().features(hiss.to(device), torch.tensor([acoustic.sample_rate], device=device))
    frames = acoustic.encoder(*features)[0][0].cpu()
    acoustic.train(was_training)
    if frames.shape[1] != weight.shape[1]:
        return vocabulary
    shares = (weight[candidates].float() @ frames.mean(dim=0) + bias[candidates]).softmax(dim=0)
    if shares.max() < _SURE:
        return vocabulary
    tokens, emitted = list(vocabulary.tokens), candidates[int(shares.argmax())]
    tokens[vocabulary.blank_id], tokens[emitted] = tokens[emitted], BLANK
    return Vocabulary(tokens)


def _part_names(names: Iterable[str], copied: Iterable[str]) -> list[str]:
    """The largest parts, such as ``decoder`` or ``encoder.layers.11``, of which nothing was copied."""
    partly_copied = {prefix for name in copied for prefix in _prefixes(name)}
    parts = (next((prefix for prefix in _prefixes(name) if prefix not in partly_copied), None) for name in names)
    return [part.removeprefix("acoustic.") for part in dict.fromkeys(parts) if part]


def _prefixes(name: str) -> list[str]:
    words = name.split(".")
    return [".".join(words[:end]) for end in range(1, len(words) + 1)]
