import random
import subprocess
import sys

import num2words
import pytest

from framework.metrics.error_rate import evaluate
from framework.text.cleaner import TextCleaner
from framework.text.numbers import spell_words
from framework.text.scripts import word_spans

SAID = {
    "en": """$5M=five million dollars|$12.50=twelve dollars fifty cents|$0.05=five cents|a $5 bill=a five dollar bill
        8:00=eight o'clock|8:05 pm=eight oh five pm|9am-5pm=nine am to five pm|May 3, 2020=may third twenty twenty
        1980s=nineteen eighties|the '80s=the eighties|1,000th=one thousandth|.5=point five|-5=minus five
        3/4=three quarters|1 1/2=one and a half|5-10%=five to ten percent|1 kg=one kilogram|call 911=call nine one one
        −5°C=minus five degrees celsius|1998-2015=nineteen ninety eight to twenty fifteen|COVID-19=covid nineteen
        555-1234=five five five one two three four|MP3=mp three|10, 20, 30=ten twenty thirty
        $5 bn=five billion dollars|a 5-ft pole=a five foot pole|40° F=forty degrees fahrenheit|12:00 noon=twelve noon
        1200 BC=twelve hundred bc|"I am 6"=i am six|500 miles of road=five hundred miles of road""",
    "zh": """3/16=十六分之三|13912345678=幺三九幺二三四五六七八|8:30=八点三十分|2:00=两点|1000年前=一千年前
        2斤=两斤|第2个=第二个|2月2日=二月二日|1949年前=一九四九年前|1998-2005年=一九九八到二零零五年|2-3个=两到三个
        3-5%=百分之三到百分之五|$5万=五万美元|2020-05-03=二零二零年五月三日|以21:19获胜=以二十一比十九获胜
        5kg=五公斤|-5度=零下五度|第2-3天=第二到三天|第1、2名=第一二名|2分之1=二分之一|2次方=二次方|2、3个=两三个""",
    "zh-TW": "20000人=兩萬人|8:30=八點三十分",
    "ja": "¥500=五百円|8:30=八時三十分|-5度=マイナス五度|3〜5人=三から五人|8:30分=八時三十分|11000=一万一千",
    "es": """21.000=veintiún mil|5 €=cinco euros|1 €=un euro|1.000.000 €=un millón de euros|el 1 y el 2=el uno y el dos
        5 km=cinco kilómetros|-5 °C=menos cinco grados|3,14=tres coma catorce|3,05=tres coma cero cinco""",
    "de": "25 %=fünfundzwanzig prozent|1 €=ein euro|8.30 Uhr=acht uhr dreißig|seit 1980=seit neunzehnhundertachtzig",
    "fr": """25 %=vingt cinq pour cent|1er=premier|2e=deuxième|8h30=huit heures trente|2,50=deux virgule cinquante
        les 5 m'ont vu=les cinq m'ont vu|06 12 34 56 10=zéro six douze trente quatre cinquante six dix""",
    "it": "5kg=cinque chili",
    "pt": "5 km/h=cinco quilômetros por hora",
    "ru": "5=пять",
    "fa": "۲۵ سال=بیست و پنج سال",
}
UNSURE = {
    None: "-5|3/16|$5|25%|8:30|.5|5²|1,000",
    "en": """3/5/2020|24/7|19:30|1.2.3|$5-10|5551234|2014-15|10^3|the 1984 olympics|room 302|5k|at 8.30|won 1-3
        a 1:10 scale|50 m|1/2 kg|911|500-1250|221 baker street""",
    "zh": "1.2.3|歼-20|98年|¥5.50|12345678|2014-15赛季|985高校|302路|12306|5.1假期|2020.5|1500年",
    "ja": "3・11|101号室|1:10の縮尺",
    "es": "1 libro|200 personas|1,500|$5|5,50€|8:30|a la 1|las 8.30|1.º|3.er|612 345 678|91 123 45 67|05 de mayo|7h",
    "de": "3.5.2020|3. mai|1 buch|1980|am 3.|030 123456|10115 berlin|seit 1250 jahren|101.000.000",
    "fr": "3.5.2020|21 ans|+33 6 12 34 56 78|le 08 mai",
    "ru": "в 2020 году|с 5 книгами",
    "ko": "5개",
    "sw": "watu 25",
}
SHAPES = (
    "{a}|-{a}|.{a}|{a}%|${a}|€{a}|{a} €|{a}°|{a}²|<{a}|{a}th|{a}kg|{a}km|${a}M|{a}.{b}|{a}/{b}|{a}:{b}|{a}-{b}|{a}+{b}"
    "|{a}×{b}|{a} {b}|-{a}.{b}|${a}.{b}|{a}.{b}%|{a}.{b}.2020|{a} {b}/16"
)


def cases(table):
    lines = ((language, line) for language, text in table.items() for line in text.splitlines())
    return [(language, case) for language, line in lines for case in line.strip().split("|")]


@pytest.mark.parametrize(("language", "case"), cases(SAID))
def test_a_written_form_gets_the_reading_that_people_say(language, case):
    written, said = case.split("=")
    clean = TextCleaner(language=language)
    assert (clean(written), clean.unread_numbers(written)) == (said, [])


@pytest.mark.parametrize(("language", "written"), cases(UNSURE))
def test_an_unsure_form_stays_as_written_and_is_reported(language, written):
    clean = TextCleaner(language=language)
    assert clean(f"“{written}”!") == clean(written) == written
    assert clean.unread_numbers(written)


@pytest.mark.parametrize(
    ("language", "text", "unread"),
    [
        ("en", "6' or 6\" tall", ["6'", '6"']),
        ("en", "$5/hour for 5 Mb", ["$5", "5 Mb"]),
        ("zh", "1，000元", ["1, 000"]),
        ("es", "1 o 2 libros", ["1"]),
        ("de", "1-mal 2 Mio. am 3./4. Mai", ["1", "2 Mio", "3.", "4."]),
        ("sv", "5 km", ["5 km"]),
    ],
)
def test_what_stands_beside_a_number_can_make_it_unsure(language, text, unread):
    assert TextCleaner(language=language).unread_numbers(text) == unread


@pytest.mark.parametrize("language", [None, "en", "zh", "zh-TW", "ja", "es", "de", "fr", "vi", "ru", "sw"])
def test_different_values_never_score_as_equal(language):
    choose, clean, seen = random.Random(0), TextCleaner(language=language), {}
    small = [1, 2, 3, 4, 5, 8, 10, 11, 15, 16, 19, 20, 25, 30, 36, 60]
    texts = {shape.format(a=a, b=b) for shape in SHAPES.split("|") for a in small for b in choose.sample(small, 5)}
    texts |= {f"{a} {b}" for a in [*small, 100, 1000] for b in small} | set(map(str, range(2100)))
    for text in sorted(texts):
        value = text.replace(" €", "€").replace("€", "") + "€" * ("€" in text)  # €5 is 5 €
        other = seen.setdefault(clean.for_scoring(text, against="1"), (value, text))
        # A listener cannot tell 8:30 from 8 30, and neither is a misreading of the other.
        assert other[0].replace(":", " ") == value.replace(":", " "), (other[1], text)
    for unit in ("word", "char", "mixed"):
        for pair in (["-5", "5"], ["3/16", "36"], ["3/16", "3 16"], ["20, 5", "25"], ["1 2", "12"], ["5 €", "5 $"]):
            assert evaluate({"u": pair[0]}, {"u": pair[1]}, clean, unit).total.errors
    assert evaluate({"u": "3,20 5"}, {"u": "3,25"}, clean, "word").total.errors


@pytest.mark.parametrize("language", sorted({code.partition("_")[0] for code in num2words.CONVERTER_CLASSES}))
def test_different_numbers_stay_different_in_every_language(language):
    round_numbers = {a * 10**k + b for a in (1, 2, 20, 21, 100, 101) for k in (3, 6) for b in (0, 1, 1000)}
    numbers = ["0", "2", "2,05", "2.5", "2,51", "14", "100", "1234567", "1234568", "3.14159", "3.14158"]
    numbers += map(str, round_numbers)
    cleaned = [TextCleaner(language=language)(number) for number in numbers]
    assert all(cleaned) and len(set(cleaned)) == len(numbers)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("en", "on May 3, $5 million", ["on", "May", "third ,", "five", "million dollars"]),
        ("es", "el 25 % y 1 libro", ["el", "veinticinco", "por ciento", "y", "1", "libro"]),
        ("zh", "2斤3/4", ["两", "斤", "四分之三"]),
    ],
)
def test_each_word_gets_its_share_of_the_sentence(language, text, expected):
    assert [word.strip() for word in spell_words(text, word_spans(text), language)] == expected


def test_num2words_is_imported_only_for_digits():
    code = (
        "import sys; from framework.text.cleaner import TextCleaner; clean = TextCleaner(language='en');"
        "clean('one'); assert 'num2words' not in sys.modules; clean('1'); assert 'num2words' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
