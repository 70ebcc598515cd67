"""Mandarin numbers. The tutor page runs these rules too, so each reading is a template, never a function."""

import re
from collections.abc import Callable
from dataclasses import replace

from framework.text.numbers.grammar import CODE, INTEGER, LONG_RUN, MINUS, NUMBER, Grammar, Rule, any_of, digits_of

_DIGITS = "零一二三四五六七八九"
_CURRENCIES = {"$": "美元", "¥": "元", "€": "欧元", "£": "英镑"}
_UNITS = {
    **dict(km="公里", KM="公里", m="米", cm="厘米", CM="厘米", mm="毫米", kg="公斤", KG="公斤", Kg="公斤", g="克"),
    **dict(mg="毫克", ml="毫升", mL="毫升", L="升", Hz="赫兹", kW="千瓦", m2="平方米", km2="平方公里"),
    "m²": "平方米",
    "㎡": "平方米",
    "km²": "平方公里",
    "°": "度",
    "°C": "摄氏度",
    "℃": "摄氏度",
    "°F": "华氏度",
    "℉": "华氏度",
}
NAMES = _CURRENCIES | _UNITS

# Words that are counted, so that 2 before one is 两.
_MEASURE = (
    "(?:[个個本只隻张張条條件位杯瓶块塊次天岁歲辆輛种種点點斤人名家座所间間台臺部架艘枚颗顆粒根支枝把双雙对對套份篇首句"
    "封片头頭匹棵朵碗盘盤包盒箱袋桶串群批场場趟遍顿頓倍元毛角米克吨噸升亩畝里尺寸磅秒分周週度项項处處门門节節段口声聲步"
    "圈幅栋棟幢户戶票枪槍百千万萬亿億]|年(?![级級])|小[时時]|公[里斤分尺升顷頃]|[厘毫][米克升]|平方|立方|星期|[美欧歐日港][元币幣]"
    "|英[里尺寸镑鎊]|[摄攝]氏)"
)
_COUNTED = f" ?(?:[多余餘]|{_MEASURE})"
# Words before which 2 is a place in an order, or a number as such, and so 二.
_NOT_COUNTED = "(?:[月日号號楼樓路班期级級时時两兩加减減乘除等和与與或是的比]|年[级級]|世[纪紀]|季度|分之|次[方元幂冪])"
# Words that a number names, and does not count, so that it may be said digit by digit.
_NAMED = (
    "(?:火警|[报報]警|急救|客服|[热熱][线線]|高校|院校|大[学學](?!生)|工程(?![师師])"
    "|[医醫]院|公司|路|[国國]道|航班|事件)"
)
_HANZI = "[\u4e00-\u9fff]"
_DASH = "(?:[-–~〜]|——?| ~ )"
_YEAR = r"(?:1\d|20)\d\d"
_MONTH, _DAY, _HOUR = "(0?[1-9]|1[0-2])", r"(0?[1-9]|[12]\d|3[01])", r"([01]?\d|2[0-4])"
_ALONE = r"(?![.,:/]?\d)"
_MOBILE = r"1[3-9]\d[- ]?\d{4}[- ]?\d{4}"
_CODE_NAME = (
    "(?:[电電][话話]|手[机機]|[号號密证證][码碼]|[热熱][线線]|致[电電]|[拨撥打]|[邮郵][编編]|[编編账帳房][号號])"
)
_SINCE = "(?:[前后後来來间間]|[以之][前后後久上]|的?[历歷]史|左右)"

RULES = [
    # Phone numbers and codes, in which 1 is 幺.
    Rule(rf"\+(86[- ]?{_MOBILE})", "加{1:phone}"),
    Rule(rf"({_MOBILE}|0\d{{2,3}}[- ]?\d{{7,8}}|[48]00-\d{{3,4}}-\d{{3,4}})(?!{_COUNTED})", "{1:phone}"),
    Rule(
        rf"(\d{{3,}}(?:[- ]\d{{3,}})*){_ALONE}(?!{_COUNTED})",
        "{1:phone}",
        before=f"{_CODE_NAME}[号號]?[是为為:]? ?",
    ),
    Rule(r"(\d{3,4})(?=[号號]?房|室)", "{1:phone}"),
    Rule(rf"[1-9]\d{{2,4}}(?={_NAMED})|(?:12306|12315|10086|955\d\d){_ALONE}(?!{_COUNTED})", None),
    Rule(r"\d+", None, before=r"[Nn][Oo]\. ?"),
    # A full-width comma, or one with a space, that parts thousands after all.
    Rule(r"[1-9]\d{0,2}(?:(?:，|, )\d{3}){0,3}(?:，|, )0\d\d(?:(?:，|, )\d{3}){0,3}", None),
    # Dates. A year is read digit by digit, and a number of years is not.
    *(
        Rule(rf"({_YEAR}){mark}{_MONTH}{mark}{_DAY}[日号號]?", "{1:digits}年{2:plain}月{3:plain}日")
        for mark in ("-", "/", r"\.")
    ),
    Rule(rf"(?:19|20)\d\d\.{_MONTH}{_ALONE}(?!{_COUNTED}| ?[%a-zA-Z])", None),
    Rule(
        rf"{_MONTH}[./]{_DAY}(?=[长長]假|假期|事件|(?:[妇婦]女|[劳勞][动動]|[儿兒]童|青年|情人|教[师師])?[节節](?![课課]))",
        None,
    ),
    Rule(r"(0[1-9])(?=[月日号號时時])", "{1:plain}"),
    Rule(rf"(?!\d\d00{_DASH}\d\d00)({_YEAR}){_DASH}({_YEAR})(?!\d)(?=年|(?!{_COUNTED}))", "{1:digits}到{2:digits}"),
    Rule(rf"\d\d00{_DASH}\d\d00(?=年)", None),
    Rule(rf"({_YEAR})(?=[到至]{_YEAR}年)", "{1:digits}"),
    Rule(rf"(1000|[3-9]\d00|2[2-9]00|2000(?=年{_SINCE})|\d\d00(?=年的?[历歷]史))(?= ?年)", "{1:count}"),
    Rule(r"([1-9]\d{3})(?= ?年)", "{1:count}", before="(?:距今|[长長][达達]|[历歷][时時经經]|[过過续續]了)[约約]?"),
    Rule(rf"\d\d00(?=年{_SINCE})|(?<!公元)1[1-7]00(?=年(?![\d代]))", None),
    Rule(r"(\d{4})(?= ?(?:年|[赛賽]季|[学學财財]年))", "{1:digits}"),
    Rule(rf"[6-9][1-9](?=年(?!{_SINCE}))(?<![\d第].{{2}})", None),
    Rule(r"([5-9][05]|00)(?=[后後])", "{1:digits}"),
    Rule(rf"(?!\d\d00)(?:19|20)\d\d{_ALONE}(?!{_COUNTED}| ?[%a-zA-Z])", None, before=f"{_HANZI} ?|\\("),
    Rule(rf"(?!\d\d00)(?:19|20)\d\d(?!{_COUNTED})(?={_HANZI})", None),
    Rule(_DASH, "到", before=r"\d(?:[年月日号號岁歲点點时時分元米度%℃]|°C|:\d\d|[ck]?m|kg)"),
    # Scores, ratios and times.
    Rule(rf"({NUMBER})[:∶]({NUMBER})", "{1:plain}比{2:plain}", before="(?:比[分例]尺?[是为為]?|(?<![可所])以) ?"),
    Rule(
        rf"({NUMBER})[:∶]({NUMBER})(?=[战戰获獲险險]?[胜勝]|[击擊][败敗]|[领領]先|的?比[分例])", "{1:plain}比{2:plain}"
    ),
    Rule(rf"{_HOUR}:([0-5]\d):([0-5]\d)", "{1:count}点{2:minutes}分{3:minutes}秒"),
    Rule(rf"{_HOUR}:00[点點]?", "{1:count}点"),
    Rule(rf"{_HOUR}:([0-5]\d)分?", "{1:count}点{2:minutes}分"),
    Rule(rf"({NUMBER})[:∶](?=\d(?!\d)|[6-9]\d|[1-9]\d\d)", "{1:plain}比"),
    # Fractions, percentages and ranges. Only an equals sign tells a subtraction from a range.
    Rule(rf"({NUMBER}) ?[-−] ?(?={NUMBER} ?=)", "{1:number}减"),
    Rule(rf"({INTEGER}) (?=\d{{1,3}}[/⁄]\d)", "{1:number}又"),
    Rule(r"([1-9]\d{0,2})[/⁄]([1-9]\d{0,5})(?![拍号號日])", "{2:number}分之{1:number}", ascending=True),
    *(
        Rule(sign, words)
        for sign, words in {"½": "二分之一", "⅓": "三分之一", "¼": "四分之一", "¾": "四分之三"}.items()
    ),
    Rule(rf"({NUMBER}){_DASH}({NUMBER}) ?%", "百分之{1:number}到百分之{2:number}", ascending=True),
    Rule(rf"({NUMBER}) ?%", "百分之{1:number}"),
    Rule(rf"({NUMBER}) ?‰", "千分之{1:number}"),
    Rule(rf"\d+{_DASH}\d+(?=[号號]|[战戰获獲险險]?[胜勝]|[输輸负負]|不[敌敵]|[击擊][败敗])", None),
    Rule(rf"\d+-\d+{_ALONE}(?!{_COUNTED})", None, before="以|比分[是为為]?"),
    Rule(rf"({INTEGER}){_DASH}(?=({INTEGER}))", "{1:plain}到", before="第 ?", ascending=True),
    Rule(rf"(2){_DASH}(?=({NUMBER})(?:{_COUNTED}|{any_of(_UNITS)}))", "两到", ascending=True),
    Rule(rf"({NUMBER}){_DASH}(?=({NUMBER})(?![\d,]*[-–]\d|\d))", "{1:number}到", ascending=True),
    # Money and measures. ¥5.50 is said in several ways.
    Rule(rf"([$¥€£]) ?({NUMBER})([万萬亿億])(?:美?元)?", "{2:count}{3:written}{1:name}"),
    Rule(rf"([$¥€£]) ?({INTEGER})(?:\.00)?(?:美?元)?", "{2:count}{1:name}"),
    Rule(rf"({INTEGER}) ?([$¥€£])(?!\d)", "{1:count}{2:name}"),
    Rule(rf"({NUMBER}) ?({any_of(_UNITS)})(?![A-Za-z\d/²³])", "{1:count}{2:name}"),
    # Signs. After most Hanzi a dash may be part of a name, as in 歼-20.
    Rule(rf"(?<![\d%°下]){MINUS}(?={NUMBER} ?(?:度|℃|°C|[摄攝]氏))", "零下"),
    Rule(rf"(?<![\d%°]){MINUS}(?={NUMBER} ?%)", "负"),
    Rule(MINUS, "负", before=r"^|[是为為到至于於得=(,，。:、]|(?<!\d) "),
    Rule(r" ?\+ ?", "加", before=r"\d"),
    *(Rule(f" ?{sign} ?", words) for sign, words in {"=": "等于", "×": "乘", "÷": "除以", "±": "正负"}.items()),
    Rule(r"\.(\d+)", "零点{1:digits}", before="^|[ −-]"),
    # Plain numbers.
    Rule(f"({CODE})", "{1:digits}"),
    Rule(rf"{LONG_RUN}(?!{_COUNTED})", None),
    Rule(f"({INTEGER})", "{1:plain}", before=rf"(?:第|初|星期|周|週) ?(?:\d+(?:[、到至和或]|{_DASH}))*"),
    Rule(f"2(?= ?{_NOT_COUNTED})", "二"),
    Rule(rf"2(?=(?:[到至]\d+|、3)? ?{_MEASURE})", "两"),
    Rule(rf"2(?![到至]\d)(?={_HANZI})", None),
    Rule(f"({NUMBER})", "{1:number}"),
]


def _digits(text: str) -> str:
    return "".join(_DIGITS[int(digit)] for digit in digits_of(text))


def _cardinal(number: int) -> str:
    for size, unit in ((10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十")):
        if number >= size:
            count, rest = divmod(number, size)
            gap = "零" if rest < size // 10 else ""
            return _cardinal(count) + unit + (gap + _cardinal(rest) if rest else "")
    return _DIGITS[number]


def _plain(text: str) -> str:
    """With 二 throughout, as in an ordinal."""
    whole, _, decimals = text.partition(".")
    return re.sub("^一十", "十", _cardinal(int(digits_of(whole)))) + (f"点{_digits(decimals)}" if decimals else "")


def _number(text: str) -> str:
    return re.sub("^二(?=[千万亿])", "两", _plain(text))


_SPELLERS: dict[str, Callable[[str], str]] = {
    "plain": _plain,
    "number": _number,
    "count": lambda text: re.sub("^二$", "两", _number(text)),
    "digits": _digits,
    "phone": lambda text: _digits(text).replace("一", "幺"),
    "minutes": lambda text: _digits(text) if re.fullmatch("0[1-9]", text) else _plain(text),
    "name": NAMES.__getitem__,
    "written": lambda text: text,
}
GRAMMAR = Grammar(RULES, _SPELLERS, space="")

# Where traditional characters are written, a phone number has 一.
_TO_TRADITIONAL = str.maketrans("两万亿点负减于欧镑摄华兹厘幺", "兩萬億點負減於歐鎊攝華茲釐一")


def _in_traditional(speller: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: speller(text).translate(_TO_TRADITIONAL)


TRADITIONAL = Grammar(
    [replace(rule, reading=str(rule.reading).translate(_TO_TRADITIONAL)) if rule.reading else rule for rule in RULES],
    {name: _in_traditional(speller) for name, speller in _SPELLERS.items()},
    space="",
)
