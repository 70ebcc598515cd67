"""Whisper's int8 export and quick products, with plain PyTorch as the oracle."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention

import framework
from framework.decoders.whisper_cache import FloatMemory, Int8Memory
from framework.decoders.whisper_search import Search
from framework.encoders.whisper import WhisperEncoder
from framework.layers.onednn import onednn_products
from framework.layers.padding import valid_mask
from framework.models.storage import read_model_folder
from helpers import RATE, run, tone_speech, write_whisper

CLIPS = [tone_speech(text) for text in ("ab", "cab abc.abc c", "c c", "bbb.a.c.b.a")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    heads = dict(encoder_attention_heads=4, decoder_attention_heads=4)
    write_whisper(folder / "fp32", d_model=64, decoder_layers=1, decoder_ffn_dim=64, init_std=0.15, **heads)
    run("export", "--model", folder / "fp32", "--format", "onnx", "--int8", "--output_dir", folder / "int8").check()
    return folder


def cache_for(model, clips):
    """With only the clips' own frames, as in a fine-tune, so that they differ in length."""
    frames, _ = model.encode(*padded(clips))
    lengths = torch.tensor([len(clip) // 320 for clip in clips])
    return model.decoder.new_cache(frames[:, : lengths.max()], lengths, model.alignment_heads)


def padded(clips):
    speech = nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, clips)), batch_first=True)
    return speech, torch.tensor(list(map(len, clips)))


@pytest.mark.parametrize("samples", [9000, 9960, 44_000, 45_300, 48_000])
@torch.no_grad()
def test_the_sampled_window_is_exact_where_the_silence_is_all_alike(folder, samples):
    model = framework.load(folder / "fp32", device="cpu").model
    model.acoustic.encoder.positions[33:149] = model.acoustic.encoder.positions[33]
    speech, lengths = padded([np.resize(CLIPS[1], samples)])
    torch.testing.assert_close(model.int8_window()(speech), model.encode(speech, lengths)[0], rtol=0, atol=1e-3)


@torch.no_grad()
def test_int8_follows_pytorch_from_step_to_step(folder):
    tokens, results = torch.randint(260, (len(CLIPS), 38), generator=torch.Generator().manual_seed(0)), []
    for name in ("fp32", "int8"):
        model = framework.load(folder / name, device="cpu").model
        cache = cache_for(model, CLIPS)
        states = torch.cat([model.decoder.advance(part, cache) for part in tokens.split([3, *[1] * 35], dim=1)], dim=1)
        first_head = (cache.queries[0, 0, :38] @ cache.watched_keys()[0, 0, :20].T).log_softmax(dim=1)
        results.append((model.decoder.logits(states.flatten(0, 1)), first_head))
    for expected, found in zip(*results, strict=True):
        assert 0 < (found - expected).std() < 0.2 * expected.std()
    assert not read_model_folder(folder / "int8").weights


@pytest.mark.parametrize("settings", [{}, {"beam_size": 3}, {"temperature": 0.6}])
@torch.no_grad()
def test_in_int8_a_batch_changes_not_one_bit(folder, settings):
    model = framework.load(folder / "int8").model

    def search(clips):
        rules = [lambda tokens, clip=clip: len(tokens) > len(clip) / 2000 for clip in clips]
        searcher = Search(model.decoder, model.codec, model.text_filters(), **settings)
        return [r.best for r in searcher(cache_for(model, clips), [model.prefix("en")] * len(clips), rules)]

    together = search(CLIPS)
    assert len({len(best.tokens) for best in together}) > 1  # so rows left the batch
    for clip, best in zip(CLIPS, together, strict=True):
        (alone,) = search([clip])
        assert (alone.tokens, alone.log_probs) == (best.tokens, best.log_probs)
        assert torch.equal(alone.queries, best.queries)


def test_the_int8_folder_takes_every_setting(folder):
    clips = [(clip, RATE) for clip in (np.concatenate(CLIPS), *CLIPS[:2])]
    settings = dict(prompt="ab", hotwords=["c"], beam_size=2, search="beam")

    def transcribe(batch_size):
        recognizer = framework.load(folder / "int8", batch_size=batch_size, vad=False)
        codec = recognizer.codec  # a random model may write nothing but signs, which are no words
        recognizer.model.suppress_tokens = [i for i in range(codec.end_id) if not codec.decode([i]).isalpha()]
        return recognizer.transcribe(clips, **settings)

    together, alone = transcribe(8), transcribe(1)
    assert together == alone and together[0]["language"] in ("en", "zh", "fa") and together[0]["words"]


@pytest.mark.parametrize(("kind", "tolerance"), [(FloatMemory, 1e-5), (Int8Memory, 0.04)])
def test_the_memory_keeps_the_long_tail_of_attention(kind, tolerance):
    torch.manual_seed(0)
    keys, values, query = 0.3 * torch.randn(2, 2, 1500, 16), torch.randn(2, 2, 1500, 16), torch.ones(2, 2, 3, 16)
    keys[:, :, 0], values[:, :, 1:] = 1.8, values[:, :, 1:] + 2  # each other frame weighs a thousandth of the first
    keys += 5 * torch.randn(16)
    valid = valid_mask(torch.tensor([1500, 700]), 1500)
    expected = scaled_dot_product_attention(query, keys, values, valid[:, None, None])
    torch.testing.assert_close(kind.of(keys, values, valid).attend(query), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("lengths", [[1100], [600, 600], [600, 40]])
@torch.no_grad()
def test_onednn_computes_what_pytorch_does(lengths, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    torch.manual_seed(0)
    encoder = WhisperEncoder(80, 256, attention_heads=4, linear_units=512, num_blocks=1).eval()
    inputs = torch.randn(len(lengths), max(lengths), 80), torch.tensor(lengths)
    with onednn_products():
        found = encoder(*inputs)[0]
    torch.testing.assert_close(found, encoder(*inputs)[0], rtol=0, atol=1e-4)
