"""Pinyin syllables: their inventory, their parts, and the ways in which people type them."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict

NEUTRAL = "5"
TONES = "12345"
MAX_WORD_LETTERS = 200
TONE_MARKS = {"\u0304": "1", "\u0301": "2", "\u030c": "3", "\u0306": "3", "\u0300": "4"}  # a breve is a common slip
# Interjections such as 嗯, which are not built of an initial and a final, and the syllable nearest to each.
INTERJECTIONS = {"m": "mu", "n": "en", "ng": "en", "hm": "hen", "hng": "heng", "ê": "ei"}


@functools.cache
def toneless_syllables() -> frozenset[str]:
    """Every syllable that some character is read as, with ü written v after l and n."""
    from pypinyin.contrib.tone_convert import to_normal
    from pypinyin.pinyin_dict import pinyin_dict

    readings = {reading for readings in set(pinyin_dict.values()) for reading in readings.split(",")}
    return frozenset(map(to_normal, readings)) - INTERJECTIONS.keys()


@functools.cache
def character_readings(character: str) -> list[str]:
    """Every reading that pypinyin has for a character, the usual one first."""
    from pypinyin.pinyin_dict import pinyin_dict

    marked = pinyin_dict.get(ord(character))
    return list(dict.fromkeys(map(numbered, marked.split(",")))) if marked else []


def homophones() -> dict[str, str]:
    """For each token, a character that makes a speech synthesiser say it.

    One that no word reads otherwise is preferred, and then the commonest.
    """
    from pypinyin.constants import PHRASES_DICT, PINYIN_DICT

    uses: dict[str, Counter[str]] = defaultdict(Counter)
    for word, readings in PHRASES_DICT.items():
        for character, (reading, *_) in zip(word, readings, strict=False):
            uses[character][reading] += 1

    candidates = []
    for code, listed in PINYIN_DICT.items():
        character, usual = chr(code), listed.split(",")[0]
        if character.encode("gb2312", "ignore"):  # which every Mandarin voice knows
            is_unambiguous = uses[character].keys() <= {usual}
            candidates.append((is_unambiguous, uses[character][usual], character, usual))
    return {numbered(usual): character for *_, character, usual in sorted(candidates)}


@functools.cache
def numbered(marked: str) -> str:
    """``lǜ`` as ``lv4``."""
    letters = unicodedata.normalize("NFD", marked)
    tone = next((TONE_MARKS[letter] for letter in letters if letter in TONE_MARKS), NEUTRAL)
    syllable = unicodedata.normalize("NFC", "".join(letter for letter in letters if letter not in TONE_MARKS))
    return INTERJECTIONS.get(syllable, syllable.replace("ü", "v")) + tone


@functools.cache
def split_syllable(token: str) -> tuple[str, str, str]:
    """(initial, final, tone) by sound, not spelling: ``yu2`` is ("", "v", "2") and ``liu4`` is ("l", "iou", "4")."""
    syllable, tone = token[:-1], token[-1]
    final = re.sub("^([zcs]h|[bpmfdtnlgkhjqxrzcs])", "", syllable)
    initial = syllable.removesuffix(final)
    if initial in ("j", "q", "x"):
        final = re.sub("^u", "v", final)
    final = {"iu": "iou", "ui": "uei", "un": "uen"}.get(final, final)
    final = re.sub("^wu?", "u", re.sub("^yi?", "i", re.sub("^yu", "v", final)))
    if final == "i" and initial in ("z", "c", "s", "zh", "ch", "sh", "r"):
        final = "-i"  # the buzzed vowel of si and shi
    return initial, final, tone


def parse_pinyin(word: str) -> list[tuple[str, str]] | None:
    """Cut ``nǐhǎo``, ``ni3hao3`` or ``lu:4`` into (as written, token) pairs. None if it is not pinyin.

    A syllable without a tone is neutral. An erhua ``r`` stays with its syllable, and is not part of the token.
    """
    if len(word) > MAX_WORD_LETTERS:
        return None
    letters = re.findall(r".[\u0300-\u036f:]*", unicodedata.normalize("NFD", word))

    @functools.cache
    def parse_from(start: int) -> tuple[int, tuple[tuple[str, str], ...]] | None:
        """The best reading of the rest, and its cost."""
        if start == len(letters):
            return 0, ()
        if letters[start] in "'’":
            return parse_from(start + 1)
        options = []
        for end in range(start + 1, min(start + 8, len(letters)) + 1):
            written = "".join(letters[start:end])
            if (token := _one_syllable(written)) and (rest := parse_from(end)):
                # Pinyin puts an apostrophe before a vowel that starts a syllable, so fangan is fan-gan.
                runs_on = start > 0 and token[0] in "aoe" and letters[start - 1][0].isalpha()
                options.append((1 + 10 * runs_on + rest[0], ((unicodedata.normalize("NFC", written), token), *rest[1])))
        return min(options, default=None)

    best = parse_from(0)
    return list(best[1]) if best and best[1] else None


def has_tone(word: str) -> bool:
    return any(letter.isdigit() or letter in TONE_MARKS for letter in unicodedata.normalize("NFD", word))


def _one_syllable(written: str) -> str | None:
    text = written.lower()
    tones = [TONE_MARKS[letter] for letter in text if letter in TONE_MARKS]
    text = re.sub("u[\u0308:]", "v", "".join(letter for letter in text if letter not in TONE_MARKS))
    if not (match := re.fullmatch("([a-z]+)(?:([0-5])r?)?", text)):
        return None
    tones += [match[2].replace("0", NEUTRAL)] if match[2] else []
    syllable = re.sub("^([ln])ue", r"\1ve", re.sub("^([jqxy])v", r"\1u", match[1]))
    if syllable not in toneless_syllables():
        syllable = syllable.removesuffix("r")
    if syllable not in toneless_syllables() or len(set(tones)) > 1 or len(tones) > 1 + bool(match[2]):
        return None
    return syllable + (tones[0] if tones else NEUTRAL)
