import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypinyin.contrib.tone_convert import to_finals, to_initials, to_tone

from framework import UserError
from framework.text.mandarin import Mandarin
from framework.text.pinyin import split_syllable

MANDARIN = Mandarin()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("你好", "ni2 hao3"),
        ("不要", "bu2 yao4"),
        ("不好", "bu4 hao3"),
        ("一块", "yi2 kuai4"),
        ("一个", "yi2 ge4"),
        ("一些", "yi4 xie1"),
        ("第一", "di4 yi1"),
        ("一二三", "yi1 er4 san1"),
        ("好，好", "hao3 hao3"),
        ("你 好", "ni2 hao3"),
        ("雨点儿", "yu2 dian3"),
        ("女儿", "nv3 er2"),
        ("儿子", "er2 zi5"),
        ("银行", "yin2 hang2"),
        ("行走", "xing2 zou3"),
        ("银行[xing2]", "yin2 xing2"),
        ("大大夫（dài fu）", "da4 dai4 fu5"),
        ("你好 (nǐ hǎo)", "ni2 hao3"),
        ("马\n狗", "ma3 gou3"),
        ("我们都会", "wo3 men5 dou1 hui4"),
        ("很长", "hen3 chang2"),
        ("你说得很好", "ni3 shuo1 de5 hen2 hao3"),
        ("他长得很高", "ta1 zhang3 de5 hen3 gao1"),
        ("获得很多", "huo4 de2 hen3 duo1"),
        ("我得去", "wo2 dei3 qu4"),
        ("我得到", "wo3 de2 dao4"),
        ("慢慢地走", "man4 man4 de5 zou3"),
        ("努力地学习", "nu3 li4 de5 xue2 xi2"),
        ("我教你", "wo3 jiao1 ni3"),
        ("谢谢妈妈", "xie4 xie5 ma1 ma5"),
        ("耳朵", "er3 duo5"),
        ("东西方", "dong1 xi1 fang1"),
        ("三只猫", "san1 zhi1 mao1"),
        ("2个", "liang3 ge4"),
        ("3/4", "si4 fen1 zhi1 san1"),
        ("电话139-1234-5678", "dian4 hua4 yao1 san1 jiu3 yao1 er4 san1 si4 wu3 liu4 qi1 ba1"),
        ("100，200", "yi4 bai3 er4 bai3"),
        ("ni³ hao³", "ni2 hao3"),
        ("12个", "shi2 er4 ge4"),
        ("2.5", "er4 dian2 wu3"),
        ("銀行", "yin2 hang2"),
        ("哪儿时间", "na3 shi2 jian1"),
        ("吗", "ma5"),
        ("嗯", "en2"),
        ("學習", "xue2 xi2"),
        ("25岁", "er4 shi2 wu3 sui4"),
        ("ni3 hao3", "ni2 hao3"),
        ("Nǐhǎo ma?", "ni2 hao3 ma5"),
        ("ｎｉ３ｈａｏ３ ma0", "ni2 hao3 ma5"),
        ("lǜ lü4 lv4 lu:4 LÜ4 lu4", "lv4 lv4 lv4 lv4 lv4 lu4"),
        ("lue4 jv4 nüè", "lve4 ju4 nve4"),
        ("Xī'ān xiān fāngàn", "xi1 an1 xian1 fan1 gan4"),
        ("diǎnr, dian3r, dianr3, èr", "dian3 dian3 dian3 er4"),
        ("yi1 sheng1", "yi1 sheng1"),
        ("乡长，重装系统，朝鲜", "xiang1 zhang3 chong2 zhuang1 xi4 tong3 chao2 xian3"),
        ("翟先生姓单", "zhai2 xian1 sheng5 xing4 shan4"),
        ("乾淨，餅乾，愛好，長城，著急", "gan1 jing4 bing3 gan1 ai4 hao4 chang2 cheng2 zhao2 ji2"),
        ("認為，還書，樂器，會計，午覺，著名", "ren4 wei2 huan2 shu1 yue4 qi4 kuai4 ji4 wu3 jiao4 zhu4 ming2"),
        ("睡不着，2只猫", "shui4 bu4 zhao2 liang3 zhi1 mao1"),
        ("很 长，银 行", "hen3 chang2 yin2 hang2"),
        ("一行[hang2]字，银[yin2]行", "yi4 hang2 zi4 yin2 hang2"),
        ("一点儿[diǎnr]", "yi4 dian3"),
        ("他说：你好", "ta1 shuo1 ni2 hao3"),
        ("一、二、三", "yi1 er4 san1"),
        ("我叫 Lǐ Míng", "wo3 jiao4 li3 ming2"),
        ("我有2个 Wǒ yǒu 2 ge", "wo2 you2 liang3 ge4"),
        ("行 háng", "hang2"),
        ("一年，一年级，2001年", "yi4 nian2 yi1 nian2 ji2 er4 ling2 ling2 yi1 nian2"),
        ("不一样", "bu4 yi2 yang4"),
        ("他中了奖，数一数", "ta1 zhong4 le5 jiang3 shu3 yi4 shu3"),
        ("穿著，小姐", "chuan1 zhe5 xiao2 jie3"),
    ],
)
def test_readings(text, expected):
    assert MANDARIN.tokenize(text) == MANDARIN.tokenize(unicodedata.normalize("NFD", text)) == expected.split()


@pytest.mark.parametrize(
    ("text", "right", "wrong"),
    [
        ("你好", ["ni2 hao3"], ["ni3 hao3", "ni2 hao2"]),
        ("为什么", ["wei4 shen2 me5", "wei4 shen3 me5"], ["wei4 shen4 me5"]),
        ("我很好", ["wo2 hen2 hao3", "wo3 hen2 hao3"], ["wo4 hen2 hao3"]),
        ("朋友", ["peng2 you3", "peng2 you5"], ["peng5 you3"]),
        ("姐姐", ["jie3 jie5"], ["jie1 jie5"]),
        ("一月", ["yi1 yue4", "yi2 yue4"], ["yi4 yue4"]),
        ("马 狗", ["ma3 gou3", "ma2 gou3"], ["ma4 gou3"]),
        ("一年级", ["yi1 nian2 ji2"], []),
        ("努力地学习", ["nu3 li4 de5 xue2 xi2"], []),
        ("玩儿", ["wan2", "wa2"], ["wa4"]),
        ("老头儿", ["lao3 tou2", "lao3 tou5"], []),
        ("2个", ["liang3 ge4", "er4 ge4"], []),
        ("两个", ["liang3 ge4"], ["er4 ge4"]),
        ("200", ["liang3 bai3", "er4 bai3"], []),
        ("12", ["shi2 er4"], ["shi2 liang3"]),
        ("拨打120", ["bo1 da3 yao1 er4 ling2", "bo1 da3 yi1 er4 ling2"], ["bo1 da3 yi1 liang3 ling2"]),
        ("第二", ["di4 er4"], ["di4 liang3"]),
        ("谁", ["shei2", "shui2"], ["shei4"]),
        ("銀行", ["yin2 hang2"], []),
        ("银行", ["yin2 hang2"], ["yin2 xing2"]),
        ("音樂", ["yin1 yue4"], ["yin1 le4"]),
        ("很长", ["hen3 chang2"], ["hen2 zhang3"]),
        ("便宜", ["pian2 yi5"], ["bian4 yi5"]),
        ("长", ["chang2", "zhang3"], ["chang4"]),
        ("走了", ["zou3 le5"], ["zou2 le5", "zou3 liao3"]),
        ("這星期", ["zhe4 xing1 qi1", "zhe4 xing1 qi2"], []),
        ("这星期", ["zhe4 xing1 qi1"], ["zhe4 xing1 qi2"]),
        ("ni3 hao3", ["ni2 hao3"], ["ni4 hao3"]),
        ("bu4 yao4 yi1 xie1", ["bu2 yao4 yi4 xie1"], ["bu1 yao4 yi4 xie1"]),
    ],
)
def test_where_speakers_differ_both_pass(text, right, wrong):
    units = [word.units[0] for word in MANDARIN.read(text)]
    for said in right + wrong:
        assert all(
            token in {unit.token, *unit.also_right} for token, unit in zip(said.split(), units, strict=True)
        ) == (said in right)


@pytest.mark.parametrize(
    "line",
    [
        *("你好吗？Nǐ hǎo ma?", "你好吗？(Nǐ hǎo ma?)", "Nǐhǎo ma\n你好吗", "你nǐ好hǎo吗ma", "你好吗 (ni hao ma)"),
        *("1. 你好吗", "（２）你好吗", "① 你好吗", "三、你好吗", "b) 你好吗", "- 1、你好吗"),
        *("A: Nǐ hǎo ma", "Mǎlì：你好吗", "王老师：你好吗", "1. 甲：你好吗", "山本：你好\n田中：吗"),
        *("1\t你好吗\tnǐ hǎo ma", "1 你好\n2 吗", "你好[1]吗[2][3]", "你好吗（你好嗎）", "你好嗎 你好吗 nǐ hǎo ma"),
    ],
)
def test_what_a_pasted_line_has_besides_its_words_is_not_said(line):
    assert MANDARIN.tokenize(line) == ["ni2", "hao3", "ma5"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("今天：晴\n明天：雨", "今天晴明天雨"),
        ("3 个人\n2 本书", "三个人两本书"),
        ("谢谢 谢谢", "谢谢谢谢"),
        ("nǐ hǎo - how are you", "nǐhǎo"),
        ("wǒ ài nǐ (I love you)", "wǒàinǐ"),
        ("Tom de shū", "deshū"),
    ],
)
def test_headings_counts_and_repeats_are_said_but_a_translation_is_not(text, said):
    assert "".join(word.written for word in MANDARIN.read(text) if word.units) == said


def test_erhua_is_marked():
    words = MANDARIN.read("哪儿，女儿，nǎr，èr")
    assert [word.units[0].is_erhua for word in words] == [True, False, False, True, False]


def test_foreign_words_are_named_and_the_rest_is_read():
    words = MANDARIN.read("我用iPhone和China")
    assert [(word.written, len(word.units)) for word in words] == [
        ("我", 1),
        ("用", 1),
        ("iPhone", 0),
        ("和", 1),
        ("China", 0),
    ]
    with pytest.raises(UserError, match="no tones"):
        MANDARIN.read("ni hao")


@pytest.mark.parametrize("number", ["1.2.3", "5²", "24/7", "¥5.50"])
def test_a_number_with_no_sure_reading_is_named_whole_and_is_no_training_label(number):
    assert [word.written for word in MANDARIN.read(f"是{number}吗") if not word.units] == [number]
    with pytest.raises(UserError, match="no pronunciation"):
        MANDARIN.tokenize(f"是{number}吗")


def test_every_syllable_in_every_tone_agrees_with_pypinyin():
    inventory = MANDARIN.inventory()
    assert len(inventory) > 2000 and {"ma5", "lv1", "shei3", "zhuang2", "dia3"} <= set(inventory)
    assert len({split_syllable(token) for token in inventory}) == len(inventory)
    for token in inventory:
        initial, final, tone = split_syllable(token)
        if tone != "5":
            assert MANDARIN.tokenize(to_tone(token)) == MANDARIN.tokenize(token) == [token]
        if token[:-1] not in ("yo", "wong"):  # outside its table
            assert (initial, final.lstrip("-")) == (to_initials(token), to_finals(token))


@given(st.text("你好一不儿嗯第行銀𠀀〇 ,.[]()'-:%0139aeinrüǐxM٣", max_size=14) | st.text(max_size=10))
def test_any_text_gives_known_syllables_or_a_clear_error(text):
    try:
        words = MANDARIN.read(text)
    except UserError as error:
        assert "tones" in str(error) or "more syllables" in str(error)
    else:
        assert {unit.token for word in words for unit in word.units} <= set(MANDARIN.inventory())
