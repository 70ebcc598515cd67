"""Experiments made of the installed ESPnet's own classes, and configs read by both toolkits."""

import numpy as np
import pytest
import torch
import yaml

from framework import load
from framework.interop.espnet.weights import import_encoder
from framework.interop.sources import open_model
from framework.text.tokenizers import train_bpe
from helpers import RATE, data_flags, last_checkpoint, run, tone_speech, write_wav

TOKENS = ["<blank>", "<unk>", "<space>", *"abc", "1e3", "no", "<sos/eos>"]
SIZES = dict(attention_heads=2, linear_units=24, num_blocks=2)
MODELS = {
    "legacy": dict(encoder="conformer"),
    "latest": dict(
        encoder="conformer",
        encoder_conf=dict(rel_pos_type="latest", macaron_style=True, cnn_module_kernel=15, interctc_layer_idx=[1]),
        frontend_conf=dict(fs="16k", n_fft=512, win_length=400, hop_length=160, fmin=20, fmax=7600),
        model_conf=dict(ctc_weight=0.3, interctc_weight=0.4, length_normalized_loss=True),
        normalize="global_mvn",
    ),
    "absolute": dict(
        encoder="conformer",
        encoder_conf=dict(pos_enc_layer_type="abs_pos", selfattention_layer_type="selfattn", input_layer="conv2d2"),
        normalize_conf=dict(norm_vars=True),
    ),
    "multiconv": dict(
        encoder="multiconv_conformer",
        encoder_conf=dict(cgmlp_linear_units=24, multicgmlp_kernel_sizes="3,7,9", macaron_style=True),
    ),
    "e_branchformer": dict(
        encoder="e_branchformer",
        encoder_conf=dict(cgmlp_linear_units=20, use_ffn=True, macaron_ffn=True, merge_conv_kernel=31),
    ),
    "one_feed_forward": dict(
        encoder="e_branchformer",
        encoder_conf=dict(cgmlp_linear_units=20, use_ffn=True, rel_pos_type="legacy", interctc_layer_idx=[1]),
        model_conf=dict(interctc_weight=0.4),
    ),
    "branchformer": dict(encoder="branchformer", encoder_conf=dict(cgmlp_linear_units=20, cgmlp_conv_kernel=7)),
    "transformer": dict(encoder="transformer", encoder_conf=dict(input_layer="conv2d6"), normalize="global_mvn"),
    "ctc": dict(encoder="transformer", encoder_conf=dict(input_layer="conv2d8"), model_conf=dict(ctc_weight=1.0)),
}


def write_experiment(folder, name, tokens=TOKENS, **more):
    """Return ESPnet's model, with random weights and statistics."""
    from espnet2.asr.ctc import CTC
    from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
    from espnet2.asr.encoder.branchformer_encoder import BranchformerEncoder
    from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
    from espnet2.asr.encoder.e_branchformer_encoder import EBranchformerEncoder
    from espnet2.asr.encoder.multiconvformer_encoder import MultiConvConformerEncoder
    from espnet2.asr.encoder.transformer_encoder import TransformerEncoder
    from espnet2.asr.espnet_model import ESPnetASRModel
    from espnet2.asr.frontend.default import DefaultFrontend
    from espnet2.layers.global_mvn import GlobalMVN
    from espnet2.layers.utterance_mvn import UtteranceMVN

    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    config = dict(token_list=tokens, token_type="char", decoder="transformer", decoder_conf=SIZES, ngpu=4)
    config |= dict(frontend_conf={}, normalize_conf={}, model_conf={}, fold_length=(80000, 150)) | MODELS[name] | more
    config["encoder_conf"] = SIZES | dict(output_size=16) | config.get("encoder_conf", {})
    config["train_shape_file"] = config["valid_shape_file"] = ["shape"]  # written with an anchor
    if is_global := config.get("normalize") == "global_mvn":
        config["normalize_conf"] = dict(stats_file=str(folder / "feats_stats.npz"))
        np.savez(folder / "feats_stats.npz", count=10, sum=np.linspace(-90, -50, 80), sum_square=np.full(80, 900.0))
    encoders = dict(
        conformer=ConformerEncoder, multiconv_conformer=MultiConvConformerEncoder, transformer=TransformerEncoder
    )
    encoders |= dict(e_branchformer=EBranchformerEncoder, branchformer=BranchformerEncoder)
    encoder = encoders[config["encoder"]]
    if encoder is BranchformerEncoder:
        del config["encoder_conf"]["linear_units"]
    model = ESPnetASRModel(
        *(len(tokens), tokens, DefaultFrontend(**config["frontend_conf"]), None),
        (GlobalMVN if is_global else UtteranceMVN)(**config["normalize_conf"]),
        *(None, encoder(80, **config["encoder_conf"]), None),
        *(TransformerDecoder(len(tokens), 16, **SIZES), CTC(len(tokens), 16), None),
        **config["model_conf"],
    )
    for key, tensor in model.state_dict().items():
        if "norm" in key and key.startswith(("encoder", "decoder")) and tensor.is_floating_point():
            tensor += 0.3 * torch.rand_like(tensor)
    frames, output = encoded(model.eval(), *clip(0)), model.ctc.ctc_lo
    output.bias.data -= output(frames).mean(dim=(0, 1)).detach()  # so that the best token changes from frame to frame
    (folder / "feats_stats.npz").unlink(missing_ok=True)
    (folder / "config.yaml").write_text(yaml.dump(config))
    torch.save(model.state_dict(), folder / "valid.acc.ave_10best.pth")
    return model


def encoded(model, speech, lengths):
    frames = model.encode(speech, lengths)[0]
    return frames[0] if isinstance(frames, tuple) else frames


def clip(seed, text="abc cab b"):
    speech = torch.from_numpy(tone_speech(text, seed)[seed:])
    return speech[None], torch.tensor([len(speech)])


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_outputs_transcripts_and_losses_match(name, tmp_path):
    theirs, recognizer = write_experiment(tmp_path, name), load(tmp_path, "cpu")
    clips = [clip(3), clip(77, "ba")]
    for (speech, lengths), transcript in zip(
        clips, recognizer.transcribe([(speech[0], RATE) for speech, _ in clips], search="greedy"), strict=True
    ):
        features = recognizer.model.acoustic.frontend(speech, lengths)
        torch.testing.assert_close(features, theirs.frontend(speech, lengths), rtol=0, atol=1e-5)
        expected = encoded(theirs, speech, lengths)
        torch.testing.assert_close(recognizer.model.acoustic(speech, lengths)[0], expected, rtol=0, atol=1e-4)
        tokens = [TOKENS[index] for index in theirs.ctc.argmax(expected)[0].unique_consecutive() if index]
        spelled = "".join(tokens).replace("<space>", " ").replace("<sos/eos>", "")
        assert transcript["text"] == " ".join(spelled.split()) != ""

    batch = *clips[0], torch.tensor([[3, 4, 4, 2, 5]]), torch.tensor([5])
    torch.testing.assert_close(recognizer.model(*batch)[0], theirs(*batch)[0].squeeze(), rtol=1e-5, atol=1e-4)
    assert recognizer.codec.vocabulary.tokens == TOKENS


@pytest.mark.parametrize("name", ["legacy", "latest", "multiconv", "e_branchformer", "transformer"])
def test_gradients_match_in_training(name, tmp_path):
    no_dropout = MODELS[name].get("encoder_conf", {}) | dict(dropout_rate=0.0, positional_dropout_rate=0.0)
    theirs = write_experiment(tmp_path, name, encoder_conf=no_dropout, model_conf=dict(ctc_weight=1.0)).train()
    ours = load(tmp_path, "cpu").model.train()
    ours.acoustic.specaug = None
    speech = torch.cat([clip(0)[0], clip(0, "b cab aac")[0]])
    for model in (theirs, ours):
        model(speech, torch.tensor([speech.shape[1]] * 2), torch.tensor([[3, 4], [5, 5]]), torch.tensor([2, 2]))[
            0
        ].backward()
    expected = import_encoder({name: p.grad for name, p in theirs.encoder.named_parameters()}, "ESPnet")
    gradients = {name: p.grad for name, p in ours.acoustic.named_parameters("acoustic")}
    torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=1e-2)


@pytest.mark.parametrize("draw", [0.1, 0.3, 0.9])
@torch.no_grad()
def test_stochastic_depth_skips_and_scales_the_same_layers(draw, tmp_path, monkeypatch):
    conf = dict(stochastic_depth_rate=[0.2, 0.5], dropout_rate=0.0, positional_dropout_rate=0.0)
    theirs = write_experiment(tmp_path, "legacy", encoder_conf=conf).train()
    ours = load(tmp_path, "cpu").model.acoustic.train()
    ours.specaug = None
    monkeypatch.setattr("random.random", lambda: draw)
    monkeypatch.setattr(torch, "rand", lambda *_: torch.tensor([draw]))
    torch.testing.assert_close(ours(*clip(0))[0], encoded(theirs, *clip(0)), rtol=0, atol=1e-4)


def test_a_recipes_layout_with_its_sentencepiece_model(tmp_path):
    import sentencepiece

    model = train_bpe(["ABC CAB B", "BA CA"], 12, [])
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model)
    tokens = ["<blank>", "<unk>", *map(pieces.id_to_piece, range(1, len(pieces))), "<sos/eos>"]
    exp, path = tmp_path / "exp/asr_train", "data/en_token_list/bpe_unigram12/bpe.model"
    write_experiment(exp, "legacy", tokens, token_type="bpe", bpemodel=f"/their/machine/{path}")
    audio = write_wav(tmp_path / "a.wav", tone_speech("abc cab"))
    run("transcribe", "--model", exp, audio).refused("bpe.model", "Copy that file")

    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_bytes(model)
    (tmp_path / "meta.yaml").touch()
    (exp / "valid.acc.ave.pth").symlink_to("pruned.pth")
    names = exp, tmp_path, exp / "valid.acc.ave_10best.pth"
    (text,) = {run("transcribe", "--model", name, audio).check().out for name in names}
    assert "▁" not in text and len(text.split()) > 1
    words = run("align", "--model", exp, "--text", "abc cab", audio, "--verbatim").check().json()[0]["words"]
    assert [word["aligned"] for word in words] == [True, True]


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (dict(encoder="longformer"), "encoder: longformer is not supported"),
        (dict(encoder="branchformer", encoder_conf=dict(merge_method="fixed_ave")), "merge_method: fixed_ave"),
        (dict(frontend="fused"), "frontend: fused is not supported"),
        (dict(encoder_conf=dict(interctc_use_conditioning=True)), "interctc_use_conditioning"),
        (dict(encoder_conf=dict(SIZES, output_size=16, macaron_style=True)), "lacks weights"),
        (dict(frontend_conf=dict(htk=True)), "frontend_conf.htk"),
        (dict(input_size=83), "dumped features"),
        (dict(token_list="tokens.txt"), "no list of tokens"),
        (dict(init=print), "python/name"),
    ],
)
def test_what_would_give_other_results_is_refused(change, phrase, tmp_path):
    write_experiment(tmp_path, "legacy")
    config = yaml.full_load((tmp_path / "config.yaml").read_text())
    (tmp_path / "config.yaml").write_text(yaml.dump(config | change))
    run("transcribe", "--model", tmp_path, write_wav(tmp_path / "a.wav", tone_speech("a"))).refused(phrase)


@pytest.mark.parametrize("route", ["pretrained", "init_param"])
def test_training_starts_from_an_experiment(route, tones, tmp_path):
    theirs, exp = tmp_path / "theirs", tmp_path / "exp"
    write_experiment(theirs, "latest")
    flags = [*data_flags(tones, exp), f"--{route}", theirs, "--max_steps", 1, "--freeze_param", "encoder"]
    if route == "init_param":
        flags += ["--config_dialect", "espnet", "--config", theirs / "config.yaml"]
        (tmp_path / "tokens.txt").write_text("\n".join(reversed(TOKENS)))
        run("train", "asr", *flags, "--token_list", tmp_path / "tokens.txt").refused("another token list")
        (tmp_path / "tokens.txt").write_text("\n".join(TOKENS))
        flags += ["--token_list", tmp_path / "tokens.txt"]
    run("train", "asr", *flags, "--batch_size", 4, "--use_tensorboard", "false").check()
    trained, stored = last_checkpoint(exp)["model"], open_model(theirs).weights
    for name in ("acoustic.normalize.mean", "acoustic.encoder.layers.1.attention.position.weight"):
        assert torch.equal(trained[name], stored[name])


@pytest.mark.parametrize("keep_tokens", [True, False])
def test_pretrained_continues_the_decoder(keep_tokens, tones, tmp_path):
    theirs, exp = tmp_path / "theirs", tmp_path / "exp"
    write_experiment(theirs, "latest")
    flags = [*data_flags(tones, exp), "--pretrained", theirs, "--max_steps", 1, "--optim_conf", "lr=0"]
    flags += [] if keep_tokens else ["--keep_tokens", "false"]
    run("train", "asr", *flags, "--batch_size", 4, "--use_tensorboard", "false").check()
    before, after = load(theirs).model, load(exp).model
    assert after.interctc_weight == 0.4
    if keep_tokens:
        assert after.codec.vocabulary.tokens == TOKENS
        torch.testing.assert_close(dict(after.named_parameters()), dict(before.named_parameters()), rtol=0, atol=0)
    else:  # <blank> takes over the role of <sos/eos>
        assert torch.equal(after.decoder.embedding.weight, before.decoder.embedding.weight[[8, 1, 2, 3, 4, 5]])
