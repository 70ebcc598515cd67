"""Reading Hanzi and pinyin as the syllables that a speaker says."""

import itertools
import re
import unicodedata
from collections.abc import Iterator

from pypinyin import Style, lazy_pinyin
from pypinyin.seg.simpleseg import seg

from framework.text.mandarin_context import readings_in_context
from framework.text.numbers import find_numerals
from framework.text.numbers.grammar import FORM, SMALL_DIGITS
from framework.text.phonology import Phonology, TargetWord, Unit
from framework.text.pinyin import (
    INTERJECTIONS,
    NEUTRAL,
    TONES,
    has_tone,
    parse_pinyin,
    split_syllable,
    toneless_syllables,
)
from framework.text.sandhi import Syllable, apply_sandhi
from framework.utils.errors import ClipError

_HAN = "\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_LETTER = f"[^\\W\\d_{_HAN}]"
_WORD = f"{_LETTER}(?:{_LETTER}|[0-9\u0300-\u036f]|(?<=[lnLN][uU]):|['’](?={_LETTER}))*"
_PIECES = re.compile(
    f"(?P<han>[{_HAN}]+)(?:[ \t]*[\\[(【](?P<reading>[^\\])】{_HAN}]+)[\\])】])?"
    f"|(?P<word>{_WORD})|(?P<number>{FORM})|[^\\s-]|\n"
)
_SMALL_DIGITS_OF_NUMBER = re.compile(f"((?<=[0-9])[{SMALL_DIGITS}]+)")  # folding would turn 5² into 52
# What else may be said for a character that was spelled from digits.
FROM_DIGITS = {"一": "yi1", "幺": "yi1", "两": "er4", "二": "liang3"}
# 儿 is a suffix that adds no syllable, except in words such as these.
FULL_ER = re.compile(
    "(?<=[女婴嬰幼孤男健胎少患育宠寵生血运運妻弃棄孙孫侄小托健乳])[儿兒]|(?<![这這那哪])[儿兒](?=[子童女歌科媳孙孫时時戏戲])"
)
# Common characters whose reading a dictionary of words cannot settle when they stand alone.
_POLYPHONES = (
    "的 de5 di4 di2,地 de5 di4,得 de5 de2 dei3,了 le5 liao3,着著 zhe5 zhao2 zhuo2 zhu4,长長 chang2 zhang3,"
    "为為 wei2 wei4,还還 hai2 huan2,都 dou1 du1,行 xing2 hang2,重 zhong4 chong2,只 zhi3 zhi1,种種 zhong3 zhong4,"
    "教 jiao1 jiao4,数數 shu4 shu3,处處 chu4 chu3,当當 dang1 dang4,干 gan1 gan4,倒 dao3 dao4,背 bei4 bei1,"
    "乐樂 le4 yue4,觉覺 jue2 jiao4,空 kong1 kong4,假 jia3 jia4,调調 diao4 tiao2,传傳 chuan2 zhuan4,朝 chao2 zhao1,"
    "曾 ceng2 zeng1,藏 cang2 zang4,弹彈 tan2 dan4,转轉 zhuan3 zhuan4,量 liang4 liang2,差 cha4 cha1 chai1,"
    "应應 ying1 ying4,将將 jiang1 jiang4,相 xiang1 xiang4,间間 jian1 jian4,分 fen1 fen4,发發髮 fa1 fa4,"
    "兴興 xing1 xing4,便 bian4 pian2,降 jiang4 xiang2,率 lv4 shuai4,系 xi4 ji4,卷 juan3 juan4,划 hua2 hua4,"
    "似 si4 shi4,曲 qu1 qu3,散 san4 san3,露 lu4 lou4,薄 bao2 bo2,切 qie1 qie4,待 dai4 dai1"
)
# Characters that natives read in more than one way wherever they stand.
_FREE_VARIANTS = (
    "谁誰 shei2 shui2,这這 zhe4 zhei4,那 na4 nei4,哪 na3 nei3,血 xue4 xue3 xie3,熟 shu2 shou2,"
    "嗯 en1 en2 en3 en4 en5,啊 a1 a2 a3 a4 a5,哦 o1 o2 o4 o5,呀 ya1 ya5,喂 wei4 wei2"
)

# Words that the dictionary reads in their rarer sense.
WORDS = {"都会": ["dou1", "hui4"], "大夫": ["dai4", "fu5"]}
# Particles and adverbs, which the dictionary may take for part of a word: 努力地学习 is not about 地学.
GRAMMAR_READINGS = {"地": "de5", "得": "de5", "的": "de5", "了": "le5", "着": "zhe5", "都": "dou1", "还": "hai2"}


def _table(text: str) -> dict[str, set[str]]:
    rows = (row.split() for row in text.split(","))
    return {character: set(readings) for characters, *readings in rows for character in characters}


_CONFUSED_INITIALS = [group.split() for group in ("zh ch sh z c s j q x", "b p", "d t", "g k", "n l r", "f h")]
ALONE, ANYWHERE = _table(_POLYPHONES), _table(_FREE_VARIANTS)


class Mandarin(Phonology):
    """One word for each syllable. ``行[hang2]`` gives the reading of the characters just before the bracket."""

    aspects = {"initial": 0.5, "final": 0.5, "tone": 0.0}
    language = "zh"

    def inventory(self) -> list[str]:
        return [syllable + tone for syllable in sorted(toneless_syllables()) for tone in TONES]

    def parts(self, token: str) -> tuple[str, ...]:
        return split_syllable(token)

    def family(self, token: str) -> tuple[str, ...]:
        initial, final, _ = split_syllable(token)
        vowel = re.sub("^[iuv](?=[aeo])", "", final.lstrip("-"))[:1].replace("v", "u")
        return next((group[0] for group in _CONFUSED_INITIALS if initial in group), initial), vowel

    def read(self, text: str) -> list[TargetWord]:
        words: list[TargetWord] = []
        for is_speech, items in itertools.groupby(_read_pieces(text), key=lambda item: isinstance(item, Syllable)):
            if not is_speech:
                words += [TargetWord(item, []) for item in items if isinstance(item, str) and item]
                continue
            apply_sandhi(phrase := [item for item in items if isinstance(item, Syllable)])
            words += [TargetWord(syllable.written, [_unit(syllable)]) for syllable in phrase]
        return words


def _unit(syllable: Syllable) -> Unit:
    accepted = {syllable.token, *syllable.also_right}
    if len(syllable.written) > 1 and re.search(r"[儿兒r]\d?$", syllable.written) and syllable.token[:-1] != "er":
        accepted |= {re.sub(r"(?<=[ae])(ng|n|i)(?=\d)", "", token) for token in accepted}  # erhua: 玩儿 is said war
    return Unit(syllable.token, frozenset(accepted - {syllable.token}))


def _spell_numbers(text: str) -> tuple[str, set[int]]:
    """The text in plain characters with its numbers spelled out, and the positions of what was spelled."""
    parts = _SMALL_DIGITS_OF_NUMBER.split(text.replace("，", "、"))  # folded, that comma could separate thousands
    parts[::2] = [unicodedata.normalize("NFKC", part) for part in parts[::2]]
    text = "".join(parts).replace("ɑ", "a").replace("ɡ", "g")  # as textbooks print them
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), text)
    result, spelled, position = "", set[int](), 0
    for start, end, reading in find_numerals(text, Mandarin.language):
        if reading:
            result += text[position:start]
            spelled.update(range(len(result), len(result) + len(reading)))
            result, position = result + reading, end
    return result + text[position:], spelled


def _read_pieces(text: str) -> Iterator[Syllable | str]:
    """Syllables with their dictionary tones, unknown words as strings, and an empty string for a pause."""
    text, spelled = _spell_numbers(text)
    pieces = list(_PIECES.finditer(text))
    typed = [piece["word"] for piece in pieces if piece["word"] and parse_pinyin(piece["word"])]
    is_pinyin = any(map(has_tone, typed))  # otherwise a word such as "China" among Hanzi is foreign
    if typed and not is_pinyin and len(typed) == sum(bool(piece["word"] or piece["han"]) for piece in pieces):
        raise ClipError("the pinyin has no tones. Write them as marks or digits: nǐ hǎo, ni3 hao3, or ma5 for neutral.")
    word_numbers = itertools.count()
    for piece in pieces:
        if piece["han"]:
            from_digits = [position in spelled for position in range(*piece.span("han"))]
            yield from _read_hanzi(piece["han"], piece["reading"], from_digits, word_numbers)
        elif piece["word"] and is_pinyin and (syllables := parse_pinyin(piece["word"])):
            number = next(word_numbers)
            yield from (Syllable(written, token, number) for written, token in syllables)
        else:
            yield piece["word"] or piece["number"] or ""


def _read_hanzi(
    characters: str, reading: str | None, from_digits: list[bool], word_numbers: Iterator[int]
) -> list[Syllable | str]:
    parsed = [parse_pinyin(word) for word in (reading or "").split()]
    is_override = reading is not None and has_tone(reading) and all(parsed)
    if (
        reading is not None
        and not is_override
        and parsed
        and all(parse_pinyin(re.sub(r"\d", "", w)) for w in reading.split())
    ):
        raise ClipError(f"the reading [{reading}] needs tones, as marks or as digits from 1 to 5")
    given = [token for syllables in parsed for _, token in syllables or ()] if is_override else []
    if len(given) > len(characters):
        raise ClipError(f"the reading [{reading}] has more syllables than there are characters before it")
    full_er = {match.start() for match in FULL_ER.finditer(characters)}
    in_context = readings_in_context(characters)

    result: list[Syllable | str] = []
    position = 0
    for word in seg(characters):
        number = next(word_numbers)
        readings = lazy_pinyin(word, Style.TONE3, neutral_tone_with_five=True)
        readings = readings if len(readings) == len(word) else [""] * len(word)  # rare characters have none
        readings = WORDS.get(word, readings)
        for character, token in zip(word, readings, strict=True):
            from_end = position - len(characters)
            if -from_end <= len(given):
                result.append(Syllable(character, given[from_end], number))
            elif character in "儿兒" and position not in full_er and result and isinstance(result[-1], Syllable):
                result[-1].written += character
            else:
                result.append(_dictionary_syllable(characters, position, token, in_context.get(position), number, word))
                if from_digits[position] and isinstance(syllable := result[-1], Syllable):
                    syllable.also_right |= _other_number_readings(characters, position)
            position += 1
    if isinstance(result[0], Syllable):
        result[0].after_space = True
    # Brackets that hold no reading are a remark that may be read aloud.
    return result if reading is None or is_override else [*result, reading.strip()]


def _other_number_readings(characters: str, position: int) -> set[str]:
    character = characters[position]
    if character == "二" and characters[position + 1 : position + 2] not in ("百", "千", "万", "亿"):
        return set()
    return {FROM_DIGITS[character]} if character in FROM_DIGITS else set()


def _dictionary_syllable(
    characters: str, position: int, token: str, in_context: str | None, number: int, word: str
) -> Syllable | str:
    character = characters[position]
    # The dictionary has applied sandhi to some words and not to others, so start from the plain tones.
    token = {"一": "yi1", "不": "bu4"}.get(character, token)
    token = INTERJECTIONS.get(token[:-1], token[:-1]) + token[-1:]
    if token[:-1] not in toneless_syllables():
        return character
    others = ANYWHERE.get(character, set()) | (ALONE.get(character, set()) if len(word) == 1 else set())
    if character in GRAMMAR_READINGS and word.startswith(character) and position:
        others.add(GRAMMAR_READINGS[character])
    if token.endswith(NEUTRAL):  # weak in the dictionary, but not for every speaker
        others |= {own for own in lazy_pinyin(character, Style.TONE3) if own[:-1] == token[:-1]}
    if in_context:  # a rule can be wrong, so the dictionary's reading still passes
        others.add(token)
        token = token[:-1] + NEUTRAL if in_context == NEUTRAL else in_context
    return Syllable(character, token, number, character, others)
