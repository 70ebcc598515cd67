"""transformers is the oracle."""

import json
import os
import pickle
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from framework import UserError, load
from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from framework.interop.huggingface import wav2vec2 as hf_wav2vec2
from framework.interop.huggingface.tokenizer import tokenizer_files
from framework.models.storage import StoredModel, read_weights
from framework.tasks import ASRTask
from framework.text.vocabulary import Vocabulary
from helpers import ROOT, TINY_WAV2VEC2, assert_covers, data_flags, last_checkpoint, run, run_process, tone_speech

SMALL = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48, conv_dim=[16] * 7)
SMALL |= dict(num_conv_pos_embeddings=16, num_conv_pos_embedding_groups=4)
XLSR = dict(feat_extract_norm="layer", do_stable_layer_norm=True, conv_bias=True)
LETTERS = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "Z"]
SPEECH = tone_speech("abc ca") + 0.05


def save(folder, kind=transformers.Wav2Vec2ForCTC, tokens=LETTERS, pad="<pad>", normalize=True, shard="1GB", **config):
    torch.manual_seed(0)
    config = {"vocab_size": len(tokens), "pad_token_id": tokens.index(pad), **SMALL, **config}
    model = kind(transformers.Wav2Vec2Config(**config)).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder, max_shard_size=shard)
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), pad_token=pad)
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=normalize)
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
    return model


@torch.no_grad()
def their_result(folder, speech):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    model, report = transformers.Wav2Vec2ForCTC.from_pretrained(folder, output_loading_info=True)
    assert not report["unexpected_keys"] and set(report["missing_keys"]) <= {"wav2vec2.masked_spec_embed"}
    logits = model(processor(speech, sampling_rate=16000, return_tensors="pt").input_values).logits
    return logits, " ".join(processor.batch_decode(logits.argmax(-1))[0].split())


@torch.no_grad()
def our_logits(folder, speech=SPEECH):
    return load(folder, "cpu").model.logits(torch.from_numpy(speech)[None], torch.tensor([len(speech)]))[0]


def edit_weights(folder, change):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    torch.save(change(weights), folder / "pytorch_model.bin")


@pytest.mark.parametrize(
    "options",
    [{}, XLSR, dict(normalize=False, conv_bias=True, num_conv_pos_embeddings=15), dict(XLSR, shard="20KB")],
    ids=["base", "xlsr", "unnormalised", "sharded"],
)
def test_logits_match_on_the_way_in_and_out(tmp_path, options):
    save(tmp_path / "in", **options)
    expected, text = their_result(tmp_path / "in", SPEECH)
    torch.testing.assert_close(our_logits(tmp_path / "in"), expected, rtol=0, atol=1e-4)
    run("export", "--model", tmp_path / "in", "--format", "hf", "--output_dir", tmp_path / "out").check()
    assert torch.equal(their_result(tmp_path / "out", SPEECH)[0], expected)
    assert torch.isfinite(our_logits(tmp_path / "in", np.zeros(4000, np.float32))).all()


@pytest.mark.parametrize("family", [{}, XLSR], ids=["base", "xlsr"])
def test_gradients_match(tmp_path, family):
    theirs = save(tmp_path, normalize=False, **family)
    ours, speech = load(tmp_path, "cpu").model, torch.from_numpy(SPEECH)[None]
    theirs(speech).logits.square().mean().backward()
    ours.logits(speech, torch.tensor([speech.shape[1]]))[0].square().mean().backward()
    expected = hf_wav2vec2.import_weights({k: p.grad for k, p in theirs.named_parameters() if p.grad is not None}, "")
    for name, parameter in ours.named_parameters():
        if parameter.grad is not None:
            torch.testing.assert_close(parameter.grad, expected[name], rtol=1e-2, atol=1e-4)


def test_the_real_model_matches(english_model):
    speech = load_audio(read_data_dir(ROOT / "egs/demo/asr/synthetic_speech/test")[0].audio, 16000)
    expected, text = their_result(english_model, speech)
    # In float32, rounding alone moves this model's logits by over 1e-3, in transformers too. So they must agree in
    # float64, and in float32 we must be about as near to that exact result as transformers is.
    samples = torch.from_numpy(speech).double()[None]
    normalized = (samples - samples.mean()) / (samples.var(correction=0) + 1e-7).sqrt()
    with torch.no_grad():
        exact = transformers.Wav2Vec2ForCTC.from_pretrained(english_model).double()(normalized).logits
        ours = load(english_model, "cpu").model.double().logits(samples, torch.tensor([len(speech)]))[0]
    torch.testing.assert_close(ours, exact, rtol=0, atol=1e-6)
    assert (our_logits(english_model, speech) - exact).abs().mean() < 3 * (expected - exact).abs().mean()
    assert load("facebook/wav2vec2-base-960h").transcribe((speech, 16000))["text"] == text


@pytest.mark.parametrize(
    ("size", "layers", "units", "millions"), [(1024, 24, 4096, 315), (1280, 48, 5120, 962), (1920, 48, 7680, 2159)]
)
def test_names_and_shapes_of_the_full_size_xlsr_models(tmp_path, size, layers, units, millions):
    shape = dict(hidden_size=size, num_hidden_layers=layers, intermediate_size=units, num_attention_heads=16)
    config = transformers.Wav2Vec2Config(**shape, **XLSR)
    config.save_pretrained(tmp_path)
    stored = StoredModel(hf_wav2vec2.import_config(tmp_path, "", is_recognizer=True) | {"token_list": ["<blank>"]}, {})
    with torch.device("meta"):
        theirs = hf_wav2vec2.import_weights(transformers.Wav2Vec2ForPreTraining(config).state_dict(), "")
        ours = ASRTask.build_model(ASRTask.stored_args(stored, "")).acoustic.state_dict(prefix="acoustic.")
    theirs = {name: t for name, t in theirs.items() if name.startswith("acoustic.")}
    assert {name: t.shape for name, t in ours.items()} == {name: t.shape for name, t in theirs.items()}
    assert sum(t.numel() for t in ours.values()) // 10**6 == millions


def test_both_spellings_of_weight_norm_and_a_bin_file(tmp_path):
    save(tmp_path)
    expected = our_logits(tmp_path)
    new, old = "parametrizations.weight.original", {"0": "weight_g", "1": "weight_v"}

    def respell(weights):
        assert any(new in name for name in weights) != any("weight_g" in name for name in weights)
        swaps = {new + digit: name for digit, name in old.items()} | {name: new + digit for digit, name in old.items()}
        return {next((k.replace(a, b) for a, b in swaps.items() if a in k), k): t for k, t in weights.items()}

    edit_weights(tmp_path, respell)
    assert torch.equal(our_logits(tmp_path), expected)


@pytest.mark.parametrize(
    "lost",
    ["layers.1.attention.k_proj.bias", "layers.0.attention.q_proj.weight", "encoder.layer_norm.bias", "lm_head.weight"],
)
def test_a_missing_weight_is_an_error(tmp_path, lost):
    save(tmp_path)
    edit_weights(tmp_path, lambda weights: {name: t for name, t in weights.items() if not name.endswith(lost)})
    with pytest.raises(UserError, match="lacks weights"):
        load(tmp_path)


def test_a_pickle_that_runs_code_is_refused(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    save(tmp_path)
    edit_weights(tmp_path, lambda weights: weights | {"extra": Payload()})
    run("transcribe", "--model", tmp_path, "a.wav").refused("is refused")
    (tmp_path / "pytorch_model.bin").write_bytes(pickle.dumps(Payload(), protocol=2))
    run("transcribe", "--model", tmp_path, "a.wav").refused("is refused")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("tokens", "pad", "config", "real_blank"),
    [
        (["<pad>", "|", "a", "b"], "<pad>", {}, 0),
        (["a", "b", "|", "[UNK]", "[PAD]"], "[PAD]", {}, 4),  # its tokenizer has <s> and </s> beyond the layer
        (["<s>", "<pad>", "</s>", "|", "a", "b"], "<s>", {}, 0),
        (["<s>", "<pad>", "</s>", "|", "a", "b"], "<pad>", {"pad_token_id": 0}, 0),
        (["<s>", "<pad>", "</s>", "|", "a", "b"], "<pad>", {}, 0),  # as converted from fairseq
        (["a", "b", "|", "[PAD]"], "[PAD]", {"pad_token_id": 0}, 3),
    ],
)
def test_the_blank_may_be_anywhere(tmp_path, tokens, pad, config, real_blank):
    save(tmp_path, tokens=tokens, pad=pad, **config)
    recognizer = load(tmp_path, "cpu")
    frames = torch.tensor([real_blank if label == "." else tokens.index(label) for label in "..aa.a..|..b."])
    logits = 20.0 * torch.nn.functional.one_hot(frames, len(tokens))[None]
    recognizer.model.acoustic.forward = lambda speech, lengths: (logits, torch.tensor([len(frames)]))
    recognizer.model.ctc = torch.nn.Identity()
    heard = recognizer.transcribe((SPEECH, 16000))["words"]
    assert [(word["word"], word["confidence"]) for word in heard] == [("aa", 1), ("b", 1)]
    for words in (heard, recognizer.align((SPEECH, 16000), "aa b")["words"]):
        assert_covers(words, [{"start": 0.04, "end": 0.12}, {"start": 0.22, "end": 0.24}])


def test_a_label_beyond_the_layer_is_a_clear_error(tmp_path):
    save(tmp_path, vocab_size=7)
    with pytest.raises(UserError, match="beyond it: Z"):
        load(tmp_path)


def fine_tune(tones, source, exp, *flags):
    return run("train", "asr", "--pretrained", source, *data_flags(tones, exp), "--device", "cpu", *flags).check()


def test_fine_tuning_keeps_known_rows_and_the_cnn(tones, tmp_path):
    theirs = save(tmp_path / "in")
    fine_tune(tones, tmp_path / "in", tmp_path / "exp", "--max_steps", 1, "--encoder_conf", "num_blocks=1")
    weights = last_checkpoint(tmp_path / "exp")["model"]
    assert (tmp_path / "exp/model/tokens.txt").read_text().split() == ["<blank>", "<unk>", "<space>", "a", "b", "c"]
    torch.testing.assert_close(
        weights["ctc.output.weight"][:5], theirs.lm_head.weight[[0, 3, 4, 5, 6]], rtol=0, atol=2e-4
    )
    assert torch.equal(
        weights["acoustic.encoder.cnn.convs.1.weight"], theirs.wav2vec2.feature_extractor.conv_layers[1].conv.weight
    )
    assert not torch.equal(
        weights["acoustic.encoder.projection.weight"], theirs.wav2vec2.feature_projection.projection.weight
    )


@pytest.mark.parametrize("kind", [transformers.Wav2Vec2ForPreTraining, transformers.Wav2Vec2Model])
def test_from_a_pretraining_checkpoint_to_an_export_with_the_same_transcripts(tones, tmp_path, kind):
    save(tmp_path / "in", kind, **XLSR)
    run("transcribe", "--model", tmp_path / "in", "a.wav").refused("only an encoder", "--pretrained")
    fine_tune(tones, tmp_path / "in", tmp_path / "exp", "--max_steps", 2)
    run("export", "--model", tmp_path / "exp", "--format", "hf", "--output_dir", tmp_path / "out").check()
    assert list(json.loads((tmp_path / "out/vocab.json").read_text())) == ["[PAD]", "[UNK]", "|", "a", "b", "c"]
    text = load(tmp_path / "exp").transcribe((SPEECH, 16000))["text"]
    logits, their_text = their_result(tmp_path / "out", SPEECH)
    assert (
        text
        and their_text.replace("[UNK]", "<unk>") == text == load(tmp_path / "out").transcribe((SPEECH, 16000))["text"]
    )
    torch.testing.assert_close(our_logits(tmp_path / "exp"), logits, rtol=0, atol=1e-3)
    run("export", "--model", tmp_path / "exp", "--format", "hf", "--output_dir", tmp_path / "out").refused("not empty")


@pytest.mark.parametrize("flags", [[], ["--token_type", "word"], ["--normalize_conf", "eps=1e-5"]])
def test_a_new_wav2vec2_recogniser_exports(tones, tmp_path, flags):
    flags = [*flags, "--encoder", "wav2vec2", "--encoder_conf", TINY_WAV2VEC2, "--max_steps", 1, "--batch_size", 2]
    run("train", "asr", *data_flags(tones, tmp_path / "exp"), *flags, "--device", "cpu").check()
    run("export", "--model", tmp_path / "exp", "--format", "hf", "--output_dir", tmp_path / "out").check()
    logits, text = their_result(tmp_path / "out", SPEECH)
    torch.testing.assert_close(our_logits(tmp_path / "exp"), logits, rtol=0, atol=1e-4)
    ours = load(tmp_path / "exp").transcribe((SPEECH, 16000))["text"]
    assert text.replace("[UNK]", " ").split() == ours.replace("<unk>", " ").split() != []


def test_a_literal_bar_is_not_the_exported_word_delimiter(tmp_path):
    tokens = ["<blank>", "<unk>", "<space>", "|", "a"]
    for name, content in tokenizer_files(Vocabulary(tokens)).items():
        (tmp_path / name).write_text(json.dumps(content))
    assert transformers.Wav2Vec2CTCTokenizer.from_pretrained(tmp_path).decode([4, 3, 4, 2, 4]) == "a｜a a"


def test_our_own_model_can_be_the_pretrained_one_but_not_exported(tones, tone_model, tmp_path):
    fine_tune(tones, tone_model, tmp_path / "exp", "--max_steps", 1, "--optim_conf", "lr=0")
    torch.testing.assert_close(
        *(read_weights(exp / "model/model.safetensors") for exp in (tone_model, tmp_path / "exp"))
    )
    run("export", "--model", tone_model, "--format", "hf", "--output_dir", tmp_path / "out").refused("wav2vec2")


@pytest.mark.parametrize(("status", "message"), [(404, "Check the name"), (None, "cannot be reached")])
def test_a_misnamed_model_and_an_unreachable_hub_are_told_apart(tmp_path, status, message):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404)
            self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path), "NO_PROXY": "*"}
        settings["HF_HUB_OFFLINE"] = "0" if status else "1"
        words = [sys.executable, "-m", "framework", "transcribe", "--model", "some/name", "a.wav"]
        outcome = run_process(*words, env=os.environ | settings)
        server.shutdown()
    outcome.refused("'some/name'", message)
