import json

import pytest
import torch

from helpers import TINY, TINY_WAV2VEC2, data_flags, run


@pytest.mark.parametrize(
    "flags",
    [
        TINY,
        [
            *TINY,
            "--precision",
            "bf16",
            "--encoder_conf",
            "{positions: relative, cnn_module_norm: batch, classic: true}",
        ],
        ["--encoder", "wav2vec2", "--encoder_conf", json.dumps(TINY_WAV2VEC2), "--batch_size", 4],
    ],
    ids=["default", "classic", "wav2vec2"],
)
def test_layers_are_traced_once_for_all_lengths(tones, tmp_path, monkeypatch, flags):
    graphs, real = [], torch.nn.Module.compile

    def count(graph, inputs):  # in the place of the code generator, which takes minutes
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch.nn.Module, "compile", lambda layer, **options: real(layer, backend=count, **options))
    run(
        "train",
        "asr",
        *data_flags(tones, tmp_path),
        *flags,
        "--compile",
        "--join_seconds",
        0,
        "--max_epoch",
        1,
        "--device",
        "cpu",
    ).check()
    assert 0 < len(graphs) <= 3  # training, validation, and a batch of one
