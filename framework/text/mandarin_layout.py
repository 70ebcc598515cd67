"""What is written in a Mandarin text and not said, such as the numbers of a list, and how the rest is cut up.

The tutor page runs these patterns too, so they keep to what Python and JavaScript read alike.
"""

from framework.text.numbers.grammar import FORM, SMALL_DIGITS

HAN = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_LATIN = "A-Za-zÀ-ÖØ-öø-ɏɑɡ\u0300-\u036f"
_SPACE = "[ \t\u00a0\u3000]"
_LINE_START = f"(?<![^\n\r])(?:{_SPACE}|[-*•·>\ufeff\u200b])*"
_SENTENCE_START = f"(?:{_LINE_START}|(?<=[。！？!?；;]){_SPACE}*|(?<=[{HAN}{_LATIN}.)）]){_SPACE}+)"
_TEXT_FOLLOWS = f'(?={_SPACE}*[{HAN}{_LATIN}“"「(（]|{_SPACE}+[0-9]+[{HAN}])'
_NUMBER = "[0-9０-９]{1,3}"
_HANZI_NUMBER = "[一二三四五六七八九十]{1,3}"
_COLON = f"{_SPACE}?[:：]"
_ROLE = (
    "[甲乙丙丁男女问問答]|[男女][生士的]|[学學]生|同[学學]|妈妈|媽媽|爸爸|[儿兒]子|女[儿兒]|朋友|[顾顧]客|客人|司[机機]|[记記]者|病人|旁白"
    f"|[{HAN}]{{0,2}}(?:老[师師]|先生|小姐|女士|太太|[医醫]生|大夫|[经經]理|老[板闆]|阿姨|[务務货貨业業店][员員])"
    f"|[小老阿][{HAN}]|[王李张張刘劉陈陳杨楊黄黃赵趙吴吳孙孫林丁玛瑪][{HAN}]{{1,2}}|大[卫衛山为為]|安娜|[麦麥马馬]克"
)
_NOT_SPEAKING = "(?<![说說问問道答喊叫讲講想曰是如下心意])"
_HEADING = (
    "[今明昨后後前]天|[上中下]午|[早晚]上|星期|"  # which look like names before a colon
    "[时時][间間]|地[点點址]|日期|姓名|年[龄齡]|天[气氣]|[电電][话話]|[价價]格"
)
_MEASURE = "[个個年月日号號点點分块塊元岁歲天次本只隻张張位斤杯件条條百千万萬]"

# Each is replaced by a pause, in this order, if the text has at least so many matches.
UNSPOKEN = [
    ("[①-⒛⓪-⓿❶-➓㈠-㈩㊀-㊉]", 1),
    (f"{_SENTENCE_START}(?:{_NUMBER}[.．)）]|[(（\\[【](?:{_NUMBER}|{_HANZI_NUMBER})[)）\\]】]){_TEXT_FOLLOWS}", 1),
    (f"{_LINE_START}(?:{_NUMBER}|{_HANZI_NUMBER})、(?![一二两兩三四五六七八九十]{{1,3}}(?![{HAN}])){_TEXT_FOLLOWS}", 1),
    (f"{_LINE_START}{_NUMBER}\t{_TEXT_FOLLOWS}", 1),  # a spreadsheet's row
    (f"{_LINE_START}{_NUMBER}{_SPACE}+(?=[{HAN}])(?!{_MEASURE})", 2),
    (f"(?<=[{HAN}。，,\\]])\\[{_NUMBER}\\]", 1),  # a footnote's mark
    (f"(?<=[{HAN}{_LATIN}])(?: [-–—=] |\t)(?=[{_LATIN}])", 1),  # before a translation
    (f"{_LINE_START}[(（]?[A-Ha-h][.．、)）]{_TEXT_FOLLOWS}", 1),
    (f"{_SENTENCE_START}[A-ZＡ-Ｚ][0-9]?{_COLON}", 1),
    (f"{_LINE_START}[{_LATIN}]+(?: [A-Z0-9Ā-ǜ][{_LATIN}]*)?(?<![lnLN][uU])(?<!huō)(?<!wèn){_COLON}(?![0-9/])", 1),
    (f"{_LINE_START}(?:[问問答]|(?:{_ROLE}){_NOT_SPEAKING})[A-Z甲乙]?{_COLON}", 1),
    (f"{_LINE_START}(?!{_HEADING})[{HAN}]{{1,4}}{_NOT_SPEAKING}{_COLON}", 2),  # any name, in a dialogue
]
# Hanzi that are not said if they repeat those before them in the other script: 老师（老師）.
OTHER_SCRIPT = f"(?<=[{HAN}]){_SPACE}*[ \t\u3000/|(（\\[【]{_SPACE}?([{HAN}]+)[)）\\]】]?"

# Unicode's compatibility forms are folded, except in what this matches: that would turn 5² into 52.
UNFOLDED = f"((?<=[0-9])[{SMALL_DIGITS}]+)"
# Replaced before folding. Textbooks print ɑ and ɡ, and a folded comma could separate thousands.
PLAIN_FORMS = {"ɑ": "a", "ɡ": "g", "，": "、", "\u200b": "", "\ufeff": "", "\u00ad": ""}


def piece_pattern(letter: str) -> str:
    """Four groups: Hanzi, the brackets ahead of them, a word in letters, and a number. Any other match is a pause.

    Args:
        letter: a pattern for a letter of any script, which Python and JavaScript write differently.
    """
    letter = f"(?:(?![{HAN}]){letter})"
    word = f"{letter}(?:{letter}|[0-9\u0300-\u036f]|(?<=[lnLN][uU]):|['’](?={letter}))*"
    brackets = f"[ \t]*[\\[(【][^\\])】{HAN}\n]+[\\])】]"
    return f"([{HAN}]+)(?=({brackets})|)|({word})|({FORM})|[^ \t\\-]"
