"""Build framework/text/tables/mandarin.json.gz, and measure it on CPP's polyphonic characters.

    python tools/mandarin_dictionary.py --cedict cedict_ts.u8 --frequencies jieba/dict.txt --cpp g2pM/data/dev

The README beside the table says where each source comes from.
"""

import argparse
import gzip
import json
import math
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from pypinyin.constants import PHRASES_DICT

from framework.text.mandarin_context import SURNAMES
from framework.text.mandarin_dictionary import ERHUA, MAX_WORD_LENGTH, RARE_COST, TABLE, USUAL, Dictionary
from framework.text.pinyin import NEUTRAL, character_readings, numbered, toneless_syllables

FOLDS = 5
COMMON_COST = 13  # rarer words are kept only if they change a reading
RARE_COUNT = 1500  # every listed reading passes for a character that is used less often
MIN_SHARE = 0.02  # of a character's use in words, for a reading to pass where it stands alone

# CPP is taken from Wikipedia. In everyday sentences these characters, when alone, have these readings.
EVERYDAY = (
    "的 de5,地 di4/de5,得 de2/de5/dei3,了 le5/liao3,着 zhe5/zhao2/zhuo2,著 zhe5/zhu4/zhao2/zhuo2,长 chang2/zhang3,"
    "教 jiao1/jiao4,累 lei4/lei3/lei2,脏 zang1/zang4,干 gan4/gan1,差 cha4/cha1/chai1,吧 ba5/ba1,弄 nong4/long4,"
    "都 dou1/du1,还 hai2/huan2,只 zhi3/zhi1,薄 bao2/bo2/bo4,挑 tiao1/tiao3,漂 piao1/piao3/piao4,谁 shei2,"
    "乾 gan1/qian2,便 bian4/pian2,系 xi4/ji4,儿 er2,嗯 en2,"
    # The other readings of these occur only in words that the dictionary has.
    "好 hao3,大 da4,说 shuo1,会 hui4,看 kan4,要 yao4,和 he2,给 gei3,没 mei2,吗 ma5,个 ge4,上 shang4,听 ting1,几 ji3,"
    "少 shao3,喝 he1,一 yi1,不 bu4,呢 ne5,么 me5,那 na4,哪 na3,打 da3,把 ba3,读 du2,车 che1,跑 pao3,别 bie2,"
    "过 guo4/guo5,六 liu4,万 wan4,家 jia1,头 tou2,远 yuan3,比 bi3,有 you3,女 nv3,妻 qi1,雨 yu3,王 wang2,胖 pang4,"
    "钥 yao4"
)
# Readings that few words have, but that are common where the character stands alone.
ALSO_ALONE = (
    "数 shu3,落 la4,待 dai1,冲 chong4,发 fa4,场 chang2,色 shai3,片 pian1,罢 ba5,重 chong2,种 zhong4,处 chu3,当 dang4,"
    "倒 dao4,背 bei1,觉 jiao4,空 kong4,调 tiao2,传 zhuan4,朝 zhao1,藏 cang2,弹 tan2,量 liang2,应 ying4,相 xiang4,"
    "间 jian4,分 fen4,兴 xing4,降 xiang2,率 shuai4,卷 juan3,划 hua2,似 shi4,曲 qu1,散 san3,露 lou4,切 qie1"
)
# Words whose everyday readings CC-CEDICT lacks, or lists among obscure ones.
PREFERRED = (
    "都会 dou1/du1 hui4,大夫 dai4/da4 fu5/fu1,东西 dong1 xi5/xi1,地方 di4 fang5/fang1,多少 duo1 shao5/shao3,"
    "告诉 gao4 su5/su4,故事 gu4 shi5/shi4,便宜 pian2 yi5/yi2,妻子 qi1 zi5/zi3,生意 sheng1 yi5/yi4,孙子 sun1 zi5/zi3,"
    "狮子 shi1 zi5,金子 jin1 zi5,好处 hao3 chu4,好吃 hao3 chi1,重点 zhong4 dian3,结果 jie2/jie1 guo3,"
    "教学 jiao4/jiao1 xue2,明朝 ming2 chao2,看好 kan4/kan1 hao3,所长 suo3 zhang3/chang2,恶心 e3 xin1,"
    "尽量 jin3/jin4 liang4,花儿 hua1 r5/er2,空地 kong4 di4,结实 jie1 shi5/shi2,大方 da4 fang5/fang1,"
    "买卖 mai3 mai5/mai4,本事 ben3 shi5/shi4,不了 bu4 liao3/le5,不是 bu4 shi4,还是 hai2 shi4,一个 yi1 ge4,"
    "起来 qi3 lai2,出来 chu1 lai2,过来 guo4 lai2,过去 guo4 qu4,当时 dang1/dang4 shi2,好玩 hao3 wan2,"
    "好学 hao4/hao3 xue2,高中 gao1 zhong1,"
    "小姐 xiao3 jie3,穿着 chuan1 zhe5/zhuo2,穿著 chuan1 zhe5/zhuo2,马马虎虎 ma3 ma5/ma3 hu1/hu3 hu1/hu3"
)
# Entries that are far more often two words which happen to meet.
ACCIDENTS = (
    "中的 的真 得了 了了 着了 说的 地学 都中 还都 种地 为的 到了 好长 多长 都统 得很 都市报 人行 和了 上相 中都 好说"
)


class Example(NamedTuple):
    sentence: str
    place: int
    reading: str
    word: str = ""  # that holds the character
    offset: int = 0  # of the character in it


class Entry(NamedTuple):
    traditional: str
    simplified: str
    tokens: list[str]
    is_name: bool
    meaning: str


def _tokens(pinyin: str) -> list[str]:
    return re.findall("[a-z]+[1-5]", pinyin.lower().replace("u:", "v"))


def _in_full_tone(character: str, token: str) -> str:
    same_sound = [own for own in character_readings(character) if own[:-1] == token[:-1]]
    return same_sound[0] if same_sound and token.endswith(NEUTRAL) else token


def _differ(first: str, second: str) -> bool:
    """Other than by one being the weak form of the other."""
    return first[:-1] != second[:-1] or (first != second and NEUTRAL not in first + second)


def _rows(table: str) -> dict[str, list[str]]:
    return {key: values for key, *values in map(str.split, table.split(","))}


def read_cedict(path: Path) -> list[Entry]:
    entries = []
    for match in re.finditer(r"(?m)^(\S+) (\S+) \[(.*?)\] (.*)", path.read_text(encoding="utf-8")):
        traditional, simplified, pinyin, meaning = match.groups()
        tokens = _tokens(pinyin)
        is_known = all(token == ERHUA or token[:-1] in toneless_syllables() for token in tokens)
        if is_known and len(tokens) == len(simplified) <= MAX_WORD_LENGTH and all(map(character_readings, simplified)):
            entries.append(Entry(traditional, simplified, tokens, pinyin[0].isupper(), meaning))
    return entries


def read_cpp(stem: Path) -> list[Example]:
    sentences, labels = (stem.with_suffix(end).read_text(encoding="utf-8").splitlines() for end in (".sent", ".lb"))
    return [
        Example(sentence.replace("▁", ""), sentence.index("▁"), label.replace("u:", "v"))
        for sentence, label in zip(sentences, labels, strict=True)
    ]


class Sources:
    """All that does not depend on CPP."""

    def __init__(self, entries: list[Entry], frequencies: dict[str, int]) -> None:
        self.entries, self.frequencies, self.total = entries, frequencies, sum(frequencies.values())
        self.simplified = self._simplified()
        self.taiwan: dict[str, str] = {}
        self.characters: dict[str, list[str]] = defaultdict(list)  # by either form
        self.costs: dict[str, int] = {}
        self.words: dict[str, list[list[str]]] = defaultdict(list)
        for entry in sorted(entries, key=lambda entry: entry.is_name):
            self._add(entry)
        self.usage: dict[str, Counter[str]] = defaultdict(Counter)
        for word, readings in self.words.items():
            for character, token in zip(word, readings[0], strict=True):
                self.usage[character][token] += frequencies.get(word, 1)
        self._add_pypinyin()
        for word, tokens in _rows(PREFERRED).items():
            self.words[word] = [tokens]
        for word in ACCIDENTS.split():
            self.words.pop(word, None)

    def _simplified(self) -> dict[str, str]:
        """Characters that simplified text also uses, such as 著 and 乾, are left as they are."""
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for entry in self.entries:
            for traditional, simplified in zip(entry.traditional, entry.simplified, strict=True):
                counts[traditional][simplified] += 1
        in_use = {
            c for entry in self.entries if self.frequencies.get(entry.simplified, 0) > 20 for c in entry.simplified
        }
        targets = {old: own.most_common(1)[0][0] for old, own in counts.items() if old not in in_use}
        return {old: new for old, new in targets.items() if old != new and targets.get(new, new) == new}

    def _add(self, entry: Entry) -> None:
        folded = "".join(self.simplified.get(character, character) for character in entry.traditional)
        readings = [entry.tokens]
        for kind, pinyin in re.findall(r"/(Taiwan|also|[Cc]oll\w*\.?) pr\. ?\[(.*?)\]", entry.meaning):
            if len(tokens := _tokens(pinyin)) != len(entry.tokens) or any(
                token[:-1] not in toneless_syllables() for token in tokens
            ):
                continue
            if kind == "Taiwan":
                self.taiwan[entry.simplified] = " ".join(map("/".join, zip(entry.tokens, tokens, strict=True)))
            else:
                readings.append(tokens)
        for form in (entry.simplified, folded):
            self.costs[form] = min(self.cost(entry.simplified), self.costs.get(form, RARE_COST))
        if len(folded) == 1:
            for form in {entry.traditional, entry.simplified}:
                self.characters[form] += [tokens[0] for tokens in readings if tokens != [ERHUA]]
            return
        # A weak syllable is not weak for every speaker, but in 椅子 and 姐姐 its third tone would bring sandhi.
        is_always_weak = entry.tokens[-2].endswith("3") and entry.simplified[-1] in ("子", "朵", entry.simplified[-2])
        if any(token.endswith(NEUTRAL) for token in entry.tokens) and not is_always_weak:
            readings.append(list(map(_in_full_tone, entry.traditional, entry.tokens)))
        for form in sorted({entry.simplified, folded}):
            self.words[form] += readings

    def _add_pypinyin(self) -> None:
        """Its words have mistakes. They rank CC-CEDICT's readings, and one that only it has is not taken as sure."""
        for word, marked in PHRASES_DICT.items():
            tokens = [{"一": "yi1", "不": "bu4"}.get(c, numbered(own[0])) for c, own in zip(word, marked, strict=True)]
            if word in self.words:
                self.words[word].sort(key=lambda own: sum(map(_differ, own, tokens)))
            elif len(word) <= MAX_WORD_LENGTH and "儿" not in word and all(map(character_readings, word)):
                self.words[word] = [tokens, [USUAL] * len(word)]

    def cost(self, word: str) -> int:
        return min(round(math.log(self.total / self.frequencies.get(word, 1))), RARE_COST)

    def alone(self, examples: list[Example]) -> dict[str, list[str]]:
        """Each character's readings outside words, ranked by CPP's examples of that, and then by its others."""
        votes: dict[str, Counter[str]] = defaultdict(Counter)
        for example in examples:
            if example.reading != ERHUA:
                votes[example.sentence[example.place]][example.reading] += 100 if len(example.word) == 1 else 1
        result = {}
        for character in sorted(self.characters.keys() - self.simplified.keys()):
            listed, usage, own = self.characters[character], self.usage[character], votes[character]
            usual = [token for token in character_readings(character) if token in listed][:1] or listed[:1]
            is_rare = usage.total() + self.frequencies.get(character, 0) < RARE_COUNT
            used = [token for token in listed if is_rare or usage[token] >= MIN_SHARE * usage.total()]
            used = [token for token in used if not token.endswith(NEUTRAL)]
            ranked = sorted(dict.fromkeys([*usual, *used, *own]), key=lambda token: -own[token] - 5 * (token in usual))
            result[character] = [token for token in ranked if token in usual + used or own[token] >= 100]
        for character, token in [*SURNAMES.items(), *map(str.split, ALSO_ALONE.split(","))]:
            result[character] = list(dict.fromkeys([*result[character], token]))
        result |= {character: tokens.split("/") for character, (tokens,) in _rows(EVERYDAY).items()}
        for traditional, simplified in self.simplified.items():
            own_readings = [token for token in result.get(simplified, ()) if token in self.characters[traditional]]
            if own_readings and own_readings != result[simplified]:
                result[traditional] = own_readings
        return {character: tokens for character, tokens in result.items() if tokens}

    def table(self, examples: list[Example]) -> dict[str, Any]:
        alone, preferred = self.alone(examples), _rows(PREFERRED)
        votes: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
        for example in examples:
            votes[example.word, example.offset][example.reading] += 1

        def usual(character: str) -> str:
            return (alone.get(character) or character_readings(character) or [""])[0]

        words = defaultdict(list)
        for character, cost in sorted(self.costs.items()):
            if len(character) == 1 and cost < RARE_COST:
                words[cost].append(character)
        for word, readings in sorted(self.words.items()):
            fields = []
            for offset, (character, *tokens) in enumerate(zip(word, *readings, strict=True)):
                listed = "/".join(tokens).replace(USUAL, usual(character)).split("/")
                choices = list(dict.fromkeys(listed))
                for token, count in votes.get((word, offset), Counter()).most_common(1):
                    # One label alone may be a slip, and CPP seldom marks the neutral tone of an everyday word.
                    is_everyday = word in preferred or (choices[0].endswith(NEUTRAL) and self.cost(word) <= COMMON_COST)
                    if (count > 1 or token in choices) and not is_everyday:
                        choices = list(dict.fromkeys([token, *choices]))
                fields.append(USUAL if choices == [usual(character)] else "/".join(choices))
            cost = self.costs.get(word, self.cost(word))
            has_choice = len(word) == 2 and any(len(alone.get(character, ())) > 1 for character in word)
            has_sandhi = len(word) == 2 and all(token.endswith("3") for token in readings[0])
            if set(fields) != {USUAL}:
                words[cost].append(" ".join([word, *fields]))
            elif cost <= COMMON_COST or has_choice or has_sandhi or word in self.taiwan:
                words[cost].append(word)
        return {
            "simplified": ["".join(self.simplified), "".join(self.simplified.values())],
            "alone": {
                character: "/".join(tokens)
                for character, tokens in alone.items()
                if character in self.simplified or tokens != character_readings(character)[:1]
            },
            "words": dict(sorted(words.items())),
            "taiwan": self.taiwan,
        }


def with_word(example: Example, dictionary: Dictionary) -> Example:
    readings = dictionary.read(example.sentence)
    start = readings[example.place].word
    length = sum(reading.word == start for reading in readings)
    return example._replace(word=example.sentence[start : start + length], offset=example.place - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cedict", type=Path, required=True)
    parser.add_argument("--frequencies", type=Path, required=True, help="lines of WORD COUNT")
    parser.add_argument("--cpp", type=Path, required=True, help="CPP's dev set, without .sent or .lb")
    parser.add_argument("--cross_validate", action="store_true", help=f"also measure in {FOLDS} folds")
    args = parser.parse_args()

    lines = map(str.split, args.frequencies.read_text(encoding="utf-8").splitlines())
    sources = Sources(read_cedict(args.cedict), {word: int(count) for word, count, *_ in lines})
    examples = read_cpp(args.cpp)
    untuned = Dictionary(sources.table([]))
    examples = [with_word(example, untuned) for example in examples]
    table = json.dumps(sources.table(examples), ensure_ascii=False, separators=(",", ":"))
    TABLE.write_bytes(gzip.compress(table.encode(), mtime=0))

    if args.cross_validate:
        first = accepted = 0
        for fold in range(FOLDS):
            dictionary = Dictionary(sources.table([one for n, one in enumerate(examples) if n % FOLDS != fold]))
            for example in examples[fold::FOLDS]:
                reading = dictionary.read(example.sentence)[example.place]
                first += example.reading == reading.token
                accepted += example.reading in {reading.token, *reading.others}
        print(f"of {len(examples)}: {first / len(examples):.1%} shown, {accepted / len(examples):.1%} accepted")


if __name__ == "__main__":
    main()
