"""English numbers: times, dates, money, fractions, units, years and phone numbers."""

import re
import unicodedata

from num2words import num2words

from framework.text.numbers.grammar import CODE, INTEGER, LONG_RUN, MINUS, NUMBER, Grammar, Rule, any_of, digits_of

_CURRENCIES = {
    "$": ("dollar", "cent", "cents"),
    "€": ("euro", "cent", "cents"),
    "£": ("pound", "penny", "pence"),
    "₹": ("rupee", "paisa", "paise"),
}
_SCALE_WORDS = ("thousand", "million", "billion", "trillion")
_SCALES = dict(k="thousand", m="million", mn="million", b="billion", bn="billion", tn="trillion")
# A star stands for the plural's s. Single letters are left out: 5m is metres, minutes, miles or millions.
_UNITS = {
    **dict(kg="kilogram*", mg="milligram*", lb="pound*", lbs="pound*", oz="ounce*", ml="milliliter*"),
    **dict(km="kilometer*", cm="centimeter*", mm="millimeter*", mi="mile*", ft="feet", mph="mile* per hour"),
    **dict(hr="hour*", hrs="hour*", min="minute*", mins="minute*", sec="second*", secs="second*"),
    **dict(hz="hertz", khz="kilohertz", mhz="megahertz", ghz="gigahertz", kw="kilowatt*", kwh="kilowatt hour*"),
    **dict(kb="kilobyte*", mb="megabyte*", gb="gigabyte*", tb="terabyte*", kph="kilometer* per hour"),
    "km/h": "kilometer* per hour",
    "°c": "degree* celsius",
    "℃": "degree* celsius",
    "° c": "degree* celsius",
    "°": "degree*",
    "° f": "degree* fahrenheit",
    "°f": "degree* fahrenheit",
    "℉": "degree* fahrenheit",
    "%": "percent",
    "¢": "cent*",
}
_UNSURE_UNITS = "(?-i:[mMglkK]|bn|ms|[mMG]W|kJ)|sq|yds?|tb?sp|[kmg]bps"
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\b"
)
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_YEAR = r"(?:1[3-9]|20)\d\d"
_ALONE = r"(?![.,:/]?\d)"
_PLURAL = r" (?!(?:was|is|has|as|its|his|this|thus)\b)(?:[a-z]+[a-rt-z]s|people|men|women|children|feet)\b"
_AMOUNT = rf"(?:{NUMBER}|\.\d+)"
_SCALE = rf"(?: ?({any_of(_SCALES)})\b| ({any_of(_SCALE_WORDS)})\b)?"
_FRACTION = r"(?:1[/⁄]2|[12][/⁄]3|[13][/⁄]4|[1357][/⁄]8|(?:[13579]|1[135])[/⁄](?:16|32|64)|[¼-¾⅐-⅞])"
_OPENING_QUOTE = re.compile(r"""(?<![\w.,!?])['"‘“]""")
_LONGEST_QUOTATION = 1000  # characters
# What else people say for the same number: a pattern in its words, and what may stand there.
_VARIANTS = [
    (" o'clock", ""),
    (r"(?<=hundred) and|(?<=thousand) and", ""),
    (r"^\s*one (?=hundred|thousand|[mb]illion|half|third|quarter|dollar|pound)", "a "),
    (r"^\s*one half", "half"),
    ("quarter", "fourth"),
    ("zero point", "point"),
    ("zero", "oh"),
    ("minus", "negative"),
    (r"^\s*twenty (?=ten|eleven|twelve|\w+teen|\w+ty\b)", "two thousand "),
    (r"(?<=dollar|.pound|..euro)(s?) (?=\w.* (?:cents?|pence))", r"\1 and "),
]


def other_readings(words: str) -> list[str]:
    """What a reader may say instead, such as "eight" for "eight o'clock"."""
    readings = [words]
    for pattern, replacement in _VARIANTS:
        readings += [other for reading in readings if (other := re.sub(pattern, replacement, reading)) != reading]
    return readings[1:]


def _spell(digits: str, kind: str = "cardinal") -> str:
    return " ".join(re.findall(r"\w+", num2words(int(digits_of(digits)), to=kind)))


def _digits(text: str) -> str:
    return " ".join(map(_spell, digits_of(text)))


def _number(text: str) -> str:
    whole, _, decimals = text.partition(".")
    return " ".join(filter(None, [whole and _spell(whole), decimals and f"point {_digits(decimals)}"]))


def _decade(text: str) -> str:
    return re.sub("y$", "ie", _spell(text, "year")) + "s"


def _is_singular(match: re.Match[str], amount: str) -> bool:
    """One of something, or an amount that describes a noun: a $5 bill."""
    before = match.string[max(match.start() - 4, 0) : match.start()]
    return amount == "1" or bool(re.search(r"(?i)\ban? \Z", before))


def _money(match: re.Match[str]) -> str:
    amount, short_scale, scale = match["amount"], *match.groups()[-2:]
    unit, coin, coins = _CURRENCIES[match["sign"]]
    if short_scale or scale:
        return (
            f"{_number(amount)} {scale or _SCALES[short_scale.lower()]} {unit}{'' if _is_singular(match, '') else 's'}"
        )
    whole, _, cents = amount.partition(".")
    if len(cents) != 2:
        whole, cents = amount, "00"
    words = []
    if whole.strip("0") or cents == "00":
        words += [_number(whole or "0"), unit if _is_singular(match, whole) else unit + "s"]
    if cents != "00":
        words += [_spell(cents), coin if cents == "01" else coins]
    return " ".join(words)


def _measure(match: re.Match[str]) -> str | None:
    amount, separator, written = match.groups()
    if written in ("Kb", "Mb", "Gb", "Tb"):  # bits, or bytes written carelessly
        return None
    unit = _UNITS[written.lower()]
    is_singular = separator == "-" or _is_singular(match, amount)
    unit = unit.replace("*", "").replace("feet", "foot") if is_singular else unit.replace("*", "s")
    return f"{_number(amount)} {unit}"


def _time(match: re.Match[str]) -> str:
    hour, minutes, half_of_day = match.groups()
    if minutes == "00":
        return _spell(hour) if half_of_day else f"{_spell(hour)} o'clock"
    return f"{_spell(hour)} {'oh ' if minutes[0] == '0' else ''}{_spell(minutes)}"


def _fraction(match: re.Match[str]) -> str:
    count, size = re.split("[/⁄]", unicodedata.normalize("NFKC", match[2]))
    part = {"2": "half", "4": "quarter"}.get(size) or _spell(size, "ordinal")
    if count != "1":
        words = f"{_spell(count)} {part}s"
    else:
        words = f"{'one' if not match[1] else 'an' if size == '8' else 'a'} {part}"
    return f"{_spell(match[1])} and {words}" if match[1] else words


def _with_half_of_day(match: re.Match[str]) -> str:
    return f"{_time(match)} {match[3]}"


def _before_quote(match: re.Match[str]) -> str | None:
    """A mark that closes no quotation stands for feet or inches, or for minutes or seconds."""
    is_quoted = _OPENING_QUOTE.search(match.string, max(match.start() - _LONGEST_QUOTATION, 0), match.start())
    return _number(match[1]) if is_quoted else None


_HOUR = r"(0?[1-9]|1[0-2])"
_RULES = [
    # Within a word: MP3, B52, 9am-5pm.
    Rule(rf"([1-9]\d?){_ALONE}", "{1:number}", before=r"\b[a-z]+"),
    Rule(r"[-–](?=\d)", "to", before=rf"\d(?:[ap]m|st|nd|rd|th|{any_of(_UNITS)}|:\d\d)"),
    Rule(r"([1-9])([dg])\b", "{1:number} {2:written}"),
    # Phone numbers and codes. People say "eight hundred" for a free line, and "three oh two" for a room.
    Rule(r"(?:1[-.])?800(?:\) ?|[-.])\d{3}[-.]\d{4}", None),
    Rule(rf"[2-9]\d0-\d\d[1-9]0(?!{_PLURAL})", None),  # or a range
    Rule(rf"((?:1[-.])?\d{{3}}(?:\) ?|[-.])\d{{3}}[-.]\d{{4}}|[2-9]\d\d-\d\d(?!00)\d\d(?!{_PLURAL}))", "{1:digits}"),
    Rule(r"(\d{3} \d{3} \d{4}|0\d{2,4}(?:[ -]\d{3,6}){1,2})", "{1:digits}"),
    Rule(r"\+(\d{1,3}(?:(?:[ -]| ?\(|\) ?)\d{2,8}){2,5}|\d{10,15})", "plus {1:digits}"),
    Rule(
        rf"(\d{{3,}}){_ALONE}(?!{_PLURAL})",
        "{1:digits}",
        before=r"\b(?:call(?:ed)?|dial(?:l?ed)?|(?:tele)?phone(?: number)?|extension|code|pin|zip)(?: is|:)? ",
    ),
    Rule(rf"\d{{3,}}{_ALONE}", None, before=r"\b(?:room|flight|route|highway|boeing|suite|apartment|gate|bus) "),
    Rule(rf"911{_ALONE}(?![a-z]| (?!calls\b)[a-z]+s\b)", None),
    Rule(rf"(?!{_YEAR})\d{{3,5}}(?!{_PLURAL})(?=(?: \w+){{1,2}} (?:street|st|avenue|ave|road|rd|boulevard)\b)", None),
    Rule(r"\d+", None, before=r"\bno\. ?"),  # "number five", unless a sentence has ended
    Rule(r"\+\d+", None, before=r"\+"),
    # Scores and scales.
    Rule(r"\d+[-–]\d+", None, before=r"\b(?:won|lost|drew|trailed|score(?: is| was| of)?) "),
    Rule(r"\d+:\d+(?= (?:scale|ratio|odds|dilution)\b)", None),
    Rule(r"\d+:\d+", None, before=r"\b(?:scale|ratio|odds)(?: of| is| was| are)? "),
    # Times. After noon, 19:30 is "nineteen thirty" or "seven thirty", and no rule reads it.
    Rule(rf"{_HOUR}:([0-5]\d)([ap]\.?m)\b", _with_half_of_day),
    Rule(rf"{_HOUR}[:.]([0-5]\d)(?=( [ap]\.?m\b))", _time),
    Rule(rf"{_HOUR}:([0-5]\d)(?=( o['’]clock| noon| midnight)?)", _time),
    Rule(rf"{_HOUR}\.[0-5]\d(?!%|{_PLURAL})", None, before=r"\b(?:at|until|till|before|after) "),  # or a decimal
    Rule(rf"{_HOUR}([ap]\.?m)\b", "{1:number} {2:written}"),
    # Money and measures. A rate is said with "a", "an" or "per".
    Rule(rf"[$€£₹] ?{_AMOUNT}{_SCALE}(?=/[a-z])", None),
    Rule(rf"(?P<sign>[$€£₹]) ?(?P<amount>{_AMOUNT}){_SCALE}(?! (?:dollar|euro|pound))", _money),
    Rule(rf"(?P<amount>{_AMOUNT}) ?(?P<sign>[$€£₹])(?!\d){_SCALE}", _money),
    Rule(r"[-–](?=[$€£₹])", "to", before=r"\d"),
    Rule(rf"({_AMOUNT})([ -]?)({any_of(_UNITS)})(?![a-z\d/²³])", _measure),
    # The number alone would leave an abbreviation that nobody says.
    Rule(rf"(?:{_FRACTION}|{_AMOUNT}(?: ?{_FRACTION})?)(?=[ -](?:{_UNSURE_UNITS}|{any_of(_UNITS)})\b)", None),
    # Dates. "3 May" is said with or without "the" and "of", and 3/5/2020 is in March or in May.
    Rule(rf"({_DAY})[-–]({_DAY}){_ALONE}", "{1:ordinal} to {2:ordinal}", before=rf"\b{_MONTH}\.? ", ascending=True),
    Rule(rf"({_DAY}){_ALONE}(?![a-z]|{_PLURAL})", "{1:ordinal}", before=rf"\b{_MONTH}\.? "),
    Rule(rf"{_DAY}(?= {_MONTH})", None),
    Rule(r"\d\d?/\d\d?", None, before=r"\b(?:on|since|until|from) "),
    Rule(r"((?:1[1-9]|20)\d0|[6-9]0)['’]?s\b", "{1:decade}"),
    Rule(r"([1-5]0)['’]?s\b", "{1:decade}", before=r"['’‘]|\b(?:the|my|your|his|her|our|their|early|mid|late)[ -]"),
    Rule(rf"({INTEGER})(?:st|nd|rd|th)\b", "{1:ordinal}"),
    # Fractions that are unlikely to be a date or a score, and ranges.
    Rule(rf"(?:({INTEGER})(?:[ -]|(?=[¼-¾⅐-⅞])))?({_FRACTION})", _fraction),
    Rule(rf"({NUMBER}) ?[-−] ?(?={NUMBER} ?=)", "{1:number} minus"),
    Rule(rf"({_YEAR})[-–]({_YEAR}){_ALONE}", "{1:year} to {2:year}", ascending=True),
    Rule(rf"({NUMBER})(?:[-–]| – )(?=({NUMBER})(?![\d,]*[-–]\d|\d))", "{1:number} to", ascending=True),
    # Years. Before a plural, one may be a count: the 1984 Olympics, but 1984 votes.
    Rule(rf"((?:1\d|20)\d\d){_ALONE}", "{1:year}", before=rf"\b(?:in|year|ad|{_MONTH}\.?(?: \d\d?\w*)?,?) "),
    Rule(r"(1\d{3})(?= (?:bce?|ad|ce)\b)", "{1:year}"),
    Rule(rf"(?!\d\d00|200){_YEAR}(?={_PLURAL})", None),
    Rule(rf"({_YEAR}){_ALONE}", "{1:year}"),
    # Signs, and plain numbers.
    Rule(rf"(?<![\d%°]){MINUS} ?", "minus"),
    Rule(r" ?\+ ?", "plus"),
    Rule(" ?± ?", "plus or minus"),
    Rule(" ?= ?", "equals"),
    Rule(" ?÷ ?", "divided by"),
    Rule(r" ?× ?(?=[\d.]+ ?=)", "times"),
    Rule(r"(?<!\d)(?:#|№ ?)", "number"),
    Rule(f"({CODE})", "{1:digits}"),
    Rule(rf"{LONG_RUN}(?!{_PLURAL})", None),
    Rule(rf"({NUMBER})['’\"”](?!\w)", _before_quote),
    Rule(rf"({NUMBER}|(?<!\d)\.\d+)", "{1:number}"),
]
_SPELLERS = {
    "number": _number,
    "digits": _digits,
    "decade": _decade,
    "ordinal": lambda text: _spell(text, "ordinal"),
    "year": lambda text: _spell(text, "year"),
    "written": lambda text: text,
}
GRAMMAR = Grammar(_RULES, _SPELLERS)
