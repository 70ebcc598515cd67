"""Carrying a pretrained CTC layer, attention decoder or transducer over to another token list."""

import torch
from torch import Tensor, nn

from framework.decoders.syllable_ctc import SyllableCTC
from framework.models.acoustic import AcousticModel
from framework.models.asr.abs_asr_model import AbsASRModel
from framework.models.storage import StoredModel, Weights
from framework.text.vocabulary import BLANK, SENTENCE_EDGE, SPACE, UNKNOWN, WORD_START, Vocabulary

_OUTPUT_PARTS = ("ctc.", "decoder.", "transducer.")
_OTHER_SPELLING = {SPACE: WORD_START, WORD_START: SPACE}
_SURE = 0.99


def continue_heads(stored: StoredModel, model: AbsASRModel) -> tuple[Weights, int]:
    """The weights after the encoder, in the new model's order of tokens, and how many output rows are the old ones."""
    if stored.config.get("token_list") is None or not any(name.startswith(_OUTPUT_PARTS) for name in stored.weights):
        return {}, 0
    old, new = _trained_vocabulary(stored, model.acoustic), model.codec.vocabulary
    rows = _shared_rows(old, new)
    heads = {}
    for name, own in model.state_dict().items():
        if name.startswith("acoustic.") or (tensor := stored.weights.get(name)) is None:
            continue
        if old.tokens != new.tokens:
            # A rater's layers and the calibration go with their units.
            if not name.startswith((*_OUTPUT_PARTS, "positions.", "predictor.", "timestamps.")):
                continue
            if name.startswith("ctc.parts.") and isinstance(model.ctc, SyllableCTC):
                tensor = _by_syllable_part(tensor, own, old, model.ctc, rows)
            elif _has_token_rows(model, name) and (len(tensor), len(own)) == (len(old), len(new)):
                edge = {new.edge_id: old.edge_id} if name.startswith("decoder.") else {}
                tensor = _by_token(tensor, old, len(new), rows | edge)
        if tensor.shape == own.shape:
            heads[name] = tensor
    # A layer's bias is of no use without its weight.
    misfits = {name.rpartition(".")[0] for name, _ in model.named_parameters() if name not in heads}
    heads = {name: tensor for name, tensor in heads.items() if name.rpartition(".")[0] not in misfits}
    return heads, len(rows) if any(name.startswith(_OUTPUT_PARTS) for name in heads) else 0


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
    if len(candidates) == 1 or weight is None or bias is None or acoustic.frontend is not None:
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
