import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from framework.text.cleaner import TextCleaner


@pytest.mark.parametrize("word", ["किताब", "น้ำ", "má", "việt", "straße", "می\u200cخواهم", "don't", "ガギ", "ɲàŋ"])
def test_marks_and_letters_of_any_script_survive(word):
    assert TextCleaner()(f"«{word}»!") == word
    assert TextCleaner()(unicodedata.normalize("NFD", word)) == word


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        (None, "¿Él está, 25 años?", "él está 25 años"),
        ("sw", "Watu 25", "watu 25"),
        (None, "well-known ‘quote’ don’t so\u00adft", "well known quote don't soft"),
        (
            "en",
            "Mr. Lee paid $1,250.50 on the 3rd",
            "mister lee paid one thousand two hundred and fifty dollars fifty cents on the third",
        ),
        ("en", "3.05% in 1999, code 007", "three point zero five percent in nineteen ninety nine code zero zero seven"),
        ("en-GB", "R&D 2", "r and d two"),
        ("es", "Marque 1.000 o 2,5", "marque mil o dos coma cinco"),
        ("es", "1,000 o 10 000 o 3.50", "mil o diez mil o tres punto cincuenta"),
        ("it", "3,14", "tre virgola quattordici"),
        ("ar", "3.14159", "3.14159"),
        ("zh", "100，200", "一百二百"),
        (None, "o‘zbek col·legi צה״ל ինչո՞ւ a · b", "o'zbek col·legi צה״ל ինչու a b"),
        ("es", "el 21%", "el veintiuno por ciento"),
        ("vi", "Hòa có 15 thủy", "hoà có mười lăm thuỷ"),
        ("vi", "hoàn toàn, quý", "hoàn toàn quý"),
        ("zh-CN", "2024年 有 10050 人，占12.5%。", "二零二四年有一万零五十人占百分之十二点五"),
        ("zh", "110 和 100000001", "一百一十和一亿零一"),
        ("ja", "ＡＢＣは、１２３円 です。ｶﾞｽ・コーヒー", "abcは百二十三円ですガスコーヒー"),
        ("tr", "IŞIK İki", "ışık iki"),
    ],
)
def test_language_rules(language, text, expected):
    assert TextCleaner(language=language)(text) == expected


@given(st.integers(0, 10**20), st.sampled_from([None, "en", "es", "vi", "zh", "ja", "ru", "am", "sw"]))
def test_a_number_is_spelled_or_kept_but_never_deleted(number, language):
    cleaned = TextCleaner(language=language)(str(number))
    assert cleaned == str(number) or (cleaned and not any(letter.isdigit() for letter in cleaned))


@given(st.text(max_size=30), st.sampled_from([None, "en", "es", "vi", "zh", "ja"]))
def test_both_unicode_encodings_clean_alike(text, language):
    clean = TextCleaner(language=language)
    assert clean(unicodedata.normalize("NFD", text)) == clean(text)


def test_non_linguistic_symbols_are_kept_whole_and_not_scored():
    clean = TextCleaner(symbols=["[NOISE]"])
    assert clean("Yes,[NOISE]no [other]") == "yes [NOISE] no other"
    assert clean.for_scoring("Yes,[NOISE]no") == "yes no"
