import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from framework.layers import linear, strassen
from helpers import assert_same_with_gradients


@pytest.fixture(params=[1, 2])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    torch.manual_seed(0)
    yield request.param
    torch.set_num_threads(before)


def test_strassens_method_is_the_product_at_any_shape_and_layout(threads):
    draw = random.Random(0)

    def matrix(rows, columns):
        shape = draw.choice([(rows, columns), (columns, rows)])
        x = torch.randint(-9, 10, shape).float()  # whole numbers add up exactly in any order
        return x if shape == (rows, columns) else x.T

    for _ in range(200):
        rows, depth, columns = (draw.randint(4, 23) for _ in range(3))
        a, b, bias = matrix(rows, depth), matrix(depth, columns), matrix(1, columns)[0]
        assert torch.equal(strassen.multiply(a, b, bias), a @ b + bias)
        assert all(map(torch.equal, strassen.multiply_pairs([a, b.T], [b, a.T]), [a @ b, b.T @ a.T]))
    assert torch.get_num_threads() == ThreadPoolExecutor(1).submit(torch.get_num_threads).result() == threads


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(("inputs", "outputs"), [(12, 48), (48, 12)])
def test_a_dense_layer_learns_as_pytorchs_does_by_any_route(threads, monkeypatch, inputs, outputs, is_large):
    monkeypatch.setattr(linear, "strassen_pays", lambda rows, weight: is_large)
    layer, x = linear.Linear(inputs, outputs), torch.randn(3, 7, inputs, requires_grad=True)
    expected = torch.nn.functional.linear(x, layer.weight, layer.bias)
    assert_same_with_gradients(layer(x), expected, [x, *layer.parameters()])


def test_a_large_layer_keeps_the_accuracy_of_float32(threads):
    a, b = torch.randn(1030, 768), torch.randn(768, 1536)
    exact = a.double() @ b.double()
    assert (strassen.multiply(a, b, torch.zeros(1536)) - exact).std() < 1e-6 * exact.std()


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_strassens_method_serves_large_layers_in_training_alone(threads, monkeypatch, capability):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    layer, x = linear.Linear(768, 1536), torch.randn(4, 256, 768)
    x[0, 0, 0] = torch.nan  # which only that method carries to other rows

    def rows_reached(x):
        return int(layer(x).isnan().any(dim=2).sum())

    assert (rows_reached(x) > 1) == (capability == "AVX2")
    assert rows_reached(x[:1]) == 1
    layer.eval()
    assert rows_reached(x) == 1
