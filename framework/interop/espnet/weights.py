"""The weights of ESPnet2's models, and of FunASR's encoders, under our names."""

import math
import re

import torch

from framework.interop.renaming import fuse_attention, nested, part_of, rename
from framework.models.storage import Weights

_SELF_ATTENTION = {
    "self_attn.query_key_value": "attention.query_key_value",
    "self_attn.linear_q_k_v": "attention.query_key_value",
    "self_attn.linear_out": "attention.output",
    "self_attn.fsmn_block": "attention.memory",
    "self_attn.linear_pos": "attention.position",
    "self_attn.pos_bias_u": "attention.content_bias",
    "self_attn.pos_bias_v": "attention.position_bias",
}
_FEED_FORWARD = {"feed_forward.w_1": "feed_forward.expand", "feed_forward.w_2": "feed_forward.contract"}
_TRANSFORMER_LAYER = _SELF_ATTENTION | _FEED_FORWARD | {"norm1": "attention_norm", "norm2": "feed_forward_norm"}
_MACARON_LAYER = {
    **{theirs: f"last_{ours}" for theirs, ours in _FEED_FORWARD.items()},
    **{theirs.replace(".", "_macaron."): f"first_{ours}" for theirs, ours in _FEED_FORWARD.items()},
    "norm_ff_macaron": "first_feed_forward_norm",
    "norm_mha": "attention_norm",
    "norm_ff": "last_feed_forward_norm",
    "norm_final": "final_norm",
}
_CONFORMER_LAYER = {
    **_SELF_ATTENTION,
    **_MACARON_LAYER,
    "norm_conv": "convolution_norm",
    "conv_module.pointwise_conv1": "convolution.expand",
    "conv_module.depthwise_conv": "convolution.depthwise",
    "conv_module.norm": "convolution.norm",
    "conv_module.pointwise_conv2": "convolution.output",
    # The Multi-Convformer's:
    "conv_module.channel_proj1.0": "convolution.content",
    "conv_module.csgu.norm": "convolution.gate_norm",
    "conv_module.csgu.convs": "convolution.first",
    "conv_module.csgu.depthwise_conv_fusion": "convolution.depthwise",
    "conv_module.channel_proj2": "convolution.output",
}
_BRANCHFORMER_LAYER = {
    **{theirs.removeprefix("self_"): ours for theirs, ours in _SELF_ATTENTION.items()},
    **_MACARON_LAYER,
    "norm_mlp": "cgmlp_norm",
    "cgmlp.channel_proj1.0": "cgmlp.content",
    "cgmlp.csgu.norm": "cgmlp.gate_norm",
    "cgmlp.csgu.conv": "cgmlp.depthwise",
    "cgmlp.channel_proj2": "cgmlp.output",
    "depthwise_conv_fusion": "merge_convolution",
    "merge_proj": "merge",
}
_DECODER_LAYER = {
    **_FEED_FORWARD,
    "norm1": "self_attention_norm",
    "norm2": "cross_attention_norm",
    "norm3": "feed_forward_norm",
    "self_attn.query_key_value": "self_attention.query_key_value",
    "self_attn.linear_out": "self_attention.output",
    "src_attn.query": "cross_attention.query",
    "src_attn.key_value": "cross_attention.key_value",
    "src_attn.linear_out": "cross_attention.output",
}
_TRANSDUCER = {
    "decoder.embed": "predictor.embedding",
    "rnn": "predictor.rnn",
    "joint_network.lin_enc": "projections.frame",
    "joint_network.lin_dec": "projections.prediction",
    "joint_network.lin_out": "output",
}
_INPUT_LAYER = {
    **{f"embed.conv.{2 * index}": f"input_layer.convs.{index}" for index in range(3)},
    "embed.out.0": "input_layer.projection",
    "embed.out": "input_layer.projection",
}


def import_encoder(theirs: Weights, source: object) -> Weights:
    theirs = {name: tensor for name, tensor in theirs.items() if not name.endswith(".num_batches_tracked")}
    if part_of(theirs, "encoders0"):  # SAN-M counts its layers from the second
        theirs = {re.sub(r"^encoders(0?)\.(\d+)", _sanm_layer, name): tensor for name, tensor in theirs.items()}
    names = nested("encoders.#", "layers.#", _layer_names(theirs)) | _INPUT_LAYER
    theirs = {name: t.squeeze(-1) if ".pointwise_conv" in name else t for name, t in theirs.items()}
    ours = rename(_fused(theirs, source), names | {"after_norm": "norm"}, source)
    for name in [name for name in ours if ".content." in name]:  # their one layer gives the gate too
        ours[name], ours[name.replace(".content.", ".gate.")] = torch.atleast_1d(ours[name]).tensor_split(2)
    projection, conv = ours.get("input_layer.projection.weight"), ours.get("input_layer.convs.0.weight")
    if projection is not None and conv is not None and projection.shape[-1] % len(conv) == 0:
        # Their projection reads channel by channel, and ours band by band.
        ours["input_layer.projection.weight"] = projection.unflatten(-1, (len(conv), -1)).mT.flatten(-2)
    return {f"acoustic.encoder.{name}": tensor for name, tensor in ours.items()}


def import_decoder(theirs: Weights, source: object) -> Weights:
    names = nested("decoders.#", "layers.#", _DECODER_LAYER)
    names |= {"embed.0": "embedding", "after_norm": "norm", "output_layer": "output"}
    ours = rename(_fused(theirs, source), names, source)
    if (embedding := ours.get("embedding.weight")) is not None:  # they scale it as they use it
        ours["embedding.weight"] = embedding * math.sqrt(embedding.shape[-1])
    return {f"decoder.{name}": tensor for name, tensor in ours.items()}


def import_transducer(theirs: Weights, source: object) -> Weights:
    """From a whole model's weights. Each of their predictor's layers is a network of its own."""
    parts = {name: tensor for name, tensor in theirs.items() if name.startswith(("decoder.", "joint_network."))}
    parts = {re.sub(r"^decoder\.decoder\.(\d+)\.(\w+)0$", r"rnn.\g<2>\1", name): t for name, t in parts.items()}
    return {f"transducer.{name}": tensor for name, tensor in rename(parts, _TRANSDUCER, source).items()}


def global_statistics(mean: torch.Tensor, std: torch.Tensor) -> Weights:
    # frames_seen marks them as given, so that training does not compute its own.
    statistics = {"mean": mean.float(), "std": std.float(), "frames_seen": torch.tensor(1)}
    return {f"acoustic.normalize.{name}": tensor for name, tensor in statistics.items()}


def _layer_names(theirs: Weights) -> dict[str, str]:
    if any(".cgmlp." in name for name in theirs):
        return _BRANCHFORMER_LAYER
    return _CONFORMER_LAYER if any(".conv_module." in name for name in theirs) else _TRANSFORMER_LAYER


def _sanm_layer(match: re.Match[str]) -> str:
    return f"encoders.{0 if match[1] else int(match[2]) + 1}"


def _fused(theirs: Weights, source: object) -> Weights:
    # Older versions made this layer whether or not concat_after used it.
    theirs = {name: tensor for name, tensor in theirs.items() if ".concat_linear" not in name}
    theirs = {re.sub(r"\.linear_([qkv])\.", r".\1_proj.", name): tensor for name, tensor in theirs.items()}
    return fuse_attention(theirs, source, cross_attention="src_attn")
