import pytest
import torch
from torchaudio.compliance import kaldi

from framework.encoders.rnn import RNNEncoder
from framework.frontends.kaldi_fbank import KaldiFbank
from framework.layers.attention import SelfAttention
from framework.layers.norms import MaskedBatchNorm
from framework.layers.specaug import SpecAug
from framework.tasks import ASRTask
from helpers import ROOT, data_flags, read_log, run

SMALL = {
    "sanm": "{output_size: 32, linear_units: 48, num_blocks: 2}",
    "rnn": "{output_size: 32, hidden_size: 32, num_blocks: 2}",
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", SMALL)  # sanm_chunk_opt learns in the tests of streaming
def test_the_example_configs_learn(name, tones, tmp_path):
    flags = ["--config", ROOT / f"egs/fsdd/asr/conf/{name}.yaml", "--encoder_conf", SMALL[name], "--token_type", "char"]
    flags += ["--max_steps", 150, "--max_epoch", "none", "--valid_interval", 150, "--batch_size", 8, "--speed_perturb"]
    flags += ["--specaug", "none", "--optim_conf", "lr=1e-2", "--use_tensorboard", "false"]
    run("train", "asr", *data_flags(tones, tmp_path), *flags).check()
    assert read_log(tmp_path, "valid")[-1]["cer"] < 0.2


@pytest.mark.parametrize(
    "name",
    [
        "transformer",
        "sanm",
        "sanm_chunk_opt",
        "rnn",
        "whisper",
        "wav2vec2",
        "e_branchformer",
        "branchformer",
        "streaming_conformer",
    ],
)
def test_the_example_configs_are_of_one_size(name):
    def parameters(config):
        args = ASRTask.parse_args(["--config", ROOT / f"egs/fsdd/asr/conf/{config}.yaml"])
        args.token_list = ["<blank>", "a"]
        return args.encoder, sum(parameter.numel() for parameter in ASRTask.build_model(args).parameters())

    assert parameters(name) == (name, pytest.approx(parameters("conformer")[1], rel=0.25))


@pytest.mark.parametrize(("rate", "window"), [(16000, "povey"), (8000, "hamming"), (22050, "hanning")])
def test_the_filter_bank_matches_kaldis(rate, window):
    speech = 0.1 * torch.randn(1, 9000) + 0.05
    expected = kaldi.fbank(speech * 2**15, num_mel_bins=40, sample_frequency=rate, window_type=window)
    ours = KaldiFbank(rate, 40, window, dither=0)(speech, torch.tensor([9000]))[0][0]
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-3)


def test_dither_is_the_mean_power_of_kaldis_noise():
    silence = torch.zeros(1, 400_000)
    expected = kaldi.fbank(silence, num_mel_bins=23, dither=2.0).exp().mean(dim=0).log()
    ours = KaldiFbank(n_mels=23, dither=2.0)(silence[:, :400], torch.tensor([400]))[0][0, 0]
    torch.testing.assert_close(ours, expected, rtol=0, atol=0.1)


def test_the_rnn_matches_a_packed_bidirectional_lstm():
    encoder = RNNEncoder(5, output_size=6, hidden_size=7, num_blocks=1, subsample=(2,)).eval()
    layer, oracle = encoder.layers[0], torch.nn.LSTM(5, 7, batch_first=True, bidirectional=True)
    forward, backward = (direction.state_dict() for direction in layer.directions)
    oracle.load_state_dict(forward | {f"{name}_reverse": tensor for name, tensor in backward.items()})
    x = torch.randn(2, 12, 5)
    expected = layer.norm(layer.projection(oracle(x[1:, :7])[0][0, ::2]))
    torch.testing.assert_close(encoder(x, torch.tensor([12, 7]))[0][1, :4], expected)


def test_masked_batch_norm_matches_pytorchs_on_the_valid_frames_and_survives_an_overflow():
    ours, oracle = MaskedBatchNorm(3), torch.nn.BatchNorm1d(3)
    x, valid = torch.randn(2, 9, 3) * 3 + 5, torch.arange(9) < torch.tensor([[9], [4]])
    torch.testing.assert_close(ours(x, valid)[valid], oracle(x[valid]))
    ours(x * torch.inf, valid)
    torch.testing.assert_close(ours.eval()(x, valid)[valid], oracle.eval()(x[valid]))


def test_attention_with_dropout_averages_to_the_fused_kernels_result():
    attention, x, valid = SelfAttention(8, 2, 0.2), torch.randn(1, 6, 8) * 3, torch.arange(6)[None] < 4
    dropped = attention(x.expand(4000, -1, -1), valid.expand(4000, -1))
    torch.testing.assert_close(dropped.mean(dim=0), attention.eval()(x, valid)[0], rtol=0, atol=0.03)
    assert dropped.std(dim=0).min() > 0.03


def test_the_time_warp_keeps_order_and_ends_and_stays_in_its_window():
    ramp, lengths = torch.arange(60.0).repeat(200, 1), torch.tensor([40, 60, 12, 1] * 50)
    warped = SpecAug(1, 0, 0, 0, 0, time_warp_window=5)(ramp[:, :, None], lengths)[0][:, :, 0]
    for row, length in zip(warped, lengths.tolist(), strict=True):
        assert row[0] == 0 and row[length - 1] == length - 1 and (row[:length].diff() > 0).all()
    assert 4 < (warped - ramp)[::4, :40].abs().max() <= 5


def test_masks_of_fixed_width_repeat_in_each_stacked_frame():
    specaug = SpecAug(30, 1, 0, 1, 0, max_freq_mask_width=4, max_time_mask_width=7, stack_frames=3)
    hidden = specaug(torch.ones(300, 50, 30), torch.full((300,), 50))[0] == 0
    bands = hidden.all(dim=1).view(300, 3, 10)
    assert hidden.all(dim=2).sum(dim=1).max() == 7 and bands.sum(dim=2).max() == 4 and (bands == bands[:, :1]).all()
