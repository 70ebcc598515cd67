"""The encoder of a ``transformers`` Whisper checkpoint. Its decoder is not used."""

from pathlib import Path
from typing import Any

import torch

from framework.encoders.whisper import whisper_positions
from framework.interop.huggingface.hub import CONFIG_FILE, read_json
from framework.interop.renaming import fuse_attention, rename
from framework.models.storage import StoredModel, Weights
from framework.utils.errors import UserError

_SETTINGS = {
    "output_size": ("d_model", 384),
    "attention_heads": ("encoder_attention_heads", 6),
    "linear_units": ("encoder_ffn_dim", 1536),
    "num_blocks": ("encoder_layers", 4),
}
_NAMES = {
    "conv1": "first_conv",
    "conv2": "second_conv",
    "layer_norm": "norm",
    "layers.#.self_attn.query_key_value": "layers.#.attention.query_key_value",
    "layers.#.self_attn.out_proj": "layers.#.attention.output",
    "layers.#.self_attn_layer_norm": "layers.#.attention_norm",
    "layers.#.fc1": "layers.#.feed_forward.expand",
    "layers.#.fc2": "layers.#.feed_forward.contract",
    "layers.#.final_layer_norm": "layers.#.feed_forward_norm",
}


def import_config(folder: Path, source: object) -> dict[str, Any]:
    theirs = read_json(folder / CONFIG_FILE)
    if theirs.get("activation_function", "gelu") != "gelu":
        raise UserError(f"{source}: activation_function is {theirs['activation_function']}, and only gelu is supported")
    return {
        "task": "asr",
        "sample_rate": 16000,
        "frontend": "whisper",
        "frontend_conf": {"n_mels": theirs.get("num_mel_bins", 80)},
        "normalize": None,
        "encoder": "whisper",
        "encoder_conf": {ours: theirs.get(key, default) for ours, (key, default) in _SETTINGS.items()},
    }


def import_model(folder: Path, checkpoint: Weights, source: object) -> StoredModel:
    theirs = {name.removeprefix("model."): tensor for name, tensor in checkpoint.items()}
    theirs = {name.removeprefix("encoder."): tensor for name, tensor in theirs.items() if name.startswith("encoder.")}
    # Ours are computed, so that they cover any length.
    positions = theirs.pop("embed_positions.weight", None)
    if positions is not None:
        expected = whisper_positions(len(positions), positions.shape[1], positions.device)
        if not torch.allclose(positions.float(), expected, atol=0.01):
            raise UserError(
                f"{source}: its position embeddings were trained, and only Whisper's sinusoids are supported"
            )
    # A key bias changes no attention weight, so Whisper has none.
    for name in [name for name in theirs if name.endswith("q_proj.bias")]:
        theirs[name.replace("q_proj", "k_proj")] = torch.zeros_like(theirs[name])
    names = {old: f"acoustic.encoder.{new}" for old, new in _NAMES.items()}
    return StoredModel(import_config(folder, source), rename(fuse_attention(theirs, source), names, source))
