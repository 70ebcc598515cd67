import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from framework.layers.attention import attend_in_blocks, within_window
from framework.layers.dropout import Dropout
from framework.layers.padding import valid_mask
from framework.tasks import ASRTask
from helpers import assert_same_with_gradients


@pytest.mark.parametrize(("frames", "window"), [(1, 4), (7, 16), (32, 16), (45, 4), (9, 1)])
def test_blocks_give_what_a_band_mask_gives(frames, window):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, frames, 6, requires_grad=True) for _ in range(3)]
    valid = valid_mask(torch.tensor([frames, (frames + 1) // 2]), frames)
    band = torch.ones(frames, frames).tril(window).triu(-window).bool()
    mask = (band & valid[:, None, None]) | torch.eye(frames).bool()
    assert torch.equal(within_window(valid, window), mask)
    expected = scaled_dot_product_attention(*inputs, mask)
    assert_same_with_gradients(attend_in_blocks(*inputs, valid, window, Dropout(0)), expected, inputs)


def encoder_conf(conf):
    return ASRTask.full_config(ASRTask.parse_args(["--encoder_conf", conf]))["encoder_conf"]


def test_depth_changes_nothing_else_and_what_classic_implies_is_stored():
    assert encoder_conf("num_blocks=12") == encoder_conf("num_blocks=11") | {"num_blocks": 12}
    assert encoder_conf("num_blocks=12")["half_rate_blocks"] == 0
    assert encoder_conf("classic=true").items() >= dict(attention_window=0, norm_each_layer=True).items()
    assert encoder_conf("{classic: true, attention_window: 8}")["attention_window"] == 8
