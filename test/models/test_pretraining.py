"""The two self-supervised objectives."""

import argparse
import copy

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from transformers.models.wav2vec2.modeling_wav2vec2 import _compute_mask_indices, _sample_negative_indices

from framework.config.conf import conf_parameters
from framework.encoders import AbsEncoder, encoder_choices
from framework.interop.sources import open_model
from framework.models.acoustic import AcousticModel
from framework.models.ssl.data2vec import Data2Vec
from framework.models.ssl.wav2vec2 import Wav2Vec2
from framework.tasks import SSLTask
from helpers import TINY_WAV2VEC2

NO_DROPOUT = dict(hidden_dropout=0, attention_dropout=0, activation_dropout=0, layerdrop=0)
SHAPE = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48, conv_dim=[16] * 7)
XLSR = dict(feat_extract_norm="layer", do_stable_layer_norm=True, conv_bias=True)


def tiny(objective, encoder="conformer", **model_conf):
    keys = conf_parameters(encoder_choices.get_class(encoder))[0]
    conf = {key: value for key, value in TINY_WAV2VEC2.items() if key in keys}
    conf |= {"hidden_size": 16} if encoder == "rnn" else {}
    conf |= {"conv_channels": [16, 16]} if encoder == "data2vec_encoder" else {}
    conf |= {key: 0.0 for key in keys if key.endswith("_rate")}
    args = SSLTask.parse_args(["--model", objective, "--encoder", encoder])
    torch.manual_seed(0)
    return SSLTask.build_model(argparse.Namespace(**vars(args) | {"encoder_conf": conf, "model_conf": model_conf}))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("family", [{}, XLSR])
@pytest.mark.parametrize("entries", [320, 3])  # with few, many negatives equal their positive
def test_losses_and_gradients_match_transformers(tmp_path, monkeypatch, training, family, entries):
    torch.manual_seed(0)
    np.random.seed(0)
    config = transformers.Wav2Vec2Config(**SHAPE, **NO_DROPOUT, **family, num_codevectors_per_group=entries)
    theirs = transformers.Wav2Vec2ForPreTraining(config).train(training)
    theirs.save_pretrained(tmp_path)
    stored = open_model(tmp_path)
    stored.config["model_conf"] |= dict(feature_penalty_weight=0, feature_grad_mult=1)
    stored.config |= dict(normalize=None, normalize_conf={})
    stored.weights["temperature"] = torch.tensor(2.0)
    ours = SSLTask.restore_model(stored, tmp_path).train(training)

    speech = torch.randn(3, 24000)
    mask = _compute_mask_indices((3, 74), 0.65, 10)
    negatives = torch.from_numpy(_sample_negative_indices((3, 74), 100, mask)).long()
    monkeypatch.setattr(ours, "draw_mask", lambda *_: torch.from_numpy(mask))
    monkeypatch.setattr(ours, "draw_negatives", lambda _: negatives % 74)
    gumbel = torch.nn.functional.gumbel_softmax
    monkeypatch.setattr(torch.nn.functional, "gumbel_softmax", lambda *a, **k: torch.manual_seed(1) and gumbel(*a, **k))
    expected = theirs(speech, mask_time_indices=torch.from_numpy(mask), sampled_negative_indices=negatives)
    loss, stats, weight = ours(speech, torch.tensor([24000] * 3))

    assert weight == mask.sum()
    for mean, total in zip(
        (loss, stats["loss_contrastive"], stats["loss_diversity"]),
        (expected.loss, expected.contrastive_loss, expected.diversity_loss),
        strict=True,
    ):
        torch.testing.assert_close(mean * weight, total, rtol=1e-4, atol=0)
    (loss * weight + expected.loss).backward()
    first_convs = ours.acoustic.encoder.cnn.convs[0], theirs.wav2vec2.feature_extractor.conv_layers[0].conv
    for own, other in (first_convs, (ours.project_targets, theirs.project_q)):
        assert (own.weight.grad - other.weight.grad).norm() < 1e-3 * other.weight.grad.norm()


@pytest.fixture(scope="module")
def contrastive():
    return tiny("wav2vec2", num_negatives=20, mask_length=4)


@given(st.lists(st.integers(1, 60), min_size=1, max_size=5), st.integers(0, 99))
def test_masks_and_negatives_come_from_valid_frames_of_the_same_clip(contrastive, lengths, seed):
    torch.manual_seed(seed)
    mask = contrastive.draw_mask(torch.tensor(lengths), max(lengths) + 3)
    negatives = contrastive.draw_negatives(mask)
    for row, length in enumerate(lengths):
        assert not mask[row, length:].any() and mask[row].any() == (length >= 4)
        for frame in mask[row].nonzero().flatten():
            assert mask[row, negatives[row, frame]].all() and frame not in negatives[row, frame]


def test_negatives_are_uniform_over_the_other_hidden_frames():
    mask = torch.tensor([[0, 1, 1, 0, 1, 0, 1]]).bool()
    counts = tiny("wav2vec2", num_negatives=9000).draw_negatives(mask)[0, 2].bincount()
    torch.testing.assert_close(counts / 9000, torch.tensor([0, 1, 0, 0, 1, 0, 1]) / 3, rtol=0, atol=0.02)


@pytest.mark.parametrize("objective", ["wav2vec2", "data2vec"])
@pytest.mark.parametrize("encoder", encoder_choices.choices())
def test_every_encoder_gets_gradients_and_padding_reaches_no_loss(objective, encoder):
    model, speech, lengths = (
        tiny(objective, encoder, mask_length=3),
        torch.randn(3, 20000),
        torch.tensor([20000, 12345, 200]),
    )
    results = []
    for padding in (0, 1000):
        speech[1, 12345:], speech[2, 200:] = padding * torch.randn(7655), padding
        torch.manual_seed(1)
        results.append(model(speech, lengths))
    loss, stats, _ = results[1]
    assert loss.item() == pytest.approx(results[0][0].item(), rel=1e-5)
    assert list(stats["dropped"]) == [2]
    loss.backward()
    gradients = [p.grad for p in model.acoustic.parameters()]
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)


class Strided(AbsEncoder):
    """Has no masking point, and gives a frame for each three of its input."""

    def __init__(self):
        super().__init__()
        self.conv, self.inputs = torch.nn.Conv1d(1, 8, 3, stride=3), []

    def output_size(self):
        return 8

    def forward(self, xs_pad, ilens, prev_states=None):
        self.inputs.append(xs_pad)
        return self.conv(xs_pad.mT).mT, ilens // 3, None


@pytest.mark.parametrize("objective", [Wav2Vec2, Data2Vec])
def test_without_a_masking_point_the_input_of_exactly_the_scored_frames_is_hidden(objective):
    model = objective(AcousticModel(encoder := Strided(), sample_rate=1000))
    speech, lengths = torch.randn(2, 301), torch.tensor([301, 200])
    mask = model.encode_masked(speech[:, :, None], lengths).mask
    hidden = (encoder.inputs[-1] == model.mask_embedding)[:, :300].view(2, 100, 3)
    assert mask.any() and torch.equal(hidden.all(dim=2)[:, :66], mask[:, :66]) and not mask[1, 66:].any()
    assert model(speech, lengths)[0].isfinite()


def test_the_feature_penalty_and_the_gradient_scale_act_on_the_convolutions_alone():
    speech, lengths, gradients = torch.randn(2, 9000), torch.tensor([9000, 9000]), []
    for factor in (1.0, 0.1):
        model = tiny("wav2vec2", "wav2vec2", feature_grad_mult=factor)
        loss, stats, _ = model(speech, lengths)
        loss.backward()
        encoder = model.acoustic.encoder
        gradients.append((encoder.cnn.convs[3].weight.grad, encoder.projection.weight.grad))
    torch.testing.assert_close(gradients[1], (0.1 * gradients[0][0], gradients[0][1]))
    penalty = encoder.cnn(model.acoustic.features(speech, lengths)[0][..., 0], lengths)[0].square().mean()
    torch.testing.assert_close(loss, stats["loss_contrastive"] + 0.1 * stats["loss_diversity"] + 10 * penalty)


def test_the_temperature_falls_geometrically_to_its_floor():
    for conf, step, expected in [({}, 350, 1.0), ({}, 900, 0.5), (dict(gumbel_decay=0.999), 100, 2 * 0.999**100)]:
        (model := tiny("wav2vec2", **conf)).after_step(step, total_steps=1000)
        assert model.temperature.item() == pytest.approx(expected)


def test_data2vec_regresses_to_the_mean_of_the_teachers_normalised_top_layers(monkeypatch):
    model = tiny("data2vec", "data2vec_encoder", average_top_k_layers=2, ema_decay=0.8, ema_end_decay=0.9).eval()
    before = copy.deepcopy(model.teacher.state_dict())
    for parameter in model.acoustic.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.after_step(5, total_steps=100)  # half way from the first decay to the last
    for name, student in model.acoustic.encoder.state_dict().items():
        torch.testing.assert_close(model.teacher.state_dict()[name], 0.85 * before[name] + 0.15 * student)

    speech, lengths, mask = torch.randn(1, 16000), torch.tensor([16000]), torch.arange(25)[None] % 5 < 2
    monkeypatch.setattr(model, "draw_mask", lambda *_: mask)
    features, encoder = model.acoustic.features(speech, lengths), model.acoustic.encoder
    target = sum(torch.nn.functional.instance_norm(x.mT).mT for x in model.teacher.layer_outputs(*features)[0]) / 2
    frames, counts = encoder.embed(*features)
    frames[mask] = encoder.mask_embedding
    expected = torch.nn.functional.mse_loss(
        model.predict(encoder.run_layers(frames, counts, False)[0])[mask], target[mask]
    )
    torch.testing.assert_close(model(speech, lengths)[0], expected)
    assert not model.train().teacher.training


def test_collapse_is_named():
    speech, lengths = torch.randn(2, 32000), torch.tensor([32000, 32000])

    def diagnosis(model):
        loss, stats, _ = model.eval()(speech, lengths)
        return loss, stats, model.diagnose({k: v.item() for k, v in stats.items() if isinstance(v, torch.Tensor)})

    contrastive, regressive = tiny("wav2vec2"), tiny("data2vec", average_top_k_layers=1)
    for model in (contrastive, regressive):
        model.initialize([dict(speech=speech, speech_lengths=lengths)])
        assert diagnosis(model)[2] is None
    contrastive.quantizer.scores.bias.data[[0, 320]] = 1e4
    _, stats, words = diagnosis(contrastive)
    assert "codebook has collapsed" in words
    assert (stats["loss_contrastive"], stats["accuracy"], stats["codebook_perplexity"].round()) == (0, 0, 2)
    regressive.teacher.norm.weight.data.zero_()
    assert "targets barely change" in diagnosis(regressive)[2]
