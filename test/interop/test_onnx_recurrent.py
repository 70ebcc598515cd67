"""Recurrent encoders as users write them export, for any length."""

import pytest
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from framework.encoders import AbsEncoder
from framework.interop.onnx.graph import OneClip, trace
from framework.interop.onnx.graph_file import serialize
from framework.interop.onnx.modules import OnnxAcoustic
from framework.models.acoustic import AcousticModel
from framework.models.encoder_only import EncoderOnly


class Recurrent(AbsEncoder):
    def __init__(self, rnn, is_packed):
        super().__init__()
        self.rnn, self.is_packed = rnn, is_packed

    def output_size(self):
        return self.rnn.hidden_size * (1 + self.rnn.bidirectional)

    def forward(self, xs_pad, ilens, prev_states=None):
        batch_first = self.rnn.batch_first
        x, lengths = xs_pad.flatten(1).unfold(1, 160, 160), ilens // 160
        frames, x = x.shape[1], x if batch_first else x.transpose(0, 1)
        if self.is_packed:
            out, state = self.rnn(pack_padded_sequence(x, lengths.cpu(), batch_first, enforce_sorted=False))
            out, lengths = pad_packed_sequence(out, batch_first, total_length=frames)
        else:
            out, state = self.rnn(x)
        states = state if isinstance(state, Tensor) else torch.cat(state)
        return (out if batch_first else out.transpose(0, 1)) + (states[0] - states[-1]).sum(), lengths, None


@pytest.mark.parametrize(
    ("cls", "options", "is_packed"),
    [
        (nn.LSTM, dict(num_layers=2, bidirectional=True, batch_first=True, dropout=0.1), True),
        (nn.GRU, dict(num_layers=3, bias=False), True),
        (nn.GRU, dict(bidirectional=True), False),
    ],
)
def test_layers_directions_and_packing(cls, options, is_packed):
    torch.manual_seed(0)
    module = OneClip(EncoderOnly(AcousticModel(Recurrent(cls(160, 6, **options), is_packed))))
    graph = OnnxAcoustic(serialize(trace(module), "model"), "the graph")
    for samples in (160, 4801, 50_000):
        speech = torch.randn(1, samples)
        (expected,), (result,) = module(speech), graph.run([speech.numpy()])
        torch.testing.assert_close(torch.from_numpy(result), expected, rtol=0, atol=1e-4)
