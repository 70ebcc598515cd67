"""Weights made by the installed FunASR."""

import pytest
import torch
import yaml

from framework.tasks import ASRTask
from framework.train.parameters import load_initial_weights
from helpers import data_flags, last_checkpoint, run, tone_speech, write_files

FRONTEND = dict(n_mels=20, lfr_m=7, lfr_n=6, dither=0.0)
ENCODER = dict(output_size=32, linear_units=24, num_blocks=3, input_layer="pe")


def write_model(folder, **more):
    """A folder as FunASR publishes them. Returns its front end and encoder."""
    from funasr.frontends.wav_frontend import WavFrontend
    from funasr.models.sanm.encoder import SANMEncoder

    torch.manual_seed(0)
    shift, scale = (" ".join(map(str, row.tolist())) for row in (-10 - torch.rand(140), 0.2 + torch.rand(140) / 9))
    statistics = ["<Nnet>", "<Splice> 140 140", "[ 0 ]", "<AddShift> 140 140", f"<LearnRateCoef> 0 [ {shift} ]"]
    statistics += ["<Rescale> 140 140", f"<LearnRateCoef> 0 [ {scale} ]", "</Nnet>"]
    config = dict(model="Paraformer", decoder="ParaformerSANMDecoder", predictor="CifPredictorV2")
    config |= dict(decoder_conf=dict(linear_units=8, num_blocks=1, att_layer_num=1))
    config |= dict(encoder="SANMEncoder", encoder_conf=ENCODER | more, train_conf={})
    config |= dict(frontend="WavFrontend", frontend_conf=FRONTEND)
    write_files(folder, **{"am.mvn": "\n".join(statistics), "config.yaml": yaml.dump(config)})
    encoder = SANMEncoder(140, **config["encoder_conf"]).eval()
    for parameter in encoder.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    weights = {f"encoder.{name}": tensor for name, tensor in encoder.state_dict().items()}
    weights["predictor.cif_output.bias"] = torch.zeros(1)
    torch.save(
        weights if more else {"state_dict": weights, "epoch": 3}, folder / "model.pt"
    )  # both forms are published
    return WavFrontend(str(folder / "am.mvn"), **FRONTEND), encoder


def dialect(folder):
    return ["--config_dialect", "funasr", "--config", folder / "config.yaml"]


@pytest.mark.parametrize("conf", [{}, dict(kernel_size=8, sanm_shfit=2), dict(output_size=140)], ids=str)
@torch.no_grad()
def test_features_and_encoder_outputs_match(conf, tmp_path):
    frontend, encoder = write_model(tmp_path, **conf)
    args = ASRTask.parse_args(dialect(tmp_path))
    args.token_list = ["<blank>", "a"]
    ours = ASRTask.build_model(args).eval()
    load_initial_weights(ours, str(tmp_path), None)
    for count in (400, 1360, 1361, 20000, 28800):
        speech, lengths = torch.from_numpy(tone_speech("abc cab b")[None, :count]), torch.tensor([count])
        features = frontend(speech, lengths)
        expected = encoder(*features)[0]
        torch.testing.assert_close(ours.acoustic.encoder(*features)[0], expected, rtol=0, atol=1e-4)
        torch.testing.assert_close(ours.acoustic(speech, lengths)[0], expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "conf", [dict(pos_conv_depth=3, conv_pos=12), dict(conv_pos=8, layer_norm_first=True)], ids=str
)
@torch.no_grad()
def test_data2vecs_outputs_match(conf, tmp_path):
    from funasr.models.data2vec.data2vec_encoder import Data2VecEncoder

    conf = conf | dict(extractor_mode="layer_norm", feature_grad_mult=0.0, mask_prob=0.65, ema_decay=0.999)
    conf |= dict(encoder_layers=2, encoder_embed_dim=48, encoder_ffn_embed_dim=24)
    theirs = Data2VecEncoder(80, **conf).eval()
    for parameter in theirs.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    torch.save({f"encoder.{name}": tensor for name, tensor in theirs.state_dict().items()}, tmp_path / "model.pt")
    config = dict(encoder="data2vec_encoder", encoder_conf=conf, model_conf=dict(ctc_weight=1.0))
    args = ASRTask.parse_args(dialect(write_files(tmp_path, **{"config.yaml": yaml.dump(config)})))
    args.token_list = ["<blank>", "a"]
    ours = ASRTask.build_model(args).eval()
    load_initial_weights(ours, str(tmp_path), None)
    features = torch.randn(1, 71, 80), torch.tensor([71])
    torch.testing.assert_close(ours.acoustic.encoder(*features)[0], theirs(*features)[0], rtol=0, atol=1e-4)
    assert not any(parameter.requires_grad for parameter in ours.acoustic.encoder.cnn.parameters())


@pytest.mark.parametrize("suffix", ["", ":encoder:encoder", ":::predictor"])
def test_training_starts_from_them(suffix, tones, tmp_path):
    _, encoder = write_model(tmp_path)
    flags = [*dialect(tmp_path), *data_flags(tones, tmp_path / "exp"), "--max_steps", 1, "--freeze_param", "encoder"]
    outcome = run("train", "asr", *flags, "--init_param", f"{tmp_path}/model.pt{suffix}").check()
    assert "only the encoder is loaded, and not: predictor" in outcome.err
    trained = last_checkpoint(tmp_path / "exp")["model"]["acoustic.encoder.layers.2.attention.memory.weight"]
    assert torch.equal(trained, encoder.encoders[1].self_attn.fsmn_block.weight)


def test_other_sizes_and_damaged_statistics_are_refused(tones, tmp_path):
    write_model(tmp_path)
    flags = ["train", "asr", *dialect(tmp_path), "--init_param", tmp_path]
    run(*flags, *data_flags(tones, tmp_path / "a"), "--encoder_conf", "kernel_size=5").refused("wrong shape")
    (tmp_path / "am.mvn").write_text("<AddShift> [ 1 2 ]")
    run(*flags, *data_flags(tones, tmp_path / "b")).refused("am.mvn", "<Rescale>")
