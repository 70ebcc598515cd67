import pytest

from framework import UserError
from framework.text.english import English, read_lexicon


def phones(english, text):
    return [(word.written, " ".join(unit.token for unit in word.units)) for word in english.read(text)]


def test_words_numbers_overrides_and_unknown_words():
    assert phones(English(), "“Don’t — CAFÉ, 21 read[r iy1 d] zzyzxq!") == [
        ("“Don’t", "D OW N T"),
        ("CAFÉ,", "K AH F EY"),
        ("21", "T W EH N T IY W AH N"),
        ("read", "R IY D"),
        ("zzyzxq!", ""),
    ]


def test_numbers_are_read_in_their_sentence():
    assert phones(English(), "May 3 $5 million 3/5/2020") == [
        ("May", "M EY"),
        ("3", "TH ER D"),
        ("$5", "F AY V"),
        ("million", "M IH L Y AH N D AA L ER Z"),
        ("3/5/2020", ""),
    ]


@pytest.mark.parametrize(
    ("written", "said"),
    [("8:00", "eight o'clock"), ("8:00", "eight"), ("101", "a hundred one"), ("2020", "two thousand twenty")],
)
def test_a_number_may_be_said_in_each_common_way(written, said):
    (word,) = English().read(written)
    assert English().tokenize(said) in [[unit.token for unit in units] for units in [word.units, *word.variants]]


def test_variants_and_stress():
    (word,) = English().read("record")
    assert {tuple(unit.stress for unit in units) for units in [word.units, *word.variants]} >= {
        (0, 0, 0, 1, 0, 0),
        (0, 1, 0, 0, 0),
    }


def test_a_lexicon_comes_before_cmudict(tmp_path):
    (tmp_path / "lexicon").write_bytes("\ufeffARE\tAA0\r\n\r\nZZYZXQ  Z IH1 K\r\n".encode())
    english = English()
    english.lexicon = read_lexicon(tmp_path / "lexicon")
    assert phones(english, "we are zzyzxq") == [("we", "W IY"), ("are", "AA"), ("zzyzxq", "Z IH K")]
    (tmp_path / "lexicon").write_text("A AH0\nBE b i:\n")
    with pytest.raises(UserError, match="lexicon:2: expected ARPAbet"):
        read_lexicon(tmp_path / "lexicon")
