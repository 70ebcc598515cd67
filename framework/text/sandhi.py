"""Mandarin tone sandhi: from dictionary tones to spoken ones, with every form that natives use accepted."""

import re
from dataclasses import dataclass, field

from framework.text.pinyin import NEUTRAL


@dataclass(eq=False)
class Syllable:
    written: str
    token: str
    word: int = 0  # the same for the syllables of one word, and negative for pinyin
    character: str = ""  # simplified, and empty for pinyin
    also_right: set[str] = field(default_factory=set)
    is_typed: bool = False  # its reading was given as pinyin
    is_erhua: bool = False
    from_digits: bool = False
    after_space: bool = False  # then the speaker may have paused before it


@dataclass(frozen=True)
class Rule:
    """Of the rules whose pattern matches a syllable's description, the first applies.

    A description is such as ``<第 一 yi1 次 4 3 apart>``: the character before, the syllable's own character and token,
    the next character, the next two tones, and whether the next syllable is in the same ``word``, is the only other
    one of a ``pair``, or is ``apart``. A character is _ for pinyin and beyond the phrase, and so is a tone beyond it.
    The tutor page runs these patterns too.

    Args:
        shown: the tone that is expected, or empty to keep the dictionary's.
        accepted: further tones that pass.
        reason: why the tone changes, for a learner.
    """

    pattern: str
    shown: str = ""
    accepted: str = ""
    reason: str = ""


_DIGIT = "[〇零一二三四五六七八九十]"
# 一 keeps its first tone as an ordinal or as the end of a word; these neighbours suggest that it is one.
_BEFORE_PLAIN_YI = f"(?:{_DIGIT}|[第初周期统唯惟之万单专归划逐])"
_AFTER_PLAIN_YI = f"(?:{_DIGIT}|[月号日楼级等线流审年班层路])"
_YI_2 = "Before a fourth tone, 一 is said yí."
_YI_4 = "Before a first, second or third tone, 一 is said yì."
_THIRD = "Before another third tone, a third tone is said as a second."

RULES = [
    Rule(f"<第 一 yi1 {_DIGIT}"),
    Rule(f"<(?!{_BEFORE_PLAIN_YI}). 一 yi1 年 (?!2 2)", shown="4", accepted="1", reason=_YI_4),  # but 一年级
    Rule("<[不同] 一 yi1 . [45]", shown="2", accepted="1", reason=_YI_2),
    Rule("<[不同] 一 yi1", shown="4", accepted="1", reason=_YI_4),
    Rule(f"<{_BEFORE_PLAIN_YI} 一 yi1 . [45]| 一 yi1 {_AFTER_PLAIN_YI} [45]| _ yi1 . [45]", accepted="2"),
    Rule(f"<{_BEFORE_PLAIN_YI} 一 yi1| 一 yi1 {_AFTER_PLAIN_YI}| _ yi1", accepted="4"),  # typed yi1 may be 医
    Rule(" 一 yi1 . [45]", shown="2", reason=_YI_2),
    Rule(" 一 yi1", shown="4", reason=_YI_4),
    Rule(" 不 bu4 . 4", shown="2", reason="Before a fourth tone, 不 is said bú."),
    Rule(" [不_] bu4 . [45]", accepted="2"),  # typed bu4 may be 部, which does not change
    Rule(" 什 shen2 么", accepted="3"),  # in speech it is mostly low
    Rule(r" ([^_]) [a-z]+3 \1 3", shown="2", accepted="3", reason=_THIRD),  # 想想 may end in the neutral tone
    # Within a word, or a phrase of two, everyone changes a third tone. Elsewhere it depends on the phrasing.
    Rule(" [^_] [a-z]+3 . 3 [^3] (?:word|pair)>", shown="2", reason=_THIRD),
    Rule("[a-z]3 . 3", shown="2", accepted="3", reason=_THIRD),
    Rule("[a-z]3 _ 5", accepted="2"),  # na3 li5 is said na2 li5, but jie3 jie5 is not
]


def apply_sandhi(phrase: list[Syllable]) -> None:
    """Change the tones of one phrase, which has no pause inside it."""
    for index, (syllable, after) in enumerate(zip(phrase, phrase[1:], strict=False)):
        before = phrase[index - 1].character if index else ""
        third_tone = phrase[index + 2].token[-1] if index + 2 < len(phrase) else "_"
        bond = "word" if syllable.word == after.word else "pair" if len(phrase) == 2 else "apart"
        character = "" if syllable.is_typed else syllable.character

        # Each reading that passes for either syllable has its own sandhi. The expected pair comes last.
        is_particle = after.token.endswith(NEUTRAL) and bond != "word"
        spoken = list(syllable.also_right)
        for token in [*syllable.also_right, syllable.token]:
            for following in [after.token] if is_particle else [*after.also_right, after.token]:
                fields = [before, character, token, after.character, following[-1], third_tone, bond]
                description = f"<{' '.join(field or '_' for field in fields)}>"
                rule = next((rule for rule in RULES if re.search(rule.pattern, description)), Rule(""))
                spoken += [token[:-1] + tone for tone in rule.accepted + (rule.shown or token[-1])]
        if after.after_space:
            spoken.insert(0, syllable.token)
        syllable.token, syllable.also_right = spoken[-1], set(spoken)

    # Dictionaries and speakers disagree about which syllables are weak: 朋友, 哪里, 看一看.
    for syllable in phrase[1:]:
        if not syllable.is_typed:
            syllable.also_right.add(syllable.token[:-1] + NEUTRAL)
