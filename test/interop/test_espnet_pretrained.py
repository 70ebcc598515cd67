"""ESPnet configs that start from a pretrained model: the S3PRL front end, and Whisper."""

import pytest
import torch
import transformers
import yaml

from framework import UserError, load
from framework.interop import sources
from framework.interop.layer_sum_frontend import LayerSumFrontend
from framework.models.storage import read_weights
from framework.tasks import ASRTask
from helpers import RATE, data_flags, run, tone_speech, write_whisper

SPEECH = tone_speech("abc ca")
CONFIG = dict(encoder="transformer", encoder_conf=dict(output_size=8, linear_units=8, num_blocks=1), token_type="char")
CONFIG |= dict(preencoder="linear", preencoder_conf=dict(input_size=32, output_size=20), model_conf=dict(ctc_weight=1))
CONFIG |= dict(frontend="s3prl", freeze_param=["frontend.upstream"], batch_size=2, use_tensorboard=False)


def s3prl(upstream, **more):
    return CONFIG | dict(frontend_conf=dict(frontend_conf=upstream, download_dir="./hub", **more))


def flags_for(folder, config):
    (folder / "theirs.yaml").write_text(yaml.dump(config))
    return ["--config_dialect", "espnet", "--config", folder / "theirs.yaml", "--device", "cpu"]


def their_states(folder):
    """As S3PRL gives them: with the last frame repeated, to one for each 320 samples begun."""
    speech = transformers.Wav2Vec2FeatureExtractor()(SPEECH, sampling_rate=RATE, return_tensors="pt").input_values
    output = transformers.AutoModel.from_pretrained(folder)(speech, output_hidden_states=True)
    states = torch.stack([*output.hidden_states[:-1], output.last_hidden_state])
    return torch.cat([states, states[:, :, -1:]], dim=2)


@pytest.mark.parametrize("layers", [(), (0,), (-1,)])
def test_the_sum_of_layers(small_xlsr, layers):
    frontend, states = LayerSumFrontend(model=str(small_xlsr), layers=layers).train(), their_states(small_xlsr)
    torch.nn.init.normal_(frontend.layer_weights)
    expected = torch.einsum("l,lbtd->btd", frontend.layer_weights.softmax(0), states[list(layers or range(3))])
    features, frames = frontend(torch.from_numpy(SPEECH)[None], torch.tensor([len(SPEECH)]))
    torch.testing.assert_close(features, expected, rtol=0, atol=1e-4)
    assert frames.item() == len(SPEECH) / 320


@pytest.mark.parametrize("frozen", [["frontend.upstream"], []])
def test_an_s3prl_config_trains_the_shares_and_what_is_not_frozen(small_xlsr, tones, tmp_path, frozen):
    config = s3prl(dict(upstream="hf_wav2vec2_custom", path_or_url=str(small_xlsr)), multilayer_feature=True)
    flags = flags_for(tmp_path, config | dict(freeze_param=frozen))
    folder = ASRTask.train(*flags, *data_flags(tones, tmp_path / "exp"), max_steps=1)
    weights, name = read_weights(folder / "model.safetensors"), "encoder.projection.weight"
    assert weights["acoustic.frontend.layer_weights"].count_nonzero() == 3
    assert weights["acoustic.preencoder.linear.weight"].shape == (20, 32)
    assert (f"acoustic.frontend.base.{name}" in weights) != bool(frozen)
    base = load(folder, "cpu").model.acoustic.frontend.for_export().base
    assert torch.equal(base.state_dict()[name], sources.open_model(small_xlsr).weights[f"acoustic.{name}"]) == bool(
        frozen
    )


def test_an_s3prl_experiment_opens(small_xlsr, tmp_path):
    from espnet2.asr.ctc import CTC
    from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
    from espnet2.asr.preencoder.linear import LinearProjection

    parts = dict(preencoder=LinearProjection(32, 20), encoder=TransformerEncoder(20, **CONFIG["encoder_conf"]))
    theirs, shares = torch.nn.ModuleDict(parts | dict(ctc=CTC(4, 8))).eval(), torch.randn(3)
    torch.save(theirs.state_dict() | {"frontend.featurizer.weights": shares}, tmp_path / "valid.acc.ave.pth")
    config = s3prl(dict(upstream="hf_wav2vec2_custom", path_or_url=str(small_xlsr)), multilayer_feature=True)
    config |= dict(token_list=["<blank>", "<unk>", "a", "<sos/eos>"], normalize=None)
    (tmp_path / "config.yaml").write_text(yaml.dump(config))
    features = torch.einsum("l,lbtd->btd", shares.softmax(0), their_states(small_xlsr))
    expected = theirs.encoder(*theirs.preencoder(features, torch.tensor([features.shape[1]])))[0][0]
    frames = load(tmp_path, "cpu").encode((SPEECH, RATE))
    torch.testing.assert_close(torch.as_tensor(frames), expected, rtol=0, atol=1e-4)

    (tmp_path / "config.yaml").write_text(yaml.dump(config | dict(freeze_param=[])))
    with pytest.raises(UserError, match="fine-tuned S3PRL upstream"):
        load(tmp_path)


def test_upstream_names_are_found_on_the_hub_or_refused(tmp_path):
    conf = ASRTask.parse_args(flags_for(tmp_path, s3prl(dict(upstream="wavlm_large")))).frontend_conf
    assert conf == dict(model="microsoft/wavlm-large", layers=[-1], normalize_layers=False, trainable=False)
    funasr = yaml.dump(s3prl(dict(upstream="hubert")) | dict(preencoder=None, batch_type="length", batch_bins=100))
    (tmp_path / "funasr.yaml").write_text(funasr)
    assert ASRTask.parse_args(["--config_dialect", "funasr", "--config", tmp_path / "funasr.yaml"]).batch_bins == 32000
    run("train", "asr", *flags_for(tmp_path, s3prl(dict(upstream="apc")))).refused("upstream: apc", "hubert_base")
    own_file = s3prl(dict(upstream="wav2vec2_url", path_or_url="mine.pt"))
    run("train", "asr", *flags_for(tmp_path, own_file)).refused("path_or_url: mine.pt", "hf_wav2vec2_custom")


def test_a_whisper_config_fine_tunes_the_whole_model(tones, tmp_path, monkeypatch):
    write_whisper(tmp_path / "openai/whisper-medium")
    monkeypatch.chdir(tmp_path)
    masks = dict(use_specaug=True, specaug_conf=dict(time_mask_width_ratio_range=[0.0, 0.12]))
    config = dict(encoder="whisper", encoder_conf=dict(whisper_model="medium", **masks), frontend=None, input_size=1)
    config |= dict(decoder="whisper", decoder_conf=dict(whisper_model="medium"), normalize=None, use_lora=True)
    config |= dict(model_conf=dict(ctc_weight=0.0, lsm_weight=0.1), preprocessor_conf=dict(tokenizer_language="zh"))
    config |= dict(
        lora_conf=dict(rank=4), optim="adamw", optim_conf=dict(lr=5e-4), batch_type="numel", batch_bins=90_000
    )
    ASRTask.train(*flags_for(tmp_path, config), *data_flags(tones, tmp_path / "exp"), max_steps=1)
    ours = yaml.safe_load((tmp_path / "exp/config.yaml").read_text())
    assert (ours["model"], ours["language"], ours["lora_rank"], ours["optim_conf"]["lr"]) == ("whisper", "zh", 4, 5e-4)
    assert (ours["model_conf"]["lsm_weight"], ours["model_conf"]["window_seconds"]) == (0.1, 3)
    assert ours["specaug_conf"]["max_time_mask_ratio"] == 0.12
    run("train", "asr", *flags_for(tmp_path, config), "--model_conf", "ctc_weight=0.3").refused("must be 0")
