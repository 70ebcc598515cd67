import gzip
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework import UserError
from framework.inference.ctc.emissions import Emissions
from framework.inference.ctc.search import Search
from framework.inference.hotwords import read_hotwords
from framework.inference.options import SearchOptions
from framework.text.codec import TextCodec
from framework.text.tokenizers import train_bpe

LETTERS = TextCodec([*"ABCEFHKRT'", "<space>", "<blank>"])
CHINESE = TextCodec(["<blank>", "<unk>", *"我在北背京景"], language="zh")


def arpa_text(unigrams, bigrams=None):
    """A bigram model from log10 probabilities, which need not add up."""
    unigrams, bigrams = {"<unk>": -5, "<s>": -99, "</s>": -1} | unigrams, bigrams or {"<s> </s>": -2}
    lines = ["\\data\\", f"ngram 1={len(unigrams)}", f"ngram 2={len(bigrams)}", "", "\\1-grams:"]
    lines += [f"{score}\t{word}\t-0.25" for word, score in unigrams.items()]
    lines += ["", "\\2-grams:", *(f"{score}\t{words}" for words, score in bigrams.items())]
    return "\n".join([*lines, "", "\\end\\", ""])


def unsure(codec, heard, meant):
    """Frames of the tokens that the model heard, with the meant ones a close second."""
    rows = np.full((2 * len(codec.encode(heard)), len(codec.vocabulary)), 1e-8)
    rows[1::2, codec.vocabulary.blank_id] = 1
    for row, first, second in zip(rows[::2], codec.encode(heard), codec.encode(meant), strict=True):
        row[first] += 0.6
        row[second] += 0.4
    return np.log(rows)


def best(codec, frames, **settings):
    return codec.decode(span.token for span in Search(codec, SearchOptions(**settings))([Emissions(frames)], 1000)[0])


@pytest.fixture(scope="module")
def kenlm():
    return pytest.importorskip("kenlm")


@pytest.fixture(params=["char", "bpe", "word", "zh", "pinyin"])
def case(request, tmp_path):
    """A codec, what it hears, what was meant, and the words that tell them apart as a user might write them."""
    if request.param == "zh":
        return CHINESE, "我在背景", "我在北京", "北京"
    if request.param == "pinyin":
        return TextCodec(["<blank>", "bei3", "bei4", "jing1", "jing3"], "pinyin"), "bei4 jing3", "bei3 jing1", "北京"
    if request.param == "bpe":
        (tmp_path / "bpe").write_bytes(train_bpe(["the cat", "the hat"], 10, []))
        codec = TextCodec(["<blank>", "▁", *"theca", "at", "he", "▁t", "▁the"], "bpe", tmp_path / "bpe")
    else:
        codec = LETTERS if request.param == "char" else TextCodec(["<blank>", "the", "cat", "hat"], "word")
    return codec, "the cat", "the hat", "The Hat!"


def test_a_hotword_wins_a_close_call_in_any_vocabulary(case):
    codec, heard, meant, written = case
    frames = unsure(codec, heard, meant)
    assert best(codec, frames, search="beam").lower() == heard
    assert best(codec, frames, hotwords=[written]).lower() == meant
    assert best(codec, unsure(codec, heard, heard), hotwords=[written]).lower() == heard


@pytest.mark.parametrize("recase", [str.lower, str.upper, str.title])
def test_a_language_model_wins_a_close_call_in_any_vocabulary(kenlm, case, recase, tmp_path):
    codec, heard, meant, _ = case
    words = recase(meant).replace("我在", "我 在 ").split()
    (tmp_path / "lm").write_text(
        arpa_text(dict.fromkeys(words, -1) | dict.fromkeys(set(heard.split()) - set(meant.split()), -4))
    )
    assert best(codec, unsure(codec, heard, meant), lm=tmp_path / "lm").lower() == meant


def test_a_hotword_that_the_language_model_lacks_is_not_punished_for_it(kenlm, tmp_path):
    (tmp_path / "lm").write_text(arpa_text({"the": -1, "cat": -1, "bee": -2}))
    frames = unsure(LETTERS, "the cat", "the kat")
    assert best(LETTERS, frames, lm=tmp_path / "lm") == "THE CAT"
    assert best(LETTERS, frames, lm=tmp_path / "lm", hotwords=["Kat"]) == "THE KAT"


def test_by_default_a_language_model_does_not_drop_rare_characters(kenlm, tmp_path):
    (tmp_path / "lm").write_bytes(arpa_text(dict.fromkeys("我在北京", -2.5)).encode())
    frames = unsure(CHINESE, "我在北京", "我在北京")
    frames[::2, 0] = -1.5  # the blank is always in the running
    assert best(CHINESE, frames, lm=tmp_path / "lm") == "我在北京"
    assert best(CHINESE, frames, lm=tmp_path / "lm", word_bonus=-1) == ""


def test_chinese_hotwords_on_one_line(tmp_path):
    (tmp_path / "list").write_bytes("阿里巴巴 达摩院、北 京".encode())
    assert read_hotwords(tmp_path / "list") == ["阿里巴巴", "达摩院", "北 京"]


def test_a_long_list_pulls_less_than_a_short_one():
    frames = unsure(LETTERS, "the cat", "the hat")
    frames[8, LETTERS.encode("h")] = -3
    others = ["".join(letters) for letters in itertools.product("bkrf", repeat=5)]
    assert [best(LETTERS, frames, hotwords=["hat", *more]) for more in ([], others)] == ["THE HAT", "THE CAT"]


def test_part_of_a_word_or_phrase_earns_nothing():
    frames = unsure(LETTERS, "the cat", "the hat")
    assert best(LETTERS, frames, hotwords=["ha", "hate", "e hat", "the hat fee"]) == "THE CAT"


def test_hotwords_that_cannot_be_spelled_are_named(caplog):
    frames = unsure(LETTERS, "care", "cafe")
    assert best(LETTERS, frames, hotwords=["Café", "zebra", "C++", "C#", "R2", "北京"]) == "CAFE"
    assert "zebra, C++, C#, R2, 北京" in caplog.text
    with pytest.raises(UserError, match="none of the hotwords: cathat"):
        Search(TextCodec(["<blank>", "cat", "hat"], "word"), SearchOptions(hotwords=["cathat"]))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff# names\r\nNew York \r\n\r\n\t1,000 cats\r\nAda",
        "New York, 1,000 cats;Ada,\n",
        "1. New York\n2) 1,000 cats\n- Ada",
    ],
)
def test_hotword_files_as_people_save_them(tmp_path, content):
    (tmp_path / "list").write_bytes(content.encode())
    assert read_hotwords(tmp_path / "list") == ["New York", "1,000 cats", "Ada"]


@pytest.mark.parametrize(
    "content", ["阿里 20\nAda 10\n", "Ada\nNew York :2.5\n", "word,boost\nAda,3\n", "Ada\t3\nBo\n"]
)
def test_another_programs_weights_are_not_taken_for_words(tmp_path, content):
    (tmp_path / "list").write_bytes(content.encode())
    with pytest.raises(UserError, match=r"list:\d: .* weight"):
        read_hotwords(tmp_path / "list")


UNIGRAMS = {"a": -0.7, "ab": -1.1, "bab": -1.5, "北": -1.2, "京": -1.4, "北京": -1.3, "京北京": -0.9}
BIGRAMS = {"<s> ab": -0.2, "a bab": -0.3, "ab </s>": -0.1, "北 京": -0.1, "a 北京": -0.4}
ARPA = arpa_text(UNIGRAMS, BIGRAMS)


@pytest.fixture(scope="module")
def arpa_file(kenlm, tmp_path_factory):
    (path := tmp_path_factory.mktemp("lm") / "lm.arpa").write_bytes(ARPA.encode())
    return path


def lm_score(path, text):
    codec = TextCodec(["<blank>", "<space>", *"ab北京"])
    return Search(codec, SearchOptions(lm=path, lm_weight=0.6, word_bonus=0.3)).scorer.total(codec.encode(text))


@given(st.lists(st.sampled_from([" a ", " ab ", " bab ", "北", "京"]), max_size=7))
def test_the_score_is_kenlms_for_the_best_division_into_words(kenlm, arpa_file, units):
    model = kenlm.Model(str(arpa_file))
    joints = itertools.product(["", " "], repeat=len(units))
    divisions = ("".join(joint + unit for joint, unit in zip(own, units, strict=True)).split() for own in joints)
    expected = max(
        0.6 * math.log(10) * model.score(" ".join(words)) + 0.3 * len(words)
        for words in divisions
        if set(words) <= set(UNIGRAMS)
    )
    assert lm_score(arpa_file, "".join(units)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lm.arpa.gz", gzip.compress(ARPA.encode())),
        ("windows.arpa", ARPA.replace("\n", "\r\n").encode("utf-8-sig")),
        ("spaces.lm", ("Made by some toolkit\n\n" + ARPA.replace("\t", "  ").replace("=", "=  ")).encode()),
    ],
    ids=["gzip", "windows", "spaces"],
)
def test_arpa_files_as_people_save_them(arpa_file, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert lm_score(tmp_path / name, "a bab 北京 ba") == lm_score(arpa_file, "a bab 北京 ba")


BAD_FILES = {
    "not an ARPA": b"some sentences\n",
    "cut short": ARPA[:-8].encode(),
    "word in UTF-8": ARPA.encode("gbk"),
    r"lm:\d+: expected a log-probability": ARPA.replace("a bab", "a b a b").encode(),
    "kenlm refuses it: .*abba": ARPA.replace("a bab", "a abba").encode(),
    "word pieces": arpa_text({"▁a": -1, "b": -1}).encode(),
    "cannot spell the words": arpa_text({"привет": -1, "мир": -1}).encode(),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_wrong_language_model_is_refused_with_the_cause(kenlm, tmp_path, message):
    (tmp_path / "lm").write_bytes(BAD_FILES[message])
    with pytest.raises(UserError, match=message):
        lm_score(tmp_path / "lm", "a")
