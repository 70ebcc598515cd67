"""Where text may be broken into lines, and how much each break hinders a reader."""

import re
import unicodedata

from framework.text.scripts import HAN_KANA, UNSPACED, display_width

# What a break costs, by where it is.
SENTENCE_END = 0.0
_CLAUSE_END = 1.0
_BEFORE_CLAUSE = 5.0
_BEFORE_PHRASE = 7.0
_BETWEEN_WORDS = 10.0
_INSIDE_WORD = 20.0
INSIDE_PHRASE = 45.0

_CLOSING = "\"'”’»«›)]}）」』】》〉〕］｝"
_OPENING = "\"'“‘„«»‹([{（「『【《〈〔［｛¿¡"
_FULL_STOPS = ".?!。．？！؟۔।॥።։။។"
_COMMAS = ",;:…—–，、；：،؛"
_NEVER_FIRST = "，、。．？！；：）」』】》〉〕］｝％ー々ゝゞヽヾ・〜～ぁぃぅぇぉっゃゅょゎァィゥェォッャュョヮๆฯ"
_ONLY_CLOSING = re.compile(f"[{re.escape(_FULL_STOPS + _COMMAS)}”’»›)\\]}}%][\\W_]*")
_ONLY_OPENING = re.compile("[“‘„«‹(\\[{（「『【《〈〔［｛¿¡]+")
_AFTER_WIDE_PUNCTUATION = re.compile(f"[，、。？！；：][{re.escape(_CLOSING + _FULL_STOPS + _COMMAS)}]*")
_UNSPACED = re.compile(f"[{UNSPACED}]")
# Thai and Lao write some vowels before their consonant, so those begin a syllable. Some other signs end one.
_LEADING_VOWELS, _TRAILING_VOWELS = "เแโใไເແໂໃໄ", "ะาำๅະາຳ"
_SYLLABLE_EDGE = re.compile(f"(?<![{_LEADING_VOWELS}])(?=[{_LEADING_VOWELS}{HAN_KANA}])|(?<=[ๆ\u200b་])")
_JOINS_NEXT = _LEADING_VOWELS + "\u17d2\u1039\u200d"  # and the Khmer and Myanmar signs that stack consonants

_INITIALS = re.compile(r"(?:[^\W\d]{1,2}\.){2,}|(?!I)[A-ZÀ-ÝА-Я]\.")


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TITLES = _words("mr mrs ms dr prof st mt gen gov sen rev capt col lt sgt messrs vs cf sr sra srta dra mme mlle hr")
_BEFORE_NUMBERS = _words("no nos nr vol p pp fig ch art approx ca jan feb mar apr aug sep sept oct nov dec")
_ARTICLES = _words(
    "a an the my your our their its every "
    "el la los las un una le les une il gli uma der das dem ein eine einen einem einer het een"
)
_PREPOSITIONS = _words(
    "of to in on at by for with from into onto upon about as than between through "
    "de del al en con por para du des au aux dans pour avec di della em von zu zum zur mit für im van в на с к из"
)
_CONJUNCTIONS = _words(
    "and or but nor because although though if unless when while where which who whose whom that "
    "y pero que porque et ou mais qui und oder aber dass weil wenn и но что"
)
_PRONOUNS = _words("i we he she they")
_SENTENCE_OPENERS = _ARTICLES | _PRONOUNS | _words("it this that there you but and so then in what how")


def breakable_parts(word: str, width: int) -> list[str]:
    """The word, cut after full-width punctuation. If it is wider than ``width``, unspaced script is cut up too."""
    parts = []
    for clause in _AFTER_WIDE_PUNCTUATION.sub("\\g<0>\n", word).splitlines():
        if display_width(clause) <= width or not _UNSPACED.search(clause):
            parts.append(clause)
            continue
        for syllables in filter(None, _SYLLABLE_EDGE.split(clause)):
            parts += [syllables] if display_width(syllables) <= width else _clusters(syllables)
    return parts


def _clusters(text: str) -> list[str]:
    """Letters with the marks and vowels that belong to them. What is written in a spaced script stays whole."""
    starts = [
        index
        for index in range(1, len(text))
        if _UNSPACED.search(text[index - 1 : index + 1])
        and not unicodedata.category(text[index]).startswith("M")
        and text[index] not in _TRAILING_VOWELS
        and text[index - 1] not in _JOINS_NEXT
    ]
    return [text[start:end] for start, end in zip([0, *starts], [*starts, len(text)], strict=True)]


def is_unbreakable(before: str, after: str) -> bool:
    """No line starts with closing punctuation, or ends with opening punctuation."""
    return after[0] in _NEVER_FIRST or bool(_ONLY_CLOSING.fullmatch(after) or _ONLY_OPENING.fullmatch(before))


def break_cost(before: str, after: str, is_spaced: bool, has_capitals: bool) -> float:
    """The cost of a break between two words. ``has_capitals`` says whether the text's sentences begin with one."""
    ending, next_word = before.rstrip(_CLOSING + " "), after.lstrip(_OPENING + " ")
    bare, next_bare = ending.lstrip(_OPENING + " "), next_word.rstrip(_CLOSING + _COMMAS + _FULL_STOPS).lower()
    if ending.endswith(".") and ending == before:
        name = bare[:-1].lower()
        if name in _TITLES or (name in _BEFORE_NUMBERS and next_word[:1].isdigit()):
            return INSIDE_PHRASE
        if _INITIALS.fullmatch(bare):
            is_last = next_word.istitle() and next_bare in _SENTENCE_OPENERS and not _INITIALS.fullmatch(next_word)
            return SENTENCE_END if is_last and bare.lower() not in ("e.g.", "i.e.") else INSIDE_PHRASE
    if ending.endswith(tuple(_FULL_STOPS)):
        goes_on = has_capitals and is_spaced and next_word[:1].islower()
        return _CLAUSE_END if goes_on else SENTENCE_END
    if ending.endswith(tuple(_COMMAS)):
        return _CLAUSE_END
    if not is_spaced:
        return _unspaced_cost(before[-1], after[0])
    if any(bare.lower() in words for words in (_ARTICLES, _PREPOSITIONS, _CONJUNCTIONS, _PRONOUNS)):
        return INSIDE_PHRASE
    if next_bare in _CONJUNCTIONS or _UNSPACED.match(after):  # in Thai, a space ends a clause
        return _BEFORE_CLAUSE
    return _BEFORE_PHRASE if next_bare in _PREPOSITIONS and next_bare != "of" else _BETWEEN_WORDS


def _unspaced_cost(last: str, first: str) -> float:
    """With no dictionary, a word's end shows only in particles and in changes of script."""
    last_script, first_script = (unicodedata.name(letter, "?").split()[0].split("-")[0] for letter in (last, first))
    if last in "的了吗嗎呢吧を" or (last_script == "HIRAGANA" and first_script != "HIRAGANA"):
        return _BEFORE_PHRASE
    if first_script == "HIRAGANA" or first in "的了吗嗎呢吧们們" or last_script == "DIGIT":
        return _INSIDE_WORD
    if first in _LEADING_VOWELS or last_script != first_script or last_script == "CJK":
        return _BETWEEN_WORDS
    return _INSIDE_WORD
