"""Paraformer-large's shape with random weights, as a FunASR folder that both sides read, and the peer's side."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tools.benchmarks.works import Clip, Setting

_LAYERS = dict(attention_heads=4, linear_units=2048, kernel_size=11)
_CONFIG = dict(
    model="Paraformer",
    model_conf=dict(ctc_weight=0.0, predictor_bias=1),
    encoder="SANMEncoder",
    encoder_conf=dict(_LAYERS, output_size=512, num_blocks=50, input_layer="pe"),
    decoder="ParaformerSANMDecoder",
    decoder_conf=dict(_LAYERS, num_blocks=16, att_layer_num=16),
    predictor="CifPredictorV2",
    predictor_conf=dict(idim=512, l_order=1, r_order=1, tail_threshold=0.45),
    frontend="WavFrontend",
    frontend_conf=dict(lfr_m=7, lfr_n=6, dither=0.0),
    tokenizer="CharTokenizer",
    tokenizer_conf=dict(unk_symbol="<unk>"),
)
_TOKENS = ["<blank>", "<s>", "</s>", *map(chr, range(0x4E00, 0x4E00 + 8400)), "<unk>"]
_TOKENS_PER_FRAME = 0.25  # about four a second, as in Mandarin


def write_folder(clips: list[Clip], folder: Path) -> None:
    """All but the weights and the statistics, which cost the same whatever they are."""
    names = dict(config="config.yaml", tokenizer_conf=dict(token_list="tokens.json"))
    files = {"config.yaml": _CONFIG, "tokens.json": _TOKENS, "configuration.json": dict(file_path_metas=names)}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))


def fire_steadily(output: Any) -> None:
    """Set a predictor's last layer so that both sides decode as many tokens."""
    output.weight.data.zero_()
    output.bias.data.fill_(math.log(_TOKENS_PER_FRAME / (1 - _TOKENS_PER_FRAME)))


def funasr(setting: Setting) -> Iterator[Callable[[], None]]:
    """One clip at a time, which is their default on a CPU, and with no speech detection."""
    import torch
    from funasr import AutoModel

    quiet = dict(disable_update=True, disable_pbar=True)
    peer = AutoModel(model=setting.folder, device=setting.device, ncpu=torch.get_num_threads(), **quiet)
    fire_steadily(peer.model.predictor.cif_output)

    def transcribe() -> None:
        peer.generate([clip.path for clip in setting.clips])

    yield transcribe
