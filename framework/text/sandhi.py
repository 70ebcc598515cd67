"""Mandarin tone sandhi: from dictionary tones to spoken ones, with every form that natives use accepted."""

from dataclasses import dataclass, field

from framework.text.pinyin import NEUTRAL

_DIGITS = "〇零一二三四五六七八九十"
# 一 keeps its first tone as an ordinal or as the end of a word; these neighbours suggest that it is one.
BEFORE_PLAIN_YI = "第初周期统唯惟之万单专归划逐不同"
AFTER_PLAIN_YI = "月号日楼级等线流审年班层路"


@dataclass
class Syllable:
    written: str
    token: str
    word: int  # the same for the syllables of one dictionary word
    character: str = ""  # empty where the reading was typed
    also_right: set[str] = field(default_factory=set)
    after_space: bool = False  # then the speaker may have paused before it

    @property
    def tone(self) -> str:
        return self.token[-1]

    def accept(self, tones: str) -> None:
        self.also_right |= {self.token[:-1] + tone for tone in tones}

    def change(self, tone: str, optional: bool) -> None:
        if optional:
            self.accept(self.tone)
        self.token = self.token[:-1] + tone


def apply_sandhi(phrase: list[Syllable]) -> None:
    """Change the tones of one phrase, which has no pause inside it."""
    tones = [syllable.tone for syllable in phrase] + [""]
    for index, syllable in enumerate(phrase):
        following = tones[index + 1]
        if syllable.token == "yi1" and following and syllable.character in ("一", ""):
            _yi(syllable, phrase[index - 1].character if index else "", phrase[index + 1])
        elif syllable.token == "bu4" and following in ("4", NEUTRAL) and syllable.character in ("不", ""):
            if syllable.character and following == "4":
                syllable.change("2", optional=False)
            else:  # typed bu4 may be 部, which does not change
                syllable.accept("2")
        elif syllable.tone == "3" and following == "3":
            # Within a word, or a phrase of two, everyone changes it. Elsewhere it depends on the phrasing.
            is_pair = tones[index + 2] != "3" and (len(phrase) == 2 or syllable.word == phrase[index + 1].word)
            syllable.change("2", optional=not (is_pair and syllable.character))
        elif syllable.tone == "3" and following == NEUTRAL and not phrase[index + 1].character:
            syllable.accept("2")  # na3 li5 is said na2 li5, but jie3 jie5 is not

    for previous, syllable, old_tone in zip(phrase, phrase[1:], tones, strict=False):
        if syllable.after_space:
            previous.accept(old_tone)
        # Dictionaries and speakers disagree about which syllables are weak: 朋友, 姐姐, 哪里, 看一看.
        if syllable.character:
            syllable.accept(NEUTRAL)
            if syllable.character == previous.character and previous.tone == "2" and syllable.tone == "3":
                previous.accept("3")


def _yi(syllable: Syllable, before: str, after: Syllable) -> None:
    changed = "2" if after.tone in ("4", NEUTRAL) else "4"
    if before == "第":
        if after.character and after.character not in _DIGITS:
            syllable.accept(changed)  # 第一次 is heard both ways
        return
    might_be_plain = (before and before in _DIGITS + BEFORE_PLAIN_YI) or after.character in _DIGITS + AFTER_PLAIN_YI
    if might_be_plain or not syllable.character:  # typed yi1 may be 医
        syllable.accept(changed)
    else:
        syllable.change(changed, optional=False)
