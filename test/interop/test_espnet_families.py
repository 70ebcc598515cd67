"""ESPnet's transducers and its models without CTC, made of its own classes."""

import sys
import types

import pytest
import torch
import torchaudio
import yaml

from framework import load
from framework.interop.espnet.weights import import_transducer
from helpers import RATE, data_flags, read_log, run, tone_speech

TOKENS = ["<blank>", "<unk>", "<space>", *"abc", "<sos/eos>"]
SIZES = dict(attention_heads=2, linear_units=24, num_blocks=2)
ENCODER = dict(encoder="conformer", encoder_conf=SIZES | dict(output_size=16), token_type="char")
ATTENTION = dict(decoder="transformer", decoder_conf=SIZES, model_conf=dict(ctc_weight=0.0))
TRANSDUCERS = {
    "lstm": dict(
        decoder="transducer",
        decoder_conf=dict(num_layers=2, hidden_size=12, dropout=0.1, dropout_embed=0.2),
        joint_net_conf=dict(joint_space_size=20),
        model_conf=dict(ctc_weight=0.3, report_cer=False, report_wer=False),
    ),
    "gru": dict(
        decoder="transducer",
        decoder_conf=dict(rnn_type="gru", hidden_size=12),
        joint_net_conf=dict(joint_space_size=20, joint_activation_type="swish"),
        model_conf=dict(ctc_weight=0.0, report_cer=False, report_wer=False),
    ),
}
CLIPS = [torch.from_numpy(tone_speech(text)) for text in ("abc cab b", "ba")]
BATCH = CLIPS[0][None], torch.tensor([len(CLIPS[0])]), torch.tensor([[3, 4, 4, 2, 5]]), torch.tensor([5])


@pytest.fixture(autouse=True)
def torchaudios_loss(monkeypatch):
    """ESPnet takes its loss from warprnnt_pytorch, which has to be compiled. torchaudio has the same one."""
    package = types.SimpleNamespace(RNNTLoss=lambda blank, fastemit_lambda: torchaudio.transforms.RNNTLoss(blank))
    monkeypatch.setitem(sys.modules, "warprnnt_pytorch", package)


def write_experiment(folder, outputs):
    from espnet2.asr.ctc import CTC
    from espnet2.asr.decoder.transducer_decoder import TransducerDecoder
    from espnet2.asr.decoder.transformer_decoder import TransformerDecoder
    from espnet2.asr.encoder.conformer_encoder import ConformerEncoder
    from espnet2.asr.espnet_model import ESPnetASRModel
    from espnet2.asr.frontend.default import DefaultFrontend
    from espnet2.asr_transducer.joint_network import JointNetwork
    from espnet2.layers.utterance_mvn import UtteranceMVN

    torch.manual_seed(0)
    config, size = ENCODER | outputs | dict(token_list=TOKENS), len(TOKENS)
    if config["decoder"] == "transducer":
        decoder = TransducerDecoder(size, **config["decoder_conf"])
        joint = JointNetwork(size, 16, decoder.dunits, **config["joint_net_conf"])
    else:
        decoder, joint = TransformerDecoder(size, 16, **SIZES), None
    acoustic = DefaultFrontend(), None, UtteranceMVN(), None, ConformerEncoder(80, **config["encoder_conf"]), None
    model = ESPnetASRModel(size, TOKENS, *acoustic, decoder, CTC(size, 16), joint, **config["model_conf"]).eval()
    for name, weight in model.named_parameters():  # so that the best token depends on the audio and on the text
        if name.startswith(("decoder.", "joint_network.")) and weight.ndim == 2 and "embed.0" not in name:
            weight.data *= 4
    (folder / "config.yaml").write_text(yaml.dump(config))
    torch.save(model.state_dict(), folder / "valid.loss.ave_10best.pth")
    return model


def assert_same_transcripts(recognizer, theirs, search):
    texts = []
    for clip in CLIPS:
        with torch.no_grad():
            best = search(theirs.encode(clip[None], torch.tensor([len(clip)]))[0][0])[0]
        texts.append(recognizer.codec.decode(map(int, best.yseq)))
    assert [result["text"] for result in recognizer.transcribe([(clip, RATE) for clip in CLIPS])] == texts
    assert len(set(texts[0])) > 1


@pytest.mark.parametrize("name", TRANSDUCERS)
def test_a_transducers_outputs_losses_gradients_and_transcripts_match(name, tmp_path):
    from espnet2.asr.transducer.beam_search_transducer import BeamSearchTransducer

    theirs, recognizer = write_experiment(tmp_path, TRANSDUCERS[name]), load(tmp_path, "cpu")
    ours, start = recognizer.model.transducer, torch.tensor([[0]])
    expected = theirs.joint_network(theirs.encode(*BATCH[:2])[0], theirs.decoder(start)).log_softmax(dim=2)
    log_probs = ours.log_probs(ours.project(recognizer.model.acoustic(*BATCH[:2])[0]), ours.predict([0])[0])
    torch.testing.assert_close(log_probs, expected, rtol=0, atol=1e-4)

    losses = recognizer.model(*BATCH)[0], theirs(*BATCH)[0].squeeze()
    torch.testing.assert_close(*losses, rtol=1e-5, atol=1e-4)
    sum(losses).backward()
    gradients = import_transducer({name: p.grad for name, p in theirs.named_parameters()}, "ESPnet")
    torch.testing.assert_close(
        {n: p.grad for n, p in ours.named_parameters("transducer")}, gradients, rtol=1e-3, atol=1e-3
    )
    assert_same_transcripts(recognizer, theirs, BeamSearchTransducer(theirs.decoder, theirs.joint_network, beam_size=1))


def test_attention_alone_has_the_same_loss_and_transcripts(tmp_path):
    from espnet.nets.beam_search import BeamSearch

    theirs, recognizer = write_experiment(tmp_path, ATTENTION), load(tmp_path, "cpu")
    torch.testing.assert_close(recognizer.model(*BATCH)[0], theirs(*BATCH)[0].squeeze(), rtol=1e-5, atol=1e-4)
    search = BeamSearch({"decoder": theirs.decoder}, {"decoder": 1.0}, 1, len(TOKENS), theirs.sos, theirs.eos)
    assert_same_transcripts(recognizer, theirs, search)


def test_a_decoder_that_we_lack_leaves_the_experiments_ctc_layer(tmp_path):
    write_experiment(tmp_path, dict(decoder="rnn", decoder_conf=dict(hidden_size=8), model_conf={}))
    assert load(tmp_path, "cpu").model.decoder is None


@pytest.mark.parametrize("outputs", [ATTENTION, TRANSDUCERS["lstm"]])
def test_their_configs_train_whole(outputs, tones, tmp_path):
    write_experiment(tmp_path, outputs)
    (tmp_path / "tokens.txt").write_text("\n".join(TOKENS))
    flags = ["--config_dialect", "espnet", "--config", tmp_path / "config.yaml", "--init_param", tmp_path]
    flags += [
        "--token_list",
        tmp_path / "tokens.txt",
        "--max_steps",
        1,
        "--batch_size",
        2,
        "--use_tensorboard",
        "false",
    ]
    log = run("train", "asr", *data_flags(tones, tmp_path / "exp"), *flags).check().err
    count = len(load(tmp_path, "cpu").model.state_dict())
    assert f"loaded {count} of the model's {count} tensors" in log and "wer" in read_log(tmp_path / "exp", "valid")[0]
