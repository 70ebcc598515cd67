import pytest
import torch
from torch import nn

from framework.layers import onednn
from framework.layers.attention import SelfAttention

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")


@pytest.mark.parametrize("frames", [1, 1001])
def test_the_route_changes_no_result_and_training_does_not_take_it(frames, monkeypatch):
    monkeypatch.setattr(onednn, "is_quicker", lambda: True)
    torch.manual_seed(0)
    layer, x = SelfAttention(24, 3).eval(), torch.randn(2, frames, 24)
    expected = layer(x)
    onednn.use_onednn(layer)
    assert type(layer.output) is not nn.Linear
    with torch.no_grad():
        torch.testing.assert_close(layer(x), expected)
    gradients = [torch.autograd.grad(out.sum(), layer.query_key_value.weight) for out in (layer(x), expected)]
    torch.testing.assert_close(*gradients)
