import pytest
import torch
import transformers

from framework import UserError
from framework.interop.sources import open_model
from framework.tasks import ASRTask
from framework.tasks.acoustic import build_acoustic_model
from helpers import tone_speech


def assert_matches(name, theirs, samples):
    stored = open_model(name)
    ours = build_acoustic_model(ASRTask.stored_args(stored, name)).eval()
    ours.load_state_dict({key.removeprefix("acoustic."): tensor for key, tensor in stored.weights.items()})
    speech = tone_speech("abc ca" * 25)[:samples]
    features = transformers.WhisperFeatureExtractor()(speech, sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        our_features, frames = ours.features(torch.from_numpy(speech)[None], torch.tensor([samples]))
        features = features[:, :, : frames.item()]
        # The last frames of a full 30 s are reflected there, and followed by silence here.
        torch.testing.assert_close(our_features[:, :-2], features.mT[:, :-2], rtol=0, atol=1e-3)
        torch.testing.assert_close(ours.encoder(features.mT, frames)[0], theirs(features)[0], rtol=0, atol=2e-3)


def test_a_short_clip_matches_a_model_made_for_just_that_length(tmp_path):
    torch.manual_seed(0)
    shape = dict(d_model=24, encoder_layers=2, decoder_layers=1, encoder_ffn_dim=32, decoder_ffn_dim=8, init_std=0.2)
    model = transformers.WhisperModel(transformers.WhisperConfig(**shape, max_source_positions=50)).eval()
    model.save_pretrained(tmp_path)
    assert_matches(tmp_path, model.encoder, 16000 - 160)


def test_the_real_whisper_tiny_matches(hub_model):
    folder = hub_model("openai/whisper-tiny")
    theirs = transformers.WhisperModel.from_pretrained(folder).encoder.eval()
    # The checkpoint's table is these sinusoids rounded to 16 bits. Ours are computed, so that they cover any length.
    exact = transformers.models.whisper.modeling_whisper.sinusoids(1500, 384)
    torch.testing.assert_close(theirs.embed_positions.weight.data, exact, rtol=0, atol=5e-4)
    theirs.embed_positions.weight.data = exact
    assert_matches(folder, theirs, 30 * 16000 - 160)


def test_other_kinds_of_model_are_named(tmp_path):
    transformers.HubertConfig().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="'hubert' model"):
        open_model(tmp_path)
