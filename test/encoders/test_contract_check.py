"""check_padding_contract names the rule that an encoder breaks, and passes a sound one."""

import copy

import pytest
import torch
from torch import nn

from framework.encoders import AbsEncoder, PaddingContractError, check_padding_contract
from framework.encoders.conformer import ConformerEncoder
from framework.encoders.wav2vec2 import Wav2Vec2Encoder
from framework.layers.padding import valid_mask, zero_padding
from helpers import TINY_WAV2VEC2, assert_same_weights


class Custom(AbsEncoder):
    def __init__(self, compute):
        super().__init__()
        self.compute, self.dropout, self.norm = compute, nn.Dropout(0.5), nn.BatchNorm1d(4)

    def output_size(self):
        return 4

    def forward(self, xs_pad, ilens, prev_states=None):
        return *self.compute(self, self.dropout(xs_pad), ilens), None


FAULTS = {
    "evaluation: the padding must move no valid frame": lambda _, x, n: (x + x.roll(-1, 1), n),
    "evaluation: a clip must give the same.* the output by": lambda _, x, n: (x - zero_padding(x, n).mean(1, True), n),
    "the number of frames from 35 to 36": lambda _, x, n: (
        zero_padding(x, n)[:, ::2],
        (n // 2 + 1).clamp(max=(x.shape[1] + 1) // 2),
    ),
    "training: a clip must give the same": lambda self, x, n: (self.norm(zero_padding(x, n).mT).mT, n),
    "one clip's NaN must reach no other": lambda _, x, n: (x + 0 * x.flip(0), n),
    "padded with zeros, is not finite": lambda _, x, n: (x.log(), n),
    "the lengths must lie between": lambda _, x, n: (x[:, ::2], n),
    "gives 70 frames, but the length returned is 69": lambda _, x, n: (x, n - 1),
    r"must be \(3, frames, 4\)": lambda _, x, n: (x.mT, n),
    r"must return \(output, lengths, states\)": lambda _, x, n: (x,),
}


@pytest.mark.parametrize("message", FAULTS)
def test_each_fault_is_named(message):
    with pytest.raises(PaddingContractError, match=f"Custom, in .*{message}"):
        check_padding_contract(Custom(FAULTS[message]), 4)


def test_randomness_in_training_neither_raises_an_alarm_nor_hides_a_leak():
    def noisy(self, x, lengths):
        return nn.functional.dropout(x, 0.5, self.training), lengths

    check_padding_contract(Custom(noisy), 4)
    with pytest.raises(PaddingContractError, match="training: the padding must move"):
        check_padding_contract(Custom(lambda self, x, n: noisy(self, x + self.training * x.roll(-1, 1), n)), 4)


def test_pytorchs_own_transformer_with_a_mask_passes():
    encoder = Custom(lambda self, x, n: (self.layer(x, src_key_padding_mask=~valid_mask(n, x.shape[1])), n))
    encoder.layer = nn.TransformerEncoderLayer(4, 1, 8, batch_first=True)
    check_padding_contract(encoder, 4, lengths=[70, 300, 101], tolerance=1e-3)


@pytest.mark.parametrize(
    ("cls", "size", "conf"),
    [
        (ConformerEncoder, 20, dict(num_blocks=2, cnn_module_norm="batch", layer_drop_rate=0.3)),
        (ConformerEncoder, 20, dict(num_blocks=1, attention_window=0, attention_dropout_rate=0.1)),
        (Wav2Vec2Encoder, 1, TINY_WAV2VEC2),
    ],
)
def test_an_encoder_with_its_regularisation_passes_and_is_left_as_it_was(cls, size, conf):
    encoder = cls(size, **conf)
    encoder.layers[0].eval()
    before, random_state = copy.deepcopy(encoder), torch.get_rng_state()
    check_padding_contract(encoder, size)
    assert_same_weights(encoder.state_dict(), before.state_dict())
    assert [part.training for part in encoder.modules()] == [part.training for part in before.modules()]
    assert torch.equal(torch.get_rng_state(), random_state)
