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
