import copy

import numpy as np
import pytest
import torch
import torchaudio

from framework.encoders.wav2vec2 import Wav2Vec2Encoder
from framework.encoders.waveform_cnn import WaveformCNN
from framework.frontends.log_mel import LogMel
from framework.layers.attention import SelfAttention, attend_aligned
from framework.layers.convolution import convolve_frames, convolve_in_chunks, depthwise_convolution
from framework.layers.convolutional_positions import ConvolutionalPositions
from framework.layers.dropout import Dropout
from framework.layers.normalize import GlobalMVN
from framework.layers.onednn import onednn_products, train_on_onednn
from framework.layers.positions import rotary_table, rotate
from framework.layers.span_masks import random_span_mask
from framework.layers.stack import LayerStack
from helpers import TINY_WAV2VEC2, assert_same_with_gradients


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_log_mel_matches_torchaudio():
    speech = torch.randn(1, 5000)
    oracle = torchaudio.transforms.MelSpectrogram(
        16000, 512, 400, 160, n_mels=80, pad_mode="constant", mel_scale="slaney"
    )
    torch.testing.assert_close(
        LogMel(dynamic_range=None)(speech, torch.tensor([5000]))[0], (oracle(speech) + 1e-7).log().mT, rtol=0, atol=1e-3
    )


def test_global_statistics_leave_out_padding():
    x = torch.randn(2, 50, 3) * 4 + 7
    x[1, 20:] = 1e6
    normalize, lengths = GlobalMVN(3), torch.tensor([50, 20])
    normalize.fit([(x, lengths)])
    out = normalize(x, lengths)[0]
    std, mean = torch.std_mean(torch.cat([out[0], out[1, :20]]), dim=0, correction=0)
    torch.testing.assert_close((mean, std), (torch.zeros(3), torch.ones(3)))


def test_dropout_keeps_its_share_and_the_mean():
    out = Dropout(0.3)(torch.ones(100_001, 4))
    assert (out == 0).float().mean(dim=0).tolist() == pytest.approx([0.3] * 4, abs=0.01)
    assert out.mean().item() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("shape", [(3, 50, 40), (300, 100, 200)])
def test_dropout_is_uncorrelated_between_calls_rows_and_columns(shape):
    first, second = (Dropout(0.5)(torch.ones(shape)) - 1 for _ in range(2))
    for product in (
        first * second,
        first[:, 1:] * first[:, :-1],
        first[..., 1:] * first[..., :-1],
        first[0] * first[1],
    ):
        assert abs(product.mean()) < 5 / product.numel() ** 0.5


@pytest.mark.parametrize("shape", [(40, 256), (12_000, 256)])
def test_no_stretch_of_a_dropout_mask_is_a_shifted_copy_of_another(shape):
    masks = torch.cat([Dropout(0.5)(torch.ones(shape)).flatten() for _ in range(2)]) > 0
    # Each run of 64 draws, at every shift, as one number. By chance two are equal in one test of a million.
    bits = masks.numpy()
    runs = np.concatenate([np.packbits(bits[shift : shift - 64]).view(np.uint64) for shift in range(64)])
    assert np.diff(np.sort(runs)).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_dropout_follows_pytorchs_generator_in_any_precision(dtype):
    x, state = torch.ones(7, 33, dtype=dtype), torch.get_rng_state()
    first = Dropout(0.5)(x)
    torch.set_rng_state(state)
    assert torch.equal(Dropout(0.5)(x), first) and not torch.equal(Dropout(0.5)(x), first)
    assert first.dtype == dtype and first.unique().tolist() == [0, 2]


@pytest.mark.parametrize("training", [True, False])
def test_dropout_added_to_a_residual_is_the_two_steps(training):
    dropout, (residual, x) = Dropout(0.3).train(training), torch.randn(2, 3, 20, 32)
    with torch.random.fork_rng():
        expected = residual + 0.5 * dropout(x)
    torch.testing.assert_close(dropout.add_to(residual, x, 0.5), expected)


@pytest.mark.parametrize("frames", [5, 6, 31])
@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "groups"), [(3, 2, 0, 1), (2, 2, 0, 1), (4, 2, 0, 1), (5, 1, 2, 4)]
)
def test_every_route_of_a_convolution_is_pytorchs(kernel, stride, padding, groups, frames):
    conv = torch.nn.Conv1d(4, 4, kernel, stride, padding, groups=groups).double()
    x = torch.randn(2, frames, 4, dtype=torch.float64, requires_grad=True)
    assert_same_with_gradients(convolve_frames(x, conv), conv(x.mT).mT, [x, *conv.parameters()])


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this PyTorch has no oneDNN")
@pytest.mark.parametrize(("sizes", "bias"), [((96, 200), True), ((200, 96), False)])
@pytest.mark.parametrize("frozen", [None, "weight", "input"])
def test_dense_layers_learn_the_same_on_onednn(sizes, bias, frozen, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    layer = torch.nn.Linear(*sizes, bias)
    layer.weight.requires_grad_(frozen != "weight")
    x = torch.randn(160, 3, sizes[0]).transpose(0, 1).requires_grad_(frozen != "input")
    oracle = copy.deepcopy(layer).double()
    train_on_onednn(layer)
    assert layer(x).grad_fn.next_functions[0][0].name() == "_DenseBackward"

    def results(dense, x):
        y = torch.utils.checkpoint.checkpoint(lambda x: dense(x).mul_(2).sin(), x, use_reentrant=False)
        learners = [tensor for tensor in (x, *dense.parameters()) if tensor.requires_grad]
        return [tensor.float() for tensor in (y, *torch.autograd.grad(y.sum(), learners))]

    torch.testing.assert_close(results(layer, x), results(oracle, x.double()), atol=1e-3, rtol=1e-4)


def test_a_convolution_in_chunks_is_that_of_the_clip_up_to_each_chunks_end():
    conv = depthwise_convolution(4, 7, "kernel").double()
    x = torch.randn(2, 12, 4, dtype=torch.float64, requires_grad=True)
    expected = torch.cat([conv(x[:, :end].mT).mT[:, -3:] for end in (3, 6, 9, 12)], dim=1)
    ours = convolve_in_chunks(x, conv, None, torch.tensor([[2, 1, 0] * 4]))
    assert_same_with_gradients(ours, expected, [x, *conv.parameters()])


@pytest.mark.parametrize("frames", [3, 4, 5, 6, 7, 8, 9, 30])
@pytest.mark.parametrize(("clips", "kernel"), [(1, 3), (2, 3), (1, 2)])
@torch.no_grad()
def test_the_routes_for_inference_are_too(clips, kernel, frames):
    conv, x = torch.nn.Conv1d(256, 3, kernel, 2).double(), torch.randn(clips, frames, 256, dtype=torch.float64)
    torch.testing.assert_close(convolve_frames(x, conv), conv(x.mT).mT)


@pytest.mark.parametrize("kernel", [2, 3])
@torch.no_grad()
def test_so_is_the_route_for_half_precision(kernel):
    conv, x = torch.nn.Conv1d(8, 3, kernel, 2), torch.randn(2, 9, 8)
    with torch.autocast("cpu", torch.bfloat16):
        halved = convolve_frames(x, conv)
    torch.testing.assert_close(halved.float(), conv(x.mT).mT, atol=0.03, rtol=0)


@pytest.mark.parametrize("frames", [40, 600])
def test_attention_trains_in_half_precision_as_in_full(frames):
    attention, x = SelfAttention(32, 2), 2 * torch.randn(2, frames, 32)
    valid, results = torch.arange(frames) < torch.tensor([[frames], [7]]), []
    for is_half in (False, True):
        with torch.autocast("cpu", torch.bfloat16, is_half):
            output = attention(x.requires_grad_(), valid).float()
        results.append([output, *torch.autograd.grad(output.square().sum(), x)])
    for full, half in zip(*results, strict=True):
        assert (half - full).norm() < 0.03 * full.norm()


@pytest.mark.parametrize("norm", ["group", "layer"])
@torch.no_grad()
def test_the_waveform_cnn_in_pieces_is_its_layers_on_the_whole_clip(norm):
    cnn = WaveformCNN([8] * 4, [10, 3, 3, 2], [5, 2, 2, 2], True, norm).double()
    cnn.norms[0].bias.normal_()
    for samples in [80, 119, 120, *torch.randint(40_000, 130_000, (6,)).tolist()]:
        x = (speech := torch.randn(1, samples, dtype=torch.float64))[:, None]
        for index, conv in enumerate(cnn.convs):
            x = conv(x)
            if index < len(cnn.norms):
                x = cnn.norms[index](x) if norm == "group" else cnn.norms[index](x.mT).mT
            x = torch.nn.functional.gelu(x)
        torch.testing.assert_close(cnn(speech, torch.tensor([samples]))[0], x.mT)


@pytest.mark.parametrize("kernel", [16, 65])
@pytest.mark.parametrize("frames", [1, 20, 160])
def test_convolutional_positions_are_a_convolution_with_weight_norm(kernel, frames):
    positions, x = ConvolutionalPositions(4, kernel, groups=2), torch.randn(3, frames, 4)
    torch.nn.init.normal_(positions.bias)
    conv = torch.nn.Conv1d(4, 4, kernel, padding=kernel // 2, groups=2)
    torch.nn.utils.parametrizations.weight_norm(conv, dim=2)
    for theirs, ours in zip(conv.parameters(), (positions.bias, positions.magnitude, positions.direction), strict=True):
        theirs.data = ours.data
    torch.testing.assert_close(positions(x), torch.nn.functional.gelu(conv(x.mT).mT[:, :frames]))


@pytest.mark.parametrize("size", [8, 36])
def test_heads_padded_for_a_gpus_kernels_attend_as_before(size):
    heads, mask = torch.randn(3, 2, 4, 9, size, requires_grad=True), torch.arange(9) < torch.tensor([[[[9]]], [[[4]]]])
    expected = torch.nn.functional.scaled_dot_product_attention(*heads, mask)
    assert_same_with_gradients(attend_aligned(*heads, mask, 0.0, False), expected, [heads])


def test_rotary_scores_depend_on_distance_alone():
    query, key = (rotate(torch.randn(8).expand(20, 8), rotary_table(20, 8, "cpu")) for _ in range(2))
    scores = query @ key.T
    torch.testing.assert_close(scores[3:, 3:], scores[:-3, :-3], rtol=0, atol=1e-5)
    assert scores[0].std() > 0.1


def test_layer_drop_skips_its_share_of_layers_in_training_only():
    class AddOne(torch.nn.Module):
        def forward(self, x):
            return x + 1

    stack = LayerStack((AddOne() for _ in range(1000)), layer_drop_rate=0.2)
    assert 750 < stack(torch.zeros(()))[0] < 850 and stack.eval()(torch.zeros(()))[0] == 1000


def test_span_masks_stay_inside_their_clips():
    mask = random_span_mask(torch.tensor([5, 10, 300] * 200), 320, share=0.1, span=10, min_spans=1)
    assert not mask[0::3].any() and mask[1::3, :10].all() and not mask[1::3, 10:].any() and not mask[:, 300:].any()
    assert mask[2::3, :300].float().mean().item() == pytest.approx(0.097, abs=0.01)


def test_wav2vec2_masks_time_and_channels_in_training():
    encoder = Wav2Vec2Encoder(**TINY_WAV2VEC2, mask_time_prob=0.3, mask_channel_prob=0.4, mask_channel_length=4)
    x = encoder.embed(torch.randn(1, 32000, 1), torch.tensor([32000]))[0][0]
    kept = (x != 0).any(dim=0)
    assert 4 <= (~kept).sum() <= 16 and 10 <= (x[:, kept] == encoder.mask_embedding[kept]).all(dim=1).sum() <= 30


def test_wav2vec2_freezes_its_lower_part():
    encoder = Wav2Vec2Encoder(**TINY_WAV2VEC2, freeze_layers=1)
    assert {name[:8] for name, parameter in encoder.named_parameters() if parameter.requires_grad} == {"layers.1"}


@torch.no_grad()
def test_products_on_onednn_take_strided_operands(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    torch.manual_seed(0)
    x, table, total = torch.randn(5, 400), torch.randn(400, 401), torch.randn(5, 400)

    def products():
        return torch.nn.functional.linear(x, table[:, :-1], table[:, -1]), total.addmm(x, table[:, 1:])

    expected = products()
    with onednn_products():
        torch.testing.assert_close(products(), expected, atol=1e-3, rtol=0)
