"""A clip's result never depends on its batch. This runs over whatever is registered."""

import argparse

import pytest
import torch

from framework.config.conf import conf_parameters
from framework.decoders import decoder_choices
from framework.encoders import AbsEncoder, check_padding_contract, encoder_choices
from framework.frontends import frontend_choices
from framework.layers import normalize_choices, postencoder_choices, preencoder_choices, specaug_choices
from helpers import TINY_WAV2VEC2

SMALL = {**TINY_WAV2VEC2, "subsampling_channels": 4, "hidden_size": 16, "cgmlp_linear_units": 24}
SMALLER = {"data2vec_encoder": dict(conv_channels=[16, 16])}
WAVEFORM_ENCODERS = {"wav2vec2"}
VARIANTS = [
    ("conformer", dict(num_blocks=4, half_rate_blocks=2)),
    ("whisper", dict(pool_after=1)),
    ("wav2vec2", dict(conv_norm="layer", conv_bias=True, normalize_before=True)),
    ("wav2vec2", dict(variant="wavlm", adapter_size=4, projection_norm=False)),
    *(("conformer", dict(input_layer=kind)) for kind in ("linear", "conv2d2", "conv2d6", "conv2d8")),
    *(("conformer", dict(classic=True, positions=kind)) for kind in ("absolute", "relative", "relative_legacy")),
    *(("transformer", dict(classic=True, input_layer=kind)) for kind in ("conv2d2", "conv2d6", "conv2d8")),
    ("conformer", dict(cgmlp_kernels=[3, 15], cgmlp_linear_units=16)),
    ("e_branchformer", dict(classic=True, merge_conv_kernel=31)),
    ("rnn", dict(rnn_type="gru", subsample=[3])),
    ("rnn", dict(bidirectional=False)),
    ("sensevoice", dict(tp_blocks=1)),
    ("data2vec_encoder", dict(position_layers=3, position_kernel=4)),
    ("sanm", dict(memory_kernel=6, memory_shift=3)),
    ("sanm_chunk_opt", dict(chunk_size=5, history=0, look_ahead=0)),
]
ENCODERS = [(name, {}) for name in encoder_choices.choices()] + VARIANTS
FRONTENDS = [(name, {}) for name in frontend_choices.classes]
FRONTENDS += [("log_mel", dict(classic=True)), ("kaldi_fbank", dict(stack_frames=7, stack_stride=6))]
TRANSFORMS = (normalize_choices, preencoder_choices, postencoder_choices)


def build(choices, name, conf=(), **given):
    """A small instance with random weights, and nothing random left in training."""
    torch.manual_seed(0)
    keys = conf_parameters(choices.get_class(name))[0].keys() - given.keys()
    settings = {key: value for key, value in SMALL.items() if key in keys} | SMALLER.get(name, {}) | dict(conf)
    settings |= {key: 0.0 for key in keys if key.endswith(("_rate", "_prob"))}
    part = choices.build(argparse.Namespace(**{choices.name: name, f"{choices.name}_conf": settings}), **given)
    for parameter in part.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return part


def assert_batch_does_not_matter(part, lengths, *frame_shape):
    clips = [torch.randn(length, *frame_shape) for length in lengths]
    batch = 1000 * torch.randn(len(clips), max(lengths) + 3, *frame_shape)
    for row, clip in enumerate(clips):
        batch[row, : len(clip)] = clip
    together, counts = part(batch, torch.tensor(lengths))[:2]
    assert together.shape[-1] == part.output_size()
    for row, clip in enumerate(clips):
        alone, count = part(clip[None], torch.tensor([len(clip)]))[:2]
        assert count.item() == counts[row] == alone.shape[1] > 0
        torch.testing.assert_close(together[row, : count.item()], alone[0], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("name", "conf"), ENCODERS, ids=str)
def test_encoders(name, conf, monkeypatch):
    size, per_second = (1, 16000) if name in WAVEFORM_ENCODERS else (80, 100)
    encoder = build(encoder_choices, name, conf, input_size=size)
    lengths = [int(0.7 * per_second), 20 * per_second, 1, 2, per_second + 1, per_second + 3]
    # Randomness in training would excuse it from a rule.
    monkeypatch.setattr("framework.encoders.padding_contract._random_states", lambda: b"")
    check_padding_contract(encoder, size, lengths)


def test_the_streaming_conformer_in_chunks():
    encoder = build(encoder_choices, "streaming_conformer", input_size=80)
    encoder.use_chunks(3)
    check_padding_contract(encoder, 80, [70, 1, 2, 101, 103])


@pytest.mark.parametrize("training", [False, True])
def test_the_encoder_for_several_microphones_on_one(training):
    encoder = build(encoder_choices, "mfcca_enc", input_size=80).train(training)
    assert_batch_does_not_matter(encoder, [70, 2000, 1, 2, 101, 103], 80)


def test_a_nan_stays_in_its_clip_in_wide_layers_too():
    conf = dict(output_size=768, linear_units=3072, num_blocks=1, attention_heads=12)
    x = torch.randn(2, 256, 80)
    x[0] = torch.nan
    out, _, _ = build(encoder_choices, "sanm", conf, input_size=80)(x, torch.tensor([256, 256]))
    assert out[1].isfinite().all()


@pytest.mark.parametrize("norm", ["group", "layer"])
def test_the_waveform_cnn_on_a_whole_batch_as_a_gpu_runs_it(norm):
    cnn = build(encoder_choices, "wav2vec2", dict(conv_norm=norm), input_size=1).cnn
    speech, lengths = torch.randn(2, 9000), torch.tensor([9000, 3001])
    speech[1, 3001:] *= 1000
    expected, frames = cnn(speech, lengths)
    torch.testing.assert_close(
        cnn.convolve(speech, lengths)[1, : frames[1]], expected[1, : frames[1]], rtol=0, atol=1e-4
    )


def test_batch_norm_leaves_out_the_padding():
    encoder = build(encoder_choices, "conformer", dict(cnn_module_norm="batch"), input_size=20)
    x, lengths = torch.randn(2, 200, 20), torch.tensor([60, 33])
    tight, loose = (encoder(batch, lengths)[0][1, :9] for batch in (x[:, :60], x))
    torch.testing.assert_close(tight, loose, rtol=0, atol=1e-4)
    assert_batch_does_not_matter(encoder.eval(), [70, 500, 1], 20)


@pytest.mark.parametrize(("name", "conf"), FRONTENDS, ids=str)
def test_frontends(name, conf, small_xlsr):
    conf = dict(model=str(small_xlsr), layers=[1, 2]) if name in ("pretrained", "layer_sum") else conf
    assert_batch_does_not_matter(
        build(frontend_choices, name, conf, sample_rate=16000), [11200, 320000, 1, 159, 160, 161]
    )


@pytest.mark.parametrize(("choices", "name"), [(c, name) for c in TRANSFORMS for name in c.choices() if name])
def test_transforms(choices, name):
    assert_batch_does_not_matter(build(choices, name, input_size=8), [70, 2000, 1], 8)


@pytest.mark.parametrize("name", specaug_choices.classes)
def test_specaug_masks_by_a_clips_own_length_and_only_in_training(name):
    specaug, lengths = build(specaug_choices, name, input_size=80), torch.tensor([100, 4000] * 8)
    hidden_frames = (specaug(torch.ones(16, 4000, 80), lengths)[0] == 0).all(dim=2)
    assert 0 < hidden_frames[::2].sum(dim=1).max() <= 20 and not hidden_frames[::2, 100:].any()
    assert_batch_does_not_matter(specaug.eval(), [70, 2000], 80)


@pytest.mark.parametrize("name", decoder_choices.classes)
def test_decoders_see_neither_padding_nor_later_tokens(name):
    decoder = build(decoder_choices, name, vocab_size=9, encoder_output_size=16)
    memory, tokens = torch.randn(2, 30, 16), torch.randint(9, (2, 7))
    memory[0, 11:] *= 1000
    alone = decoder(memory[:1, :11], torch.tensor([11]), tokens[:1, :4])
    torch.testing.assert_close(decoder(memory, torch.tensor([11, 30]), tokens)[:1, :4], alone, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", encoder_choices.choices())
def test_layer_outputs_and_the_masking_point(name):
    size, length = (1, 4000) if name in WAVEFORM_ENCODERS else (80, 40)
    encoder = build(encoder_choices, name, input_size=size).eval()
    first, second, lengths = torch.randn(1, length, size), torch.randn(1, length, size), torch.tensor([length])
    layers, _ = encoder.layer_outputs(first, lengths)
    assert len(layers) == 2 and torch.equal(layers[-1], encoder(first, lengths)[0])
    hidden = [encoder.layer_outputs(x, lengths, lambda frames, *_: torch.ones_like(frames))[0] for x in (first, second)]
    assert torch.equal(hidden[0][-1], hidden[1][-1])


def test_the_base_class_falls_back_to_the_input_and_the_last_layer():
    class Doubler(AbsEncoder):
        def output_size(self):
            return 1

        def forward(self, xs_pad, ilens, prev_states=None):
            return 2 * xs_pad, ilens, None

    layers, _ = Doubler().layer_outputs(torch.ones(1, 2, 1), torch.tensor([2]), lambda x, _: x + 1)
    assert [layer.flatten().tolist() for layer in layers] == [[4, 4]]
