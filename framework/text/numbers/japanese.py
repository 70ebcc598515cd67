"""Japanese numbers, in kanji, which stand for whichever reading a counter needs."""

from num2words import num2words

from framework.text.numbers.grammar import INTEGER, LONG_RUN, MINUS, NUMBER, Grammar, Rule, any_of, digits_of

_NAMES = {"%": "パーセント", "¥": "円", "$": "ドル", "€": "ユーロ", "℃": "度", "°C": "度"}
_NAMES |= dict(km="キロメートル", m="メートル", cm="センチメートル", mm="ミリメートル", kg="キログラム", g="グラム")
_UNIT = any_of(name for name in _NAMES if name != "$")


def _number(text: str) -> str:
    whole, _, decimals = text.partition(".")
    words = num2words(int(digits_of(whole)), lang="ja").replace("万千", "万一千").replace("億千", "億一千")
    return f"{words}点{''.join(map(_number, decimals))}" if decimals else words


_RULES = [
    Rule(r"([12]\d{3})[-/](0?[1-9]|1[0-2])[-/](0?[1-9]|[12]\d|3[01])", "{1:number}年{2:number}月{3:number}日"),
    Rule(r"\d+:\d+(?=の?(?:比|割合|縮尺|スケール))", None),
    Rule(r"\d+:\d+", None, before="(?:比率?|割合|縮尺)[はが]? ?"),
    Rule(r"([01]?\d|2[0-4]):00時?", "{1:number}時"),
    Rule(r"([01]?\d|2[0-4]):([0-5]\d)分?", "{1:number}時{2:number}分"),
    Rule(r"([1-9]\d{0,2})/([1-9]\d{0,2})(?=の)", "{2:number}分の{1:number}", ascending=True),  # alone, 3/4 is a date
    Rule(rf"([¥$€]) ?({INTEGER})([万億]?)", "{2:number}{3:written}{1:name}"),
    Rule(rf"({NUMBER}) ?({_UNIT})(?![A-Za-z\d/²³])", "{1:number}{2:name}"),
    Rule("[~〜]", "から", before=r"\d[年月日時分歳円]?"),
    Rule(MINUS, "マイナス", before=r"^|[はがで、。(]|(?<!\d) "),
    Rule(r"(0[1-9])(?=[月日時分秒])", "{1:number}"),
    Rule(rf"{LONG_RUN}(?![円人個])|\d{{3}}(?=番)|\d{{3,4}}(?=号室|便)", None),
    Rule(f"({NUMBER})", "{1:number}"),
]
GRAMMAR = Grammar(_RULES, {"number": _number, "name": _NAMES.__getitem__, "written": lambda text: text}, space="")
