"""Pinyin that is written beside its Hanzi, as in ``你好！Nǐ hǎo!``, and so is not said a second time."""

import itertools

from framework.text.pinyin import NEUTRAL, character_readings
from framework.text.sandhi import Syllable

MIN_FIT = 0.75  # the share of the syllables that must be readings of their characters


def find_glosses(phrases: list[list[Syllable]]) -> list[tuple[Syllable, Syllable]]:
    """Pairs of a Hanzi and its pinyin. A run of pinyin spells the end of the Hanzi before it, or those after it."""
    scripts = []
    for phrase in phrases:
        # Digits belong to the script before them, or at the start of a phrase to that after them.
        is_pinyin = next((not syllable.character for syllable in phrase if not syllable.from_digits), False)
        for syllable in phrase:
            is_pinyin = is_pinyin if syllable.from_digits else not syllable.character
            scripts.append((is_pinyin, syllable))
    runs = [
        (is_pinyin, [syllable for _, syllable in run])
        for is_pinyin, run in itertools.groupby(scripts, key=lambda pair: pair[0])
    ]
    pairs: list[tuple[Syllable, Syllable]] = []
    for (starts_with_pinyin, first), (_, second) in itertools.pairwise(runs):
        length = min(len(first), len(second))
        neighbours = [first[len(first) - length :], second[:length]]
        hanzi, pinyin = reversed(neighbours) if starts_with_pinyin else neighbours
        if length and sum(map(_fits, hanzi, pinyin)) >= MIN_FIT * length:
            pairs += zip(hanzi, pinyin, strict=True)
            del second[:length]
    return pairs


def _fits(hanzi: Syllable, pinyin: Syllable) -> bool:
    readings = [hanzi.token, *hanzi.also_right, *character_readings(hanzi.character)]
    return pinyin.token[:-1] in (token[:-1] for token in readings)


def follow_gloss(hanzi: Syllable, pinyin: Syllable) -> None:
    """Pinyin chooses among a character's readings. Its tones may be those of sandhi, which is applied later."""
    is_choice = pinyin.token in character_readings(hanzi.character) and not pinyin.token.endswith(NEUTRAL)
    if is_choice and hanzi.character not in "一不":
        hanzi.also_right = (hanzi.also_right | {hanzi.token}) - {pinyin.token}
        hanzi.token = pinyin.token
