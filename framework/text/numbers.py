"""Spelling out digits in a language. What cannot be spelled stays as it is."""

import functools
import re

from num2words import CONVERTER_CLASSES, num2words

MAX_CARDINAL_DIGITS = 15  # longer runs are codes, which are read digit by digit
_DECIMAL_POINT_LANGUAGES = {"en", "zh", "ja", "ko", "th", "he", "hi", "bn", "te", "kn", "am", "ar", "fa"}
_PERCENT = {
    "en": "{} percent",
    "es": "{} por ciento",
    "vi": "{} phần trăm",
    "zh": "百分之{}",
    "ja": "{}パーセント",
}
# num2words rounds or drops fractions in many languages, so they are read digit by digit after this word.
_POINT = {
    **dict(en="point", es="punto", vi="phẩy", zh="点", ja="点", ko="점", fr="virgule", it="virgola", pt="vírgula"),
    **dict(de="komma", nl="komma", sv="komma", no="komma", da="komma", id="koma", pl="przecinek", tr="virgül"),
}
_CHINESE_DIGITS = "零一二三四五六七八九"
_ENGLISH_CURRENCIES = {"$": ("dollar", "cent"), "€": ("euro", "cent"), "£": ("pound", "penny")}


def can_spell(language: str) -> bool:
    # num2words never returns for some Amharic numbers.
    return language == "zh" or (language in CONVERTER_CLASSES and language != "am")


def spell_numbers(text: str, language: str) -> str:
    if not can_spell(language) or not re.search(r"\d", text):
        return text
    if language == "en":
        text = _spell_english_forms(text)
    elif language == "zh":
        text = re.sub(r"(?<![\d.,])\d{4}(?=\s*年)", lambda year: _digit_by_digit(year[0], "zh"), text)
    return _number_pattern(language).sub(lambda match: _spell_match(match, language), text)


@functools.cache
def _number_pattern(language: str) -> re.Pattern[str]:
    # A point counts as a decimal mark where it cannot separate thousands: "3.5" in German.
    group, point = (",", r"\.") if language in _DECIMAL_POINT_LANGUAGES else ("[. \u00a0\u202f]", "[.,]")
    if language == "es":  # a thousand is 1.000 in Spain, and 1,000 in Mexico
        group = "[., \u00a0\u202f]"
    whole = rf"(?!0)\d{{1,3}}(?:{group}\d{{3}})+(?!\d)|\d+"
    return re.compile(rf"(?P<whole>{whole})(?:(?P<mark>{point})(?P<fraction>\d+))?(?P<percent>\s?%)?")


def _spell_match(match: re.Match[str], language: str) -> str:
    whole, fraction = re.sub(r"\D", "", match["whole"]), match["fraction"]
    try:
        words = _cardinal(whole, language)
        if fraction:
            point = "coma" if (language, match["mark"]) == ("es", ",") else _POINT[language]
            words = f"{words} {point} {_digit_by_digit(fraction, language)}"
    except Exception:  # no word for the point, or one of num2words' many ways to fail on a large number
        return match[0]
    if not words.strip():
        return match[0]
    if match["percent"]:
        words = _PERCENT.get(language, "{} %").format(words)
    return words.replace(" ", "") if language in ("zh", "ja", "th") else f" {words} "


def _cardinal(digits: str, language: str) -> str:
    if len(digits) > MAX_CARDINAL_DIGITS or (len(digits) > 1 and int(digits[0]) == 0):
        return _digit_by_digit(digits, language)
    if language == "zh":
        return re.sub("^一十", "十", _chinese_cardinal(int(digits)))
    return num2words(int(digits), lang=language)


def _digit_by_digit(digits: str, language: str) -> str:
    return ("" if language in ("zh", "ja") else " ").join(_cardinal(digit, language) for digit in digits)


def _chinese_cardinal(number: int) -> str:
    for size, unit in ((10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十")):
        if number >= size:
            count, rest = divmod(number, size)
            gap = "零" if rest < size // 10 else ""
            return _chinese_cardinal(count) + unit + (gap + _chinese_cardinal(rest) if rest else "")
    return _CHINESE_DIGITS[number]


def _spell_english_forms(text: str) -> str:
    """Money, ordinals and years, which English does not read as plain cardinals."""

    def money(match: re.Match[str]) -> str:
        sign, amount, cents, scale = match.groups()
        unit, small_unit = _ENGLISH_CURRENCIES[sign]
        if scale or (cents and len(cents) != 2):
            return f"{amount}{'.' + cents if cents else ''}{scale or ''} {unit}s"
        words = f"{amount} {unit}{'' if amount == '1' else 's'}"
        if cents and int(cents):
            words += f" {int(cents)} " + (
                small_unit if int(cents) == 1 else f"{small_unit}s".replace("pennys", "pence")
            )
        return words

    text = re.sub(r"([$€£])(\d+(?:,\d{3})*)(?:\.(\d+))?( (?:thousand|[mb]illion))?", money, text)
    text = re.sub(r"\b(\d{1,9})(?:st|nd|rd|th)\b", lambda match: num2words(int(match[1]), to="ordinal"), text)
    year = r"(?<![\d.,])(1[1-9]\d\d|20[1-9]\d)(?![\d%]|[.,]\d| (?:dollar|euro|pound))"
    return re.sub(year, lambda match: f" {num2words(int(match[1]), to='year')} ", text)
