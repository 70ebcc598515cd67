import itertools

import pytest
import torch

from framework.decoders.transformer import TransformerDecoder
from framework.encoders.conformer import ConformerEncoder
from framework.encoders.sanm import SANMEncoder
from framework.encoders.transformer import TransformerEncoder
from framework.encoders.wav2vec2 import Wav2Vec2Encoder
from framework.encoders.whisper import WhisperEncoder
from framework.layers import attention, padding
from framework.layers.attention import SelfAttention
from helpers import TINY_WAV2VEC2

SMALL = dict(output_size=16, attention_heads=2, linear_units=16, num_blocks=3)


@pytest.mark.parametrize(("window", "queries"), [(0, 7), (0, 3), (0, 1), (2, 7)])
def test_attention_is_a_softmax_over_the_keys_that_a_query_may_see(window, queries):
    torch.manual_seed(0)
    layer, query, (key, value) = (
        SelfAttention(8, 2, window=window),
        torch.randn(2, 2, queries, 4),
        torch.randn(2, 2, 2, 7, 4),
    )
    distances = torch.arange(7 - queries, 7)[:, None] - torch.arange(7)
    valids, biases = [None, torch.arange(7) < torch.tensor([[7], [6]])], [None, torch.randn(2, 2, queries, 7)]
    for valid, bias, causal, training in itertools.product(valids, biases, [False, True], [False, True]):
        if causal and not (valid is None and bias is None and queries == 7 and not window):
            continue
        scores = query @ key.mT / 2 + (0 if bias is None else bias)
        if valid is not None:
            scores = scores.masked_fill(~valid[:, None, None], -torch.inf)
        if causal:
            scores = scores.masked_fill(distances < 0, -torch.inf)
        if window:
            scores = scores.masked_fill(distances.abs() > window, -torch.inf)
        expected = layer.output((scores.softmax(dim=3) @ value).transpose(1, 2).flatten(2))
        result = layer.train(training).attend(query, key, value, valid, bias, causal=causal)
        own = slice(-1 if window else None)  # in a window, padding also sees itself
        torch.testing.assert_close(result[:, own], expected[:, own])


@pytest.fixture
def calls(monkeypatch):
    """The masks that the kernel was given, and how often the host read the lengths."""
    seen, kernel, read = dict(masks=[], reads=0), attention.scaled_dot_product_attention, padding._any_is_shorter

    def watched_kernel(query, key, value, mask, *rest, **options):
        seen["masks"].append(mask)
        return kernel(query, key, value, mask, *rest, **options)

    def watched_read(lengths, size):
        seen["reads"] += 1
        return read(lengths, size)

    monkeypatch.setattr(attention, "scaled_dot_product_attention", watched_kernel)
    monkeypatch.setattr(padding, "_any_is_shorter", watched_read)
    return seen


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize(
    ("cls", "size", "conf"),
    [
        (ConformerEncoder, 20, SMALL | dict(attention_window=0)),
        (TransformerEncoder, 20, SMALL | dict(classic=True, attention_window=0)),
        (SANMEncoder, 20, SMALL),
        (WhisperEncoder, 20, SMALL),
        (Wav2Vec2Encoder, 1, TINY_WAV2VEC2),
    ],
)
@torch.no_grad()
def test_only_a_padded_batch_has_a_mask_and_the_lengths_are_read_once(calls, cls, size, conf, is_padded):
    length = 2000 // size
    cls(size, **conf).eval()(torch.randn(2, length, size), torch.tensor([length, length // 2 if is_padded else length]))
    assert [mask is not None for mask in calls["masks"]] == [is_padded] * conf["num_blocks"]
    assert calls["reads"] == 1


def test_a_decoder_has_no_mask_on_an_unpadded_batch(calls):
    decoder = TransformerDecoder(9, 16, num_blocks=2).eval()
    decoder(torch.randn(2, 30, 16), torch.tensor([30, 30]), torch.randint(9, (2, 7)))
    assert calls == dict(masks=[None] * 4, reads=1)


@pytest.mark.parametrize("cls", [ConformerEncoder, TransformerEncoder])
def test_local_attention_never_reads_the_lengths(calls, cls):
    cls(20, **SMALL)(torch.randn(2, 100, 20), torch.tensor([100, 100]))
    assert calls["reads"] == 0
