"""A tiny Whisper folder with random weights, in the layout of ``transformers``, which need not be installed."""

import json
from pathlib import Path

import torch
from tokenizers.pre_tokenizers import ByteLevel

from framework.models.storage import Weights, write_weights

_WIDTH, _HIDDEN, _MEL_BANDS = 32, 48, 80
_FRAMES, _TOKENS = 200, 100  # a window of 4 s, and the longest transcript
_CONTROLS = "endoftext startoftranscript en es translate transcribe startofprev nospeech notimestamps"


def write_whisper(folder: Path) -> None:
    pieces = sorted(ByteLevel.alphabet())
    controls = {f"<|{name}|>": len(pieces) + rank for rank, name in enumerate(_CONTROLS.split())}
    vocab_size = len(pieces) + len(controls) + _FRAMES + 1  # the rest are timestamps
    config = dict(model_type="whisper", d_model=_WIDTH, num_mel_bins=_MEL_BANDS, vocab_size=vocab_size)
    config |= dict(max_source_positions=_FRAMES, max_target_positions=_TOKENS, is_multilingual=True)
    for part in ("encoder", "decoder"):
        config |= {f"{part}_layers": 1, f"{part}_attention_heads": 2, f"{part}_ffn_dim": _HIDDEN}
    write_weights(folder / "model.safetensors", _random_weights(vocab_size))
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "vocab.json").write_text(json.dumps({piece: index for index, piece in enumerate(pieces)}))
    (folder / "added_tokens.json").write_text(json.dumps(controls))
    (folder / "merges.txt").write_text("#version: 0.2\n")


def _random_weights(vocab_size: int) -> Weights:
    shapes: dict[str, tuple[int, ...]] = {
        "encoder.conv1": (_WIDTH, _MEL_BANDS, 3),
        "encoder.conv2": (_WIDTH, _WIDTH, 3),
        "encoder.embed_positions": (_FRAMES, _WIDTH),
        "decoder.embed_positions": (_TOKENS, _WIDTH),
        "decoder.embed_tokens": (vocab_size, _WIDTH),
    }
    for part, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        layer = f"{part}.layers.0"
        shapes |= {f"{layer}.fc1": (_HIDDEN, _WIDTH), f"{layer}.fc2": (_WIDTH, _HIDDEN)}
        shapes |= {f"{layer}.final_layer_norm": (_WIDTH,), f"{part}.layer_norm": (_WIDTH,)}
        for attention in attentions:
            shapes |= {f"{layer}.{attention}.{name}_proj": (_WIDTH, _WIDTH) for name in ("q", "k", "v", "out")}
            shapes[f"{layer}.{attention}_layer_norm"] = (_WIDTH,)
    generator, weights = torch.Generator().manual_seed(0), {}
    for name, shape in shapes.items():
        is_norm = len(shape) == 1
        weights[f"model.{name}.weight"] = (
            torch.ones(shape) if is_norm else 0.1 * torch.randn(shape, generator=generator)
        )
        if "embed_" not in name and not name.endswith("k_proj"):
            weights[f"model.{name}.bias"] = torch.zeros(shape[0])
    return weights
