from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework import UserError
from framework.data.utterance import AudioRef, Utterance
from framework.tasks.text import TextOptions, derive_token_files
from framework.text.codec import TextCodec
from framework.text.vocabulary import Vocabulary

TEXTS = ["llama calls all", "a|b <unk> <blank> \\<unk> <space>", "किताब น้ำ", "so [noise] on"]


def make_codec(folder, texts, token_type):
    folder.mkdir(exist_ok=True)
    (folder / "symbols").write_text("[noise]\n")
    options = dict(token_type=token_type, cleaner=None, non_linguistic_symbols=str(folder / "symbols"))
    clips = [Utterance(str(number), AudioRef(""), text) for number, text in enumerate(texts)]
    corpus = SimpleNamespace(utterances=clips, clips=len(clips))
    files = derive_token_files(corpus, TextOptions(**options), 60, folder)
    return TextCodec(**options, **files)


@pytest.mark.parametrize("token_type", ["char", "word", "bpe"])
def test_text_survives_and_collides_with_no_reserved_token(tmp_path, token_type):
    codec = make_codec(tmp_path, TEXTS, token_type)
    for text in TEXTS:
        assert codec.decode(codec.encode(text)) == text
        assert not {0, 1} & set(codec.encode(text))
    assert "[noise]" in codec.vocabulary.tokens
    assert 1 in codec.encode("ж")


@pytest.mark.parametrize("token_type", ["char", "word", "bpe"])
def test_the_vocabulary_does_not_depend_on_the_order_of_the_text(tmp_path, token_type):
    first, second = make_codec(tmp_path / "a", TEXTS, token_type), make_codec(tmp_path / "b", TEXTS[::-1], token_type)
    assert first.vocabulary.tokens == second.vocabulary.tokens


@given(st.text(min_size=1, max_size=20))
def test_any_cleaned_text_round_trips_as_characters(text):
    probe = TextCodec(["<blank>"])
    cleaned = probe.cleaner(text)
    codec = TextCodec(Vocabulary.from_tokens_seen(probe.tokenizer.tokenize(cleaned)).tokens)
    assert codec.decode(codec.encode(text)) == cleaned


@pytest.mark.parametrize(
    ("content", "message"),
    [("a\nb\n", "no <blank>"), ("<blank>\na\na\n", ":3: the token 'a' is already on line 2"), ("<blank> 0\n", ":1:")],
)
def test_faulty_token_lists(tmp_path, content, message):
    (tmp_path / "tokens").write_text(content)
    with pytest.raises(UserError, match=message):
        assert Vocabulary.read(tmp_path / "tokens").blank_id == 0


def test_bpe_on_a_sample_of_a_large_text_still_has_every_character(tmp_path, monkeypatch):
    monkeypatch.setattr("framework.tasks.text._BPE_CHARACTERS", 200)
    texts = ["all calls"] * 301 + ["ñ"] + ["llama"] * 300
    codec = make_codec(tmp_path, texts, "bpe")
    assert codec.decode(codec.encode("ñ llama")) == "ñ llama"
