import numpy as np
import pytest
import torch

from framework import load
from framework.encoders.mfcca import CrossChannelAttention, MFCCAEncoder
from helpers import run, tone_speech, tone_text, train, write_files, write_wav


@pytest.mark.parametrize("training", [False, True])
def test_neither_padding_nor_a_neighbours_channels_move_a_clip(training):
    torch.manual_seed(0)
    encoder = MFCCAEncoder(8, 16, 2, 16, 2, dropout_rate=0, fusion_channels=4, channel_drop_rate=0).train(training)
    clips = [torch.randn(*shape, 8) for shape in ((70, 2), (200, 6), (1, 3), (33, 1))]
    batch = 1000 * torch.randn(4, 203, 6, 8)
    for row, clip in enumerate(clips):
        batch[row, : len(clip)] = torch.nn.functional.pad(clip, (0, 0, 0, 6 - clip.shape[1]))
    together, counts, _ = encoder(batch, torch.tensor(list(map(len, clips))))
    for row, clip in enumerate(clips):
        alone, _, _ = encoder(clip[None], torch.tensor([len(clip)]))
        torch.testing.assert_close(together[row, : counts[row]], alone[0], rtol=0, atol=1e-4)
    torch.testing.assert_close(encoder(clip[None, :, 0], torch.tensor([33]))[0], alone)


def test_a_frame_attends_to_all_channels_of_its_neighbours_as_pytorchs_attention_does():
    ours, oracle, x = CrossChannelAttention(8, 2, context=2), torch.nn.MultiheadAttention(8, 2), torch.randn(1, 7, 3, 8)
    oracle.in_proj_weight.data = torch.cat([ours.query.weight, ours.key_value.weight])
    oracle.in_proj_bias.data, oracle.out_proj = torch.cat([ours.query.bias, ours.key_value.bias]), ours.output
    result = ours(x, torch.ones(1, 7, 3, dtype=torch.bool))
    for frame in range(7):
        nearby = x[0, max(frame - 2, 0) : frame + 3].flatten(0, 1)
        torch.testing.assert_close(result[0, frame], oracle(x[0, frame], nearby, nearby)[0])


def test_channels_go_from_the_file_to_the_encoder(tmp_path):
    """The second microphone has the opposite sign, so the mean of the first two is silence."""
    random = np.random.default_rng(0)
    for name, count in (("train", 40), ("valid", 6)):
        texts = {f"{name}{index}": tone_text(random, 2) for index in range(count)}
        for index, (uid, text) in enumerate(texts.items()):
            speech = tone_speech(text, index, rate=22050)
            channels = [speech, -speech, 0.01 * random.standard_normal(len(speech))][: 2 + index % 2]
            write_wav(tmp_path / name / f"{uid}.wav", np.stack(channels, axis=1), 22050)
        scp, text = ("".join(f"{uid} {form.format(uid, texts[uid])}\n" for uid in texts) for form in ("{0}.wav", "{1}"))
        write_files(tmp_path / name, wav_scp=scp, text=text)
    flags = ["--encoder", "mfcca_enc", "--encoder_conf", "{num_blocks: 1, fusion_channels: 2}", "--specaug", "none"]
    flags += ["--max_steps", 120, "--valid_interval", 120, "--optim_conf", "lr=8e-3", "--speed_perturb", 1, 1.02]
    train(tmp_path, tmp_path / "exp", *flags, "--noise_scp", tmp_path / "valid/valid1.wav").check()
    assert run("transcribe", "--model", tmp_path / "exp", tmp_path / "valid", "--pad_seconds", 0).check().out == text
    long = np.tile(np.stack([speech, -speech], axis=1), (8, 1))
    assert len(load(tmp_path / "exp", pad_seconds=0.1).transcribe((long, 22050))["text"]) > 6 * len(texts[uid])
