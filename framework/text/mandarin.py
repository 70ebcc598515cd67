"""Reading Hanzi and pinyin as the syllables that a speaker says."""

import itertools
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from framework.text.mandarin_dictionary import ERHUA, load_dictionary
from framework.text.mandarin_glosses import find_glosses, follow_gloss
from framework.text.mandarin_layout import OTHER_SCRIPT, PLAIN_FORMS, UNFOLDED, UNSPOKEN, piece_pattern
from framework.text.numbers import find_numerals
from framework.text.phonology import Phonology, TargetWord, Unit
from framework.text.pinyin import TONES, has_tone, parse_pinyin, split_syllable, toneless_syllables
from framework.text.sandhi import Syllable, apply_sandhi
from framework.utils.errors import ClipError

_PIECES = re.compile(piece_pattern(r"[^\W\d_]"))
# What else may be said for a character that was spelled from digits, if the text from there on matches.
FROM_DIGITS = {"[一幺]": "yi1", "两": "er4", "二[百千万亿]": "liang3"}
LOST_IN_ERHUA = r"(?<=[ae])(ng|n|i)(?=\d)"  # 玩儿 is said war
ENDS_IN_ERHUA = r"(?<!^[eēéěè])r\d?$"
MESSAGES = {
    "no_tones": "the pinyin has no tones. Write them as marks or digits: nǐ hǎo, ni3 hao3, or ma5 for neutral.",
    "reading_needs_tones": "the reading [{}] needs tones, as marks or as digits from 1 to 5",
    "reading_too_long": "the reading [{}] has more syllables than there are characters before it",
}
_CONFUSED_INITIALS = [group.split() for group in ("zh ch sh z c s j q x", "b p", "d t", "g k", "n l r", "f h")]


@dataclass(eq=False)
class Other:
    """A pause, or a word with no known reading."""

    written: str  # empty for a pause
    context: str  # the one character that stands for it in the dictionary's rules


Item = Syllable | Other


class Mandarin(Phonology):
    """One word for each syllable. ``行[hang2]`` gives the reading of the characters just before the bracket."""

    aspects = {"initial": 0.5, "final": 0.5, "tone": 0.0}
    language = "zh"
    units = "syllables"

    def inventory(self) -> list[str]:
        return [syllable + tone for syllable in sorted(toneless_syllables()) for tone in TONES]

    def parts(self, token: str) -> tuple[str, ...]:
        return split_syllable(token)

    def family(self, token: str) -> tuple[str, ...]:
        initial, final, _ = split_syllable(token)
        vowel = re.sub("^[iuv](?=[aeo])", "", final.lstrip("-"))[:1].replace("v", "u")
        return next((group[0] for group in _CONFUSED_INITIALS if initial in group), initial), vowel

    def rhyme(self, token: str) -> str:
        """The final without its glide, where -ng counts as -n. The e of ie and üe is a vowel of its own."""
        final = split_syllable(token)[1]
        return "ê" if final in ("ie", "ve") else re.sub("^[iuv](?=[aeo])|^-|g$", "", final)

    def read(self, text: str) -> list[TargetWord]:
        items = _with_foreign_words(_without_glosses(_look_up(_cut(text))))
        for phrase in _phrases(items):
            apply_sandhi(phrase)
        return [
            TargetWord(item.written, [_unit(item)] if isinstance(item, Syllable) else [])
            for item in items
            if item.written
        ]


def _unit(syllable: Syllable) -> Unit:
    accepted = {syllable.token, *syllable.also_right}
    if syllable.is_erhua:
        accepted |= {re.sub(LOST_IN_ERHUA, "", token) for token in accepted}
    return Unit(syllable.token, frozenset(accepted - {syllable.token}), is_erhua=syllable.is_erhua)


def _unless_repeated(match: re.Match[str]) -> str:
    simplified, hanzi = load_dictionary().simplified, match[1]
    before = match.string[: match.start()][-len(hanzi) :]
    return "" if before != hanzi and before.translate(simplified) == hanzi.translate(simplified) else match[0]


def _spoken_form(text: str) -> tuple[str, set[int]]:
    """What is said of the text, in plain characters with its numbers spelled out, and the positions of those."""
    text = re.sub(OTHER_SCRIPT, _unless_repeated, unicodedata.normalize("NFC", text))
    for pattern, min_count in UNSPOKEN:
        shortened, count = re.subn(pattern, "\n", text)
        text = shortened if count >= min_count else text
    parts = re.split(UNFOLDED, text.translate(str.maketrans(PLAIN_FORMS)))
    parts[::2] = [unicodedata.normalize("NFKC", part) for part in parts[::2]]
    text = re.sub(r"\d", lambda digit: str(int(digit[0])), "".join(parts))
    result, spelled, position = "", set[int](), 0
    for start, end, reading in find_numerals(text, Mandarin.language):
        if reading:
            result += text[position:start]
            spelled.update(range(len(result), len(result) + len(reading)))
            result, position = result + reading, end
    return result + text[position:], spelled


def _cut(text: str) -> list[Item]:
    """The text's items. Hanzi have no tokens yet, unless brackets give them."""
    text, spelled = _spoken_form(text)
    items: list[Item] = []
    position = 0
    while piece := _PIECES.search(text, position):
        hanzi, brackets, word, number = piece.groups()
        position = piece.end()
        if hanzi:
            syllables = [Syllable(text[at], "", from_digits=at in spelled) for at in range(*piece.span())]
            syllables[0].after_space = True
            items += syllables
            if brackets and _give_reading(syllables, brackets):
                position += len(brackets)
        elif word and (parsed := parse_pinyin(word)):
            for written, token in parsed:
                items.append(Syllable(written, token, -position, is_typed=True, is_erhua=_ends_in_erhua(written)))
        else:
            items.append(Other(word or number or "", "A" if word else "0" if number else piece[0]))
    return items


def _ends_in_erhua(pinyin: str) -> bool:
    return bool(re.search(ENDS_IN_ERHUA, pinyin.lower()))


def _give_reading(syllables: list[Syllable], brackets: str) -> bool:
    """Give the last syllables the pinyin in the brackets. Round ones may hold anything else, and are then read on."""
    reading, is_round = brackets.strip()[1:-1], brackets.endswith(")")
    parsed = [parse_pinyin(word) for word in reading.split()]
    if not (has_tone(reading) and all(parsed)):
        if parsed and not is_round and all(parse_pinyin(re.sub(r"\d", "", word)) for word in reading.split()):
            raise ClipError(MESSAGES["reading_needs_tones"].format(reading))
        return False
    tokens: list[str] = []  # from the last character backwards
    for written, token in reversed([syllable for word in parsed for syllable in word or ()]):
        if _ends_in_erhua(written) and len(tokens) < len(syllables) and syllables[-1 - len(tokens)].written in "儿兒":
            tokens.append(ERHUA)
        tokens.append(token)
    if len(tokens) > len(syllables):
        if is_round:
            return False
        raise ClipError(MESSAGES["reading_too_long"].format(reading))
    for syllable, token in zip(reversed(syllables), tokens, strict=False):
        syllable.token, syllable.is_typed = token, True
    return True


def _pinyin_word(item: Item) -> int:
    """The number of the word of pinyin that the item is part of, or 0."""
    return min(item.word, 0) if isinstance(item, Syllable) else 0


def _context(item: Item) -> str:
    return item.context if isinstance(item, Other) else "A" if _pinyin_word(item) else item.written


def _look_up(items: list[Item]) -> list[Item]:
    """Give Hanzi their readings, in the whole text and whatever spaces it has. The suffix 儿 joins its syllable."""
    dictionary, text = load_dictionary(), "".join(map(_context, items))
    plain = text.translate(dictionary.simplified)
    result: list[Item] = []
    for position, (item, reading) in enumerate(zip(items, dictionary.read(text), strict=True)):
        if isinstance(item, Other) or _pinyin_word(item):
            result.append(item)
            continue
        item.character, item.word = plain[position], reading.word
        if not item.is_typed:
            item.token, item.also_right = reading.token, reading.others - {ERHUA, reading.token}
        if item.from_digits:
            item.also_right |= {token for start, token in FROM_DIGITS.items() if re.match(start, plain[position:])}
        if item.token == ERHUA and result and isinstance(result[-1], Syllable):
            result[-1].written += item.written
            result[-1].is_erhua = True
        else:
            item.token = "er2" if item.token == ERHUA else item.token
            result.append(item if item.token else Other(item.written, item.written))
    return result


def _phrases(items: list[Item]) -> list[list[Syllable]]:
    groups = itertools.groupby(items, key=type)
    return [[item for item in group if isinstance(item, Syllable)] for kind, group in groups if kind is Syllable]


def _without_glosses(items: list[Item]) -> list[Item]:
    glosses = set()
    for hanzi, pinyin in find_glosses(_phrases(items)):
        follow_gloss(hanzi, pinyin)
        glosses.add(pinyin)
    return [item for item in items if item not in glosses]


def _with_foreign_words(items: list[Item]) -> list[Item]:
    """A word such as "China" or "you" is not pinyin if no pinyin has a tone, or none in its foreign phrase has."""
    pinyin = list(filter(_pinyin_word, items))
    has_tones = any(has_tone(syllable.written) for syllable in pinyin)
    has_only_pinyin = all(_pinyin_word(item) or not item.written or _context(item) == "0" for item in items)
    if pinyin and has_only_pinyin and not has_tones:
        raise ClipError(MESSAGES["no_tones"])
    result: list[Item] = []
    for _, group in itertools.groupby(items, key=lambda item: bool(item.written)):
        phrase = list(group)
        has_foreign_word = any(isinstance(item, Other) and item.context == "A" for item in phrase)
        is_toneless = not any(has_tone(item.written) for item in phrase if _pinyin_word(item))
        result += _pinyin_as_foreign(phrase) if not has_tones or has_foreign_word and is_toneless else phrase
    return result


def _pinyin_as_foreign(items: list[Item]) -> Iterator[Item]:
    for word, group in itertools.groupby(items, key=_pinyin_word):
        parts = list(group)
        yield from [Other("".join(item.written for item in parts), "A")] if word else parts
