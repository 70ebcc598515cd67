"""Characters that make a speech synthesiser say a given Mandarin syllable."""

from collections import Counter, defaultdict

from pypinyin.constants import PHRASES_DICT, PINYIN_DICT

from framework.text.pinyin import numbered


def homophones() -> dict[str, str]:
    """For each token, a character that is usually read so: one that no word reads otherwise, and then the commonest."""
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
