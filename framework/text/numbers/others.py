"""Numbers in the other languages that num2words has: amounts, decimals, signs, percentages, euros and units."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from num2words import num2words

from framework.text.numbers.grammar import CODE, LONG_RUN, MINUS, Grammar, Rule, any_of, digits_of
from framework.text.scripts import LETTER

# Most numbers change with case or gender, or in Korean with the counter, so only bare ones are spelled.
_INFLECTING = ("be", "cs", "fi", "he", "is", "ko", "lt", "lv", "pl", "ro", "ru", "sk", "sl", "sr", "uk")


@dataclass(frozen=True)
class _Style:
    """How a language writes and says numbers. A form whose word is not given stays as written."""

    points: Mapping[str, str] = field(default_factory=dict)  # the word for each decimal mark
    thousands: str = "[. ]"
    minus: str | None = None
    percent: str | None = None  # with {} for the number
    currencies: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # the singular and the plural
    units: str = ""  # the plural of each of _UNITS, with commas between
    pairs_decimals: bool = False  # whether 3,14 ends in "fourteen"
    agrees: str = "(?!)"  # a pattern for number words that depend on the noun after them
    not_nouns: str = ""  # common words that leave the number before them as it is
    corrections: Sequence[tuple[str, str]] = ()  # to what num2words gives
    faulty: str = "(?!)"  # a pattern for what num2words gets wrong
    rules: Sequence[Rule] = ()  # tried first


_UNITS = ("km", "cm", "mm", "kg", "mg", "ml", "km/h", "°c", "℃")
# Left as written with their number, which alone would leave a word that nobody says.
_ABBREVIATIONS = any_of([*_UNITS, *"mglh", "min", "kw", "kwh", "kb", "mb", "gb", "mio", "mrd", "mln", "mld"])
_PHONE_NUMBERS = [
    Rule(r"\+?\d+(?:[ /-]\d+)*", None, before=r"\b(?:t[eé]l|tlf|fax|t[eé]l[eé](?:f|ph)on[eo]?)\.?:? "),
    Rule(r"(?:\+|0\d)\d+(?:(?:[ /-]|\) ?)\d+)+", None),
    Rule(r"\d{2,3}(?: \d{3}){1,2}(?: \d\d){1,2}|\d{3}(?: \d\d){3}|\d{3} \d{3} \d{4}", None),
    Rule(r"\d{3} \d{3} (?!000)\d{3}(?![ ,]?[\d€$])", None),
]
_RAISED_ORDINAL = Rule(r"\d+\.(?:[ºª°]|er\b)", None)
_ORDINAL_DOT = Rule(rf"\d{{1,3}}\.(?= ?[{LETTER}]|[,/])", None)  # 3. Mai, whose ending depends on the case
_YEAR_IN_HUNDREDS = Rule(r"1[1-9]\d\d(?![.,]?\d| ?[%€$])", None)  # said one way as a year, and another as an amount
_GERMANIC = [_ORDINAL_DOT, _YEAR_IN_HUNDREDS]
_GERMAN_DATE = r"\b(?:jahre?|seit|januar|februar|märz|april|mai|ju[nl]i|august|(?:septem|okto|novem|dezem)ber) "
_EUROS = {"€": ("euro", "euros")}
_STYLES = {
    "es": _Style(
        {",": "coma", ".": "punto"},
        thousands=r"(?:[. ]|,(?=000|\d{3},\d{3})|(?<=,\d{3}),)",
        minus="menos",
        percent="{} por ciento",
        currencies=_EUROS,
        units="kilómetros,centímetros,milímetros,kilogramos,miligramos,mililitros,kilómetros por hora,grados,grados",
        pairs_decimals=True,
        agrees="uno$|ientos|ll(ón|ones)$",
        not_nouns="a al con del el en es la o para por que se si u y",
        corrections=[("veintiuno (?=mil|euro)", "veintiún "), ("uno (?=mil|euro)", "un "), ("(?<=ón|es) eu", " de eu")],
        rules=[
            Rule(r"[1-9]\d{0,2},(?!000)\d{3}(?!,\d)", None),  # 1,500 is one and a half in Spain, but not in Mexico
            Rule(r"\d\d?\.[0-5]\d|2?1(?![.,]?\d)", None, before=r"\blas? "),  # las 8.30, and la una
            Rule(r"\d\d?\.[0-5]\d(?= horas\b)", None),
            _RAISED_ORDINAL,
        ],
    ),
    "pt": _Style(
        {",": "vírgula"},
        minus="menos",
        percent="{} por cento",
        currencies=_EUROS,
        units="quilômetros,centímetros,milímetros,quilos,miligramas,mililitros,quilômetros por hora,graus,graus",
        pairs_decimals=True,
        agrees=r"\b(um|dois)$|entos|lh(ão|ões)$",
        not_nouns="a com e em ou para por",
        corrections=[("(?<=ão|es) euro", " de euro")],
        rules=[_RAISED_ORDINAL],
    ),
    "ca": _Style(
        {",": "coma"},
        minus="menys",
        percent="{} per cent",
        pairs_decimals=True,
        agrees=r"\b(un|dos)$|cents|ili(ó|ons)$",
        not_nouns="a i o per",
    ),
    "fr": _Style(
        {",": "virgule"},
        minus="moins",
        percent="{} pour cent",
        currencies=_EUROS | {"$": ("dollar", "dollars")},
        units="kilomètres,centimètres,millimètres,kilos,milligrammes,millilitres,kilomètres heure,degrés,degrés",
        pairs_decimals=True,
        agrees=r"\bun$|illi(on|ard)s?$",
        not_nouns="à et est ou pour sur",
        corrections=[(r"(illi(?:on|ard)s?) euro", r"\1 d'euro"), (r"(illi(?:on|ard)s?) dollar", r"\1 de dollar")],
        rules=[
            Rule(r"1er\b", "premier"),
            Rule(r"1(?:è?re)\b", "première"),
            Rule(r"([2-9]|[1-7]\d)(?:e|[èe]me)\b", "{1:ordinal}"),
            Rule(r"(?:0?[01]|21) ?h(?: ?\d\d)?\b|\d\d? ?h ?(?:0[1-9]|[2-5]1)", None),  # minuit, une heure
            Rule(r"([01]?\d|2[0-3]) ?h ?([1-5]\d)", "{1:number} heures {2:number}"),
            Rule(r"([01]?\d|2[0-3]) ?h(?: ?00)?\b", "{1:number} heures"),
        ],
    ),
    "it": _Style(
        {",": "virgola"},
        minus="meno",
        percent="{} per cento",
        currencies={"€": ("euro", "euro"), "$": ("dollaro", "dollari")},
        units="chilometri,centimetri,millimetri,chili,milligrammi,millilitri,chilometri orari,gradi,gradi",
        pairs_decimals=True,
        agrees="^uno$|ili(on|ard)[eio]$",
        not_nouns="a e o per su",
        corrections=[("^uno (?=euro|dollaro)", "un "), (r"(ili(?:on|ard)[eio]) (?=euro|dollar)", r"\1 di ")],
    ),
    "de": _Style(
        {",": "komma"},
        minus="minus",
        percent="{} prozent",
        currencies={"€": ("euro", "euro"), "$": ("dollar", "dollar")},
        units="kilometer,zentimeter,millimeter,kilogramm,milligramm,milliliter,kilometer pro stunde,grad,grad",
        agrees="eins$",
        faulty="(?i)eins milli",
        not_nouns="ist oder plus minus und zu",
        corrections=[("eins(?=tausend| euro| dollar| prozent)", "ein")],
        rules=[
            Rule(r"0?1[:.]\d\d(?= uhr\b)", None),
            Rule(r"([01]?\d|2[0-4])[:.]00 uhr\b", "{1:number} uhr"),
            Rule(r"([01]?\d|2[0-4])[:.]([0-5]\d) uhr\b", "{1:number} uhr {2:number}"),
            Rule(r"(1[1-9]\d\d)(?![.,]?\d| jahre)", "{1:year}", before=_GERMAN_DATE),
            Rule(r"\d\d?\.(?!\d)", None, before=r"\b(?:[ai]m|vom|zum|beim|de[mnrs]) "),
            Rule(rf"[\d.]+,[-–—]|\d{{3}}(?!00)\d\d(?= [{LETTER}])", None),  # 5,- € and 10115 Berlin
            *_GERMANIC,
        ],
    ),
    "nl": _Style(
        {",": "komma"}, minus="min", percent="{} procent", currencies={"€": ("euro", "euro")}, rules=[_YEAR_IN_HUNDREDS]
    ),
    "sv": _Style(
        {",": "komma"},
        minus="minus",
        percent="{} procent",
        agrees="ett$",
        faulty="^ett procent",
        corrections=[("ttt", "tt")],
        rules=[_YEAR_IN_HUNDREDS],
    ),
    "no": _Style(
        {",": "komma"}, minus="minus", percent="{} prosent", agrees="^en$", faulty="^en hundre", rules=_GERMANIC
    ),
    "da": _Style(
        {",": "komma"}, minus="minus", percent="{} procent", agrees="^et$", faulty="^et |illi", rules=_GERMANIC
    ),
    "hu": _Style(minus="mínusz", agrees="kettő$", rules=[_ORDINAL_DOT]),
    "tr": _Style({",": "virgül"}, minus="eksi", percent="yüzde {}", faulty="yüzbin.", rules=[_ORDINAL_DOT]),
    "az": _Style(faulty="min|mil"),
    "id": _Style({",": "koma"}, minus="minus", percent="{} persen"),
    "vi": _Style({",": "phẩy"}, minus="âm", percent="{} phần trăm", faulty="(nghìn|triệu|tỷ) lẻ"),
    "fa": _Style(thousands="[,٬]", minus="منفی", percent="{} درصد"),
    "th": _Style({".": "จุด"}, thousands=",", minus="ลบ", percent="{}เปอร์เซ็นต์"),
    "bn": _Style(thousands=","),
    "tet": _Style(faulty="(rihun|miliaun) atus"),
    **{language: _Style() for language in ("eo", "kz", "tg")},
    **{language: _Style(thousands=" ") for language in _INFLECTING},
}
_NUM2WORDS_NAMES = {"kk": "kz", "nb": "no"}


class _Speller:
    def __init__(self, language: str) -> None:
        self.language, self.style = language, _STYLES[language]
        self.space = "" if language == "th" else " "
        self.units = dict(zip(_UNITS, self.style.units.split(","), strict=True)) if self.style.units else {}
        not_a_noun = any_of(self.style.not_nouns.split())
        # The noun may follow a second number, as in "1 o 2 libros".
        self._noun = re.compile(rf"(?: \w+ \d[\d.,]*)?[ -](?!{not_a_noun}\b)[^\W\d]", re.IGNORECASE)

    def spell(self, digits: str, kind: str = "cardinal") -> str:
        return num2words(int(digits_of(digits)), lang=self.language, to=kind)

    def digits(self, text: str) -> str:
        return self.space.join(map(self.spell, text))

    def decimals(self, text: str) -> str:
        is_pair = self.style.pairs_decimals and len(text) == 2 and text[0] != "0"
        return self.spell(text) if is_pair else self.digits(text)

    def amount(self, match: re.Match[str]) -> str | None:
        style, symbol = self.style, match["lead"] or match["symbol"]
        try:
            words = self.spell(match["whole"])
        except Exception:  # num2words has many ways to fail on a large number
            return None
        if match["decimals"]:
            if match["mark"] not in style.points or symbol in style.currencies:
                return None
            words = self.space.join([words, style.points[match["mark"]], self.decimals(match["decimals"])])
        if symbol == "%" and style.percent:
            words = style.percent.format(words)
        elif symbol in style.currencies:
            singular, plural = style.currencies[symbol]
            words += " " + (singular if match["whole"] == "1" else plural)
        elif symbol and symbol.lower() in self.units and not re.search(style.agrees, words):
            words += " " + self.units[symbol.lower()]
        elif symbol or (re.search(style.agrees, words) and self._noun.match(match.string, match.end())):
            return None
        for pattern, replacement in style.corrections:
            words = re.sub(pattern, replacement, words)
        return None if not words or re.search(style.faulty, words) else words


def build_grammar(language: str) -> Grammar | None:
    if (language := _NUM2WORDS_NAMES.get(language, language)) not in _STYLES:
        return None
    speller, style = _Speller(language), _STYLES[language]
    whole = rf"[1-9]\d{{0,2}}(?:{style.thousands}\d{{3}}){{1,3}}(?!\d)|[1-9]\d{{0,11}}|0"
    number = rf"(?P<whole>{whole})(?:(?P<mark>[.,])(?P<decimals>\d+))?"
    symbol = rf"[%€$](?!\d)|{_ABBREVIATIONS}(?![\d/²³'’{LETTER}])"
    rules = [
        *style.rules,
        *_PHONE_NUMBERS,
        Rule(rf"0\d(?= [{LETTER}])", None, before=r"(?<!\d )"),  # 05 de mayo
        Rule(rf"(?<![\d%°€$]){MINUS} ?", style.minus),
        Rule(f"({CODE})", "{1:digits}"),
        Rule(LONG_RUN, None),
        Rule(rf"(?<!\d)(?:(?P<lead>[%€$]) ?)?{number}(?(lead)|(?: ?(?P<symbol>{symbol}))?)", speller.amount),
    ]
    spellers: dict[str, Callable[[str], str]] = {
        "number": speller.spell,
        "digits": speller.digits,
        "ordinal": lambda text: speller.spell(text, "ordinal"),
        "year": lambda text: speller.spell(text, "year"),
    }
    return Grammar(rules, spellers, speller.space, inflects=language in _INFLECTING)
