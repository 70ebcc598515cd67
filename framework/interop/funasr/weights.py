"""FunASR's weights and feature statistics, under our names."""

import re
from pathlib import Path

import torch

from framework.interop.espnet.weights import global_statistics, import_encoder
from framework.interop.renaming import FAIRSEQ_LAYER, fuse_attention, nested, part_of, rename
from framework.models.storage import Weights
from framework.utils.errors import UserError
from framework.utils.files import read_text

_FEED_FORWARD = {
    "norm1": "feed_forward.input_norm",
    "feed_forward.w_1": "feed_forward.expand",
    "feed_forward.norm": "feed_forward.hidden_norm",
    "feed_forward.w_2": "feed_forward.contract",
}
_DECODER_LAYER = {
    **_FEED_FORWARD,
    "norm2": "memory_norm",
    "self_attn.fsmn_block": "memory",
    "norm3": "cross_attention_norm",
    "src_attn.linear_q": "cross_attention.query",
    "src_attn.linear_k_v": "cross_attention.key_value",
    "src_attn.linear_out": "cross_attention.output",
}
_DECODER = {
    **nested("decoders.#", "decoder.layers.#", _DECODER_LAYER),
    **nested("decoders3.0", "decoder", _FEED_FORWARD),
    "embed.0": "decoder.embedding",
    "after_norm": "decoder.norm",
    "output_layer": "decoder.output",
}
_PREDICTOR = {
    "cif_conv1d": "predictor.conv",
    "cif_output": "predictor.output",
    "upsample_cnn": "timestamps.upsample",
    "cif_output2": "timestamps.output",
    **{
        f"blstm.{name}{suffix}": f"timestamps.directions.{direction}.{name}"
        for name in ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
        for direction, suffix in enumerate(("", "_reverse"))
    },
}
_DATA2VEC = {
    "feature_extractor.conv_layers.#.0": "cnn.convs.#",
    "feature_extractor.conv_layers.#.2.1": "cnn.norms.#",
    "layer_norm": "cnn_norm",
    "post_extract_proj": "projection",
    "mask_emb": "mask_embedding",
    "encoder.pos_conv.#.0": "positions.convs.#",
    "encoder.pos_conv.0.weight_g": "positions.magnitude",
    "encoder.pos_conv.0.weight_v": "positions.direction",
    "encoder.pos_conv.0.bias": "positions.bias",
    "encoder.layer_norm": "norm",
    **nested("encoder.layers.#", "layers.#", FAIRSEQ_LAYER),
}


def import_any_encoder(theirs: Weights, source: object) -> Weights:
    """One of those that ESPnet has too, SAN-M, SenseVoice's or data2vec's."""
    if "mask_emb" in theirs:
        # final_proj is for pretraining.
        theirs = {name: tensor for name, tensor in theirs.items() if not name.startswith("final_proj.")}
        ours = rename(fuse_attention(theirs, source), _DATA2VEC, source)
        return {f"acoustic.encoder.{name}": tensor for name, tensor in ours.items()}
    if "tp_norm.weight" not in theirs:
        return import_encoder(theirs, source)
    middle = {f"acoustic.encoder.middle_norm.{name}": tensor for name, tensor in part_of(theirs, "after_norm").items()}
    theirs = _as_one_stack(theirs, "encoders", "tp_encoders")
    theirs = {name.replace("tp_norm.", "after_norm."): t for name, t in theirs.items() if "after_norm." not in name}
    return import_encoder(theirs, source) | middle


def import_sanm_decoder(theirs: Weights, source: object) -> Weights:
    return rename(_as_one_stack(theirs, "decoders", "decoders2"), _DECODER, source)


def import_predictor(theirs: Weights, source: object) -> Weights:
    return rename(theirs, _PREDICTOR, source)


def read_statistics(path: Path) -> Weights:
    """``am.mvn``: a Kaldi network that shifts and then scales the features."""
    text = read_text(path)
    found = [re.search(rf"<{step}>[^\[]*\[([^\]]*)\]", text) for step in ("AddShift", "Rescale")]
    try:
        shift, scale = torch.tensor([[float(word) for word in match[1].split()] for match in found if match])
    except ValueError:
        raise UserError(f"{path}: expected <AddShift> and <Rescale>, each with a list of numbers as long") from None
    return global_statistics(-shift, 1 / scale)


def _as_one_stack(theirs: Weights, lower: str, upper: str) -> Weights:
    """Number the upper stack's layers on from the lower one's."""
    depth = len({name.partition(".")[0] for name in part_of(theirs, lower)})
    pattern = re.compile(rf"^{upper}\.(\d+)")
    return {pattern.sub(lambda match: f"{lower}.{depth + int(match[1])}", name): t for name, t in theirs.items()}
