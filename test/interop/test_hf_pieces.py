"""Hugging Face models whose blank is not their tokenizer's pad, or whose tokens are subword pieces."""

import json

import pytest
import sentencepiece
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from framework import load
from framework.interop.huggingface.tokenizer import read_tokenizer
from framework.text.codec import TextCodec
from framework.text.tokenizers import train_bpe
from helpers import RATE, assert_covers, data_flags, run, tone_speech

SMALL = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=48, conv_dim=[16] * 7)
SMALL |= dict(num_conv_pos_embeddings=16, num_conv_pos_embedding_groups=4)
PIECES = ["<unk>", "▁", "。", "ました", "今日", "▁A", "B", "▁TA", "KE", *"はましたき今日TAKE"]
CLIP = tone_speech("abc ca"), RATE


def save(folder, tokens=PIECES, pad_token_id=0):
    """As in ReazonSpeech's models, the tokenizer adds its own special tokens, and the layer has rows for them."""
    folder.mkdir(exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    tokenizer = transformers.Wav2Vec2CTCTokenizer(str(folder / "vocab.json"))
    transformers.Wav2Vec2Processor(transformers.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.Wav2Vec2Config(vocab_size=len(tokenizer), pad_token_id=pad_token_id, **SMALL)
    model = transformers.Wav2Vec2ForCTC(config).eval()
    model.save_pretrained(folder)
    return model


def hearing(folder, frames, tokens=PIECES):
    """A recogniser that emits these tokens, one a frame. A dot is row 0."""
    recognizer = load(folder, "cpu")
    labels = torch.tensor([0 if token == "." else tokens.index(token) for token in frames.split()])
    logits = 20.0 * torch.nn.functional.one_hot(labels, len(recognizer.codec.vocabulary))[None]
    recognizer.model.acoustic.forward = lambda speech, lengths: (logits, torch.tensor([len(labels)]))
    recognizer.model.ctc = torch.nn.Identity()
    return recognizer


def assert_timed(result, words):
    """The words are given with their frames."""
    assert [word["word"].lower() for word in result["words"]] == [word for word, _, _ in words]
    assert_covers(result["words"], [{"start": start / 50, "end": end / 50} for _, start, end in words])


def fine_tune(tones, source, exp, *flags):
    flags = ["--max_steps", 1, "--optim_conf", "lr=0", "--batch_size", 2, "--use_tensorboard", "false", *flags]
    return run("train", "asr", "--pretrained", source, *data_flags(tones, exp), "--device", "cpu", *flags).check()


@pytest.fixture(scope="module")
def pieces(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pieces")
    save(folder)
    return folder


@pytest.mark.parametrize("settings", [{}, {"beam_size": 4}, {"hotwords": ["take", "きました"]}])
def test_pieces_decode_with_their_times(pieces, settings):
    result = hearing(pieces, "▁ . . 今日 . は . ▁TA ▁TA . KE . ▁ T . T .").transcribe(CLIP, **settings)
    assert result["text"] == "今日は TAKE TT"
    assert_timed(result, [("今", 3, 4), ("日", 3, 4), ("は", 5, 6), ("take", 7, 11), ("tt", 13, 16)])


def test_unspaced_text_aligns_with_pieces_that_cover_several_words(pieces):
    result = hearing(pieces, "▁ . . 今日 . は . き . ました . ▁TA . KE . ▁ . T").align(CLIP, "今日は、きました take t")
    frames = [[3, 4], [3, 4], [5, 6], [7, 8], *[[9, 10]] * 3, [11, 14], [17, 18]]
    assert_covers(result["words"], [{"start": start / 50, "end": end / 50} for start, end in frames])
    assert all(word["aligned"] and word["confidence"] == 1 for word in result["words"])
    words = hearing(pieces, "今日 . き . ました").align(CLIP, "今日猫ました")["words"]
    assert [word["aligned"] for word in words] == [True, True, False, True, True, True]


def test_letters_with_a_sentencepiece_space(tmp_path):
    save(tmp_path, letters := ["<unk>", "▁", *"TAKE"])
    recognizer = hearing(tmp_path, ". T . A . K E ▁ . A T .", letters)
    result = recognizer.transcribe(CLIP)
    assert result["text"] == "TAKE AT"
    for timed in (result, recognizer.align(CLIP, "TAKE AT")):
        assert_timed(timed, [("take", 1, 7), ("at", 9, 11)])


@pytest.mark.parametrize(
    ("tokens", "added", "config_id", "blank"),
    [
        ("<unk> ▁ a", "<s> </s> <pad>", 0, 0),
        ("[UNK] a [PAD]", "", 0, 0),
        ("<blk> a |", "<pad>", 0, 0),
        ("a | <ctc_blank>", "<pad>", 2, 2),
        ("_ a |", "", 0, 0),
        ("| a <pad>", "", 0, 2),
        ("' a <pad>", "", 0, 2),
        ("<unk> a <pad>", "", None, 2),
        ("<unk> a <pad>", "", 9, 2),
    ],
)
def test_the_configs_blank_wins_unless_it_is_text(tmp_path, tokens, added, config_id, blank):
    ids = {token: index for index, token in enumerate(f"{tokens} {added}".split())}
    (tmp_path / "vocab.json").write_text(json.dumps({token: ids[token] for token in tokens.split()}))
    (tmp_path / "added_tokens.json").write_text(json.dumps({token: ids[token] for token in added.split()}))
    assert read_tokenizer(tmp_path, len(ids), config_id)["token_list"].index("<blank>") == blank


@given(st.text("はましたき今日猫take <>", max_size=30))
def test_any_text_round_trips_as_pieces(text):
    probe = TextCodec(["<blank>", *PIECES[1:]], "piece", cleaner=None)
    tokens = probe.vocabulary.extended(probe.tokenizer.tokenize(probe.cleaner(text)), ignore_case=False).tokens
    codec = TextCodec(tokens, "piece", cleaner=None)
    assert codec.decode(codec.encode(text)).lower() == " ".join(text.split())


@pytest.mark.parametrize("has_sentencepiece_model", [False, True])
def test_pieces_survive_fine_tuning_and_export(tones, tmp_path, has_sentencepiece_model):
    model = train_bpe(["AB ABBA BAB AB", "BA AB"], 9, [])
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    tokens = ["<unk>", *map(processor.id_to_piece, range(1, len(processor)))]
    theirs = save(tmp_path / "in", tokens)
    if has_sentencepiece_model:
        (tmp_path / "in/spiece.model").write_bytes(model)
    assert "lacks: C" in fine_tune(tones, tmp_path / "in", tmp_path / "exp").err
    run("export", "--model", tmp_path / "exp", "--format", "hf", "--output_dir", tmp_path / "out").check()

    their_processor = transformers.AutoProcessor.from_pretrained(tmp_path / "out")
    inputs = their_processor(CLIP[0], sampling_rate=RATE, return_tensors="pt").input_values
    before = theirs(inputs).logits
    after = transformers.Wav2Vec2ForCTC.from_pretrained(tmp_path / "out")(inputs).logits
    torch.testing.assert_close(after[..., : before.shape[-1]], before)
    labels = [index for index in before[0].argmax(-1).unique_consecutive().tolist() if 0 < index < len(tokens)]
    expected = " ".join(processor.decode(labels).split())
    assert len(expected.split()) > 1
    for name in ("in", "exp", "out"):
        recognizer = load(tmp_path / name, "cpu")
        assert recognizer.transcribe(CLIP)["text"] == expected
        assert recognizer.codec.encode("ab ab") == processor.encode("AB AB")
        assert (type(recognizer.codec.tokenizer).__name__ == "BpeTokenizer") == has_sentencepiece_model
    ids = recognizer.codec.encode("abba cab ab")
    assert their_processor.decode([label for index in ids for label in (index, 0)]) == "ABBA CAB AB"


def test_pieces_survive_onnx(pieces, tmp_path):
    run("export", "--model", pieces, "--format", "onnx", "--output_dir", tmp_path / "onnx").check()
    before, after = load(pieces, "cpu"), load(tmp_path / "onnx")
    assert after.transcribe(CLIP)["text"] == before.transcribe(CLIP)["text"] != ""
    ours, theirs = (model.align(CLIP, "今日は take", verbatim=True)["words"] for model in (after, before))
    assert [(word["start"], word["end"]) for word in ours] == [(word["start"], word["end"]) for word in theirs]


def test_fine_tuning_finds_the_blank_of_a_fairseq_conversion(tones, tmp_path):
    theirs = save(tmp_path / "in", ["<s>", "<pad>", "</s>", "<unk>", "|", *"ABC"], pad_token_id=1)
    theirs.lm_head.bias.data[:3] = torch.tensor([5.0, -10.0, -10.0])
    theirs.save_pretrained(tmp_path / "in")
    fine_tune(tones, tmp_path / "in", tmp_path / "exp")
    ours = load(tmp_path / "exp", "cpu").model
    assert torch.equal(ours.ctc.output.weight[ours.codec.vocabulary.blank_id], theirs.lm_head.weight[0])
