"""HuBERT, WavLM and MMS, with transformers as the oracle."""

import json

import pytest
import safetensors.torch
import torch
import transformers

from framework import UserError, load
from framework.interop.huggingface.language_adapters import find_language
from framework.interop.huggingface.wav2vec2 import import_weights
from framework.models.storage import read_weights
from framework.tasks import ASRTask
from helpers import RATE, data_flags, run, tone_speech, write_wav

SMALL = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48, conv_dim=[16] * 7)
SMALL |= dict(num_conv_pos_embeddings=16, num_conv_pos_embedding_groups=4, ctc_loss_reduction="sum")
LARGE = dict(feat_extract_norm="layer", do_stable_layer_norm=True)
NEAR = dict(num_buckets=16, max_bucket_distance=30)  # so that a short clip has distances beyond the last bucket
MODELS = {
    "hubert-base": ("Hubert", {}),
    "hubert-large": ("Hubert", dict(LARGE, conv_bias=True)),
    "distilhubert": ("Hubert", dict(feat_proj_layer_norm=False)),
    "wavlm-base": ("WavLM", NEAR),
    "wavlm-large": ("WavLM", LARGE),
    "mms": ("Wav2Vec2", dict(LARGE, conv_bias=True, adapter_attn_dim=4)),
}
SPECIAL = ["<pad>", "<s>", "</s>", "<unk>", "|"]
LETTERS = {"eng": "abc", "fra": "éacbç", "srp-script_latin": "šđ", "srp-script_cyrillic": "шђж"}
SPEECH = tone_speech("abc cab ba")
BATCH = torch.from_numpy(SPEECH)[None], torch.tensor([len(SPEECH)])


def shaken(parameters):
    for parameter in parameters:
        parameter.data += 0.2 * torch.randn_like(parameter)


def table(language):
    return {token: index for index, token in enumerate([*SPECIAL, *LETTERS[language]])}


def save(folder, name, head="ForCTC", vocabulary=None, **tokenizer_settings):
    torch.manual_seed(0)
    family, conf = MODELS[name]
    config = getattr(transformers, f"{family}Config")(**SMALL, **conf, vocab_size=len(table("eng")))
    model = getattr(transformers, family + head)(config).eval()
    shaken(model.parameters())
    model.save_pretrained(folder)
    (folder / "vocab.json").write_text(json.dumps(vocabulary or table("eng")))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"), **tokenizer_settings)
    extractor = transformers.Wav2Vec2FeatureExtractor(do_normalize=False)
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
    return model


def their_text(logits, folder, **settings):
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder, **settings)
    text = tokenizer.batch_decode(logits.argmax(dim=2))[0]
    return " ".join(text.replace("<s>", "").replace("</s>", "").split())


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_logits_text_loss_and_gradients_match_and_the_export_is_the_same_model(tmp_path, name):
    theirs, labels = save(tmp_path / "in", name), torch.tensor([[5, 6, 7, 4, 7, 7]])
    recognizer, expected = load(tmp_path / "in", "cpu"), theirs(BATCH[0], labels=labels)
    assert_close(recognizer.model.logits(*BATCH)[0], expected.logits)
    assert recognizer.transcribe((SPEECH, RATE))["text"] == their_text(expected.logits, tmp_path / "in") != ""

    loss = recognizer.model(*BATCH, labels, torch.tensor([6]))[0]
    torch.testing.assert_close(loss, expected.loss, rtol=1e-6, atol=1e-4)
    (loss + expected.loss).backward()
    gradients = import_weights({key: p.grad for key, p in theirs.named_parameters() if p.grad is not None}, "")
    for key, parameter in recognizer.model.named_parameters():
        if not key.endswith("mask_embedding"):
            assert (parameter.grad - gradients[key]).norm() <= 1e-3 * gradients[key].norm() + 1e-4, key

    run("export", "--model", tmp_path / "in", "--format", "hf", "--output_dir", tmp_path / "out").check()
    exported = transformers.AutoModelForCTC.from_pretrained(tmp_path / "out")
    assert type(exported) is type(theirs) and torch.equal(exported(BATCH[0]).logits, expected.logits)


@torch.no_grad()
def test_wavlms_published_buckets_are_theirs_at_every_distance(tmp_path):
    attention = save(tmp_path, "wavlm-large").wavlm.encoder.layers[0].attention
    assert torch.equal(load(tmp_path, "cpu").model.acoustic.encoder.distances(900), attention.compute_bias(900, 900))


@pytest.mark.parametrize("name", ["hubert-base", "wavlm-large"])
def test_a_bare_encoder_encodes_and_is_fine_tuned(tones, tmp_path, name):
    theirs = save(tmp_path / "in", name, head="Model")
    frames = load(tmp_path / "in", "cpu").encode((SPEECH, RATE))
    assert_close(torch.as_tensor(frames), theirs(BATCH[0]).last_hidden_state[0])
    flags = ["--pretrained", tmp_path / "in", "--max_steps", 1, "--batch_size", 2, "--optim_conf", "lr=0"]
    run("train", "asr", *data_flags(tones, tmp_path / "exp"), *flags, "--device", "cpu").check()
    assert_close(load(tmp_path / "exp", "cpu").encode((SPEECH, RATE)), frames)


@pytest.fixture(scope="module")
def mms(tmp_path_factory):
    """Laid out as facebook/mms-1b-all is: English in the main weights, and a file of adapters for each language."""
    folder = tmp_path_factory.mktemp("mms")
    model = save(folder, "mms", vocabulary={language: table(language) for language in LETTERS}, target_lang="eng")
    for language in LETTERS:
        if language != "eng":
            model.lm_head = torch.nn.Linear(32, len(table(language)))
            shaken(model._get_adapters().values())
        adapters = {name: parameter.detach() for name, parameter in model._get_adapters().items()}
        if language == "fra":
            torch.save(adapters, folder / "adapter.fra.bin")
        else:
            safetensors.torch.save_file(adapters, folder / f"adapter.{language}.safetensors")
    return folder


@pytest.mark.parametrize(("code", "name"), [(None, "eng"), ("fr", "fra"), ("sr-Cyrl", "srp-script_cyrillic")])
def test_the_language_chooses_adapters_and_tokens(mms, tmp_path, code, name):
    theirs = transformers.Wav2Vec2ForCTC.from_pretrained(mms)
    theirs.load_adapter(name)
    logits, flags = theirs(BATCH[0]).logits, ["--language", code] if code else []
    assert_close(load(mms, "cpu", language=code).model.logits(*BATCH)[0], logits)

    clip = write_wav(tmp_path / "clip.wav", SPEECH, subtype="FLOAT")
    outcome = run("transcribe", "--model", mms, clip, "--format", "json", *flags).check()
    (result,) = outcome.json()
    assert (result["text"], result["language"]) == (their_text(logits, mms, target_lang=name), (code or "en")[:2])
    assert ("--language chooses among its 4" in outcome.err) == (code is None)

    run("export", "--model", mms, "--format", "hf", "--output_dir", tmp_path / "out", *flags).check()
    assert torch.equal(transformers.Wav2Vec2ForCTC.from_pretrained(tmp_path / "out")(BATCH[0]).logits, logits)


def test_a_language_that_is_absent_or_ambiguous_is_named(mms):
    with pytest.raises(UserError, match="no adapters for the language 'de'"):
        load(mms, language="de")
    with pytest.raises(UserError, match="--language sr-script_cyrillic or sr-script_latin"):
        load(mms, language="sr")
    with pytest.raises(UserError, match="give the language when you load it"):
        load(mms, "cpu").transcribe((SPEECH, RATE), language="fr")


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("zh", "cmn-script_simplified"),
        ("yue", "yue-script_traditional"),
        ("pt-BR", "por"),
        ("no", "nob"),
        ("ms", "zlm"),
        ("tl", "tgl"),
        ("az-Latn", "azj-script_latin"),
        ("az-script_cyrillic", "azj-script_cyrillic"),
        ("cak-dialect_central", "cak-dialect_central"),
        ("fr", None),
    ],
)
def test_our_codes_find_their_names(code, name):
    names = "cmn-script_simplified yue-script_traditional por nob zlm tgl azj-script_latin azj-script_cyrillic"
    assert find_language(code, [*names.split(), "cak-dialect_central", "cak-dialect_southcentral", "my own"]) == name


@pytest.mark.parametrize(("code", "start"), [("fr", "adapter.fra.bin"), ("gl", "adapter.eng.safetensors")])
def test_adapters_alone_are_fine_tuned_from_those_of_the_language(mms, tones, tmp_path, code, start):
    flags = ["--pretrained", mms, "--language", code, "--encoder_conf", "train_adapters_only=true", "--device", "cpu"]
    flags += ["--encoder_conf", "layer_drop_rate=0", "--max_steps", 1, "--batch_size", 2]
    folder = ASRTask.train(*flags, *data_flags(tones, tmp_path))
    before = import_weights(read_weights(mms / "model.safetensors") | read_weights(mms / start), "")
    for name, tensor in read_weights(folder / "model.safetensors").items():
        if name.startswith("acoustic."):
            assert torch.equal(tensor, before[name]) != (".adapter" in name), name
            torch.testing.assert_close(tensor, before[name], rtol=0, atol=2e-4)
