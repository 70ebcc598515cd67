"""Readings that no list of words gives, because a character's neighbours decide them.

The tutor page runs these patterns too, so they keep to what Python and JavaScript read alike.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    """The last character of a match has this reading. Of two rules, the later wins.

    Args:
        pattern: of simplified characters, among which 0 stands for a number that was not spelled out.
        is_sure: whether every other reading is then wrong.
        within_words: whether it also overrules a word of the dictionary: 努力地学习 is not about 地学.
    """

    pattern: str
    reading: str
    is_sure: bool = False
    within_words: bool = False


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_PRONOUN = "[我你您他她它咱们]"
_COUNT = "[0一二两三四五六七八九十百千万几半这那哪每]"
_END = "(?![\u4e00-\u9fff])"
_DEGREE = _any_of("很 太 真 最 更 挺 非常 特别 比较 这么 那么 多么 有点儿?")
_VERB = "[说讲跑走唱写做吃喝睡过来起打学玩变长看听飞跳画游开住笑哭累忙觉记干考读穿演弹踢洗想活热冷气吓急疼饿]"
_MANNER = _any_of(
    "高兴 努力 认真 开心 快乐 仔细 小心 清楚 安静 大声 小声 热情 不断 不停 迅速 顺利 成功 积极 耐心 满意 生气 着急 "
    "飞快 轻松 简单 愉快 兴奋 激动 自由 有效 伤心 难过 紧张 客气 礼貌 流利 准确 正确 快速 直接 充分 广泛 明显 勇敢 "
    "幸福 主动 拼命 用力 亲切 好奇 惊讶 深刻 完全 彻底 详细 更好 很好 很快 更快 好好儿 慢慢儿"
)
_TITLE = _any_of("先生 女士 小姐 太太 夫人 老师 教授 医生 大夫 同学 经理 老板 师傅 阿姨 叔叔 校长 主任 律师 博士 某 氏")
# Characters that are read in another way as a surname.
SURNAMES = {
    **dict(曾="zeng1", 单="shan4", 解="xie4", 仇="qiu2", 区="ou1", 查="zha1", 朴="piao2", 翟="zhai2", 盖="ge3"),
    **dict(华="hua4", 任="ren2", 纪="ji3", 缪="miao4", 覃="qin2", 燕="yan1", 那="na1", 哈="ha3", 种="chong2"),
    **dict(折="she2", 繁="po2", 召="shao4", 卜="bu3", 都="du1", 宁="ning4", 乐="yue4", 葛="ge3", 柏="bai3", 薄="bo2"),
}
# Before a title these are more often what they are elsewhere: 那老师, 这种医生, 都老师.
_SELDOM_SURNAMES = "那哈种折繁召都"

RULES = [
    # Outside the dictionary's words, 儿 is a suffix that adds no syllable, except beside these.
    Rule("(?<![女婴幼孤男健胎少患育宠生血运妻弃孙侄小托乳])儿(?![子童女歌科媳孙时戏])", "r5"),
    Rule("[这那哪]儿(?![子童])", "r5", within_words=True),
    Rule(f"{_VERB}得(?![到知以分])", "de5"),
    Rule(f"[^获取赢不]得(?={_DEGREE}|怎么|不[错好得]|[多好快慢早晚]{_END})", "de5"),
    Rule(f"{_VERB}得(?={_DEGREE})", "de5", is_sure=True, within_words=True),
    Rule(f"(?:{_PRONOUN}|[就还也都总可])得(?![到了过分奖病出知以的益罪意])", "dei3"),
    Rule(f"(?:{_PRONOUN}|[就还也都])得(?=了|过|第)", "de2"),
    Rule(f"(?:{_MANNER}|(.)\\1)地(?![区方点图址球位铁上下里面的])(?!{_END})", "de5", within_words=True),
    Rule(f"{_DEGREE}长(?![得大出高胖知见])", "chang2", is_sure=True, within_words=True),
    Rule(
        "(?:[多好不较全总身体]|[米里尺寸])长(?![得大出高胖了])|长(?=约|达|[0一二两三四五六七八九十百]+[点米厘公毫])",
        "chang2",
    ),
    Rule("长(?=[得了着出在满高胖成])", "zhang3"),
    Rule("[部局处科厅司院所校县市省州区乡镇村组队班排连营团旅师军站厂船机会社馆署事书务谋员]长(?![达约])", "zhang3"),
    Rule(f"(?:{_PRONOUN}|[师来会想要])教(?={_PRONOUN}|书|[汉中英][语文])", "jiao1"),
    Rule("[宗佛道主督兰度儒新邪]教", "jiao4"),
    Rule(f"(?<![第唯之]){_COUNT}只(?![是有要能会好不])", "zhi1"),
    Rule("[两三四五六七八九十几]只(?=[猫狗鸟鸡鸭羊兔猴熊虎鞋手脚眼船小大老])", "zhi1", is_sure=True),
    Rule(f"{_COUNT}行(?=[字诗文代数泪树]|白鹭|大雁|{_END})", "hang2", within_words=True),
    Rule("[两三四五六七八九十几]行(?![为动政星业人])", "hang2"),
    Rule(f"[睡找猜点够买见][着著](?=[了觉吗]|{_END})", "zhao2", within_words=True),
    Rule("[睡找猜点够买见用摸管犯][不得][着著](?![急凉])", "zhao2", is_sure=True, within_words=True),
    Rule("[所编合撰译]著|著(?=有|《)", "zhu4"),
    Rule("[吃喝去来走做受忘少跑办用干写拿买动到帮改][不得]了(?![解])", "liao3", within_words=True),
    Rule("睡.{0,3}觉(?![得悟])", "jiao4"),
    Rule("还(?=[车了]|给)|[借归退偿]还", "huan2"),
    Rule("还(?=[书钱债款])", "huan2", is_sure=True, within_words=True),
    Rule("[^不得]了(?![无如却然结断事])", "le5", is_sure=True),
    Rule("重(?=[装写做来新启建修组开返回播拍选编置设排印读说考试])", "chong2"),
    Rule(f"(?:{_DEGREE}|[多不斤克吨])重(?![新复])", "zhong4"),
    Rule("种(?=[了着]?(?:[树花菜草田]|[一几两][棵些]))(?<![这那哪各每几一两三多种某]种)", "zhong4"),
    Rule("弹(?=[了着得过]|钢琴|吉他|琴)", "tan2"),
    Rule(f"(?:{_DEGREE})干(?![什吗嘛活])|[晒擦吹烘晾]干", "gan1"),
    Rule("数(?=[一了]数|不[清完过]|到|一下)", "shu3"),
    Rule("数[一了]数", "shu3"),
    Rule("中(?=[了过]?(?:[奖毒枪弹计]|大奖|彩票))|[猜射刺砸]中", "zhong4"),
    Rule("看(?=孩子|大门)", "kan1"),
    Rule("和(?=[面泥](?![包条]))", "huo2"),
    Rule("[请放休].{0,3}假(?![如设装的])", "jia4"),
    Rule("[有没]空(?![气间调位])", "kong4"),
    Rule("背(?=着|[起上]?[书背]?包)", "bei1"),
    Rule("倒(?=[了点]?[一两]?杯|[水茶酒车]|垃圾|是)", "dao4"),
    Rule(f"为(?={_PRONOUN}|[此何]|大家|人民)", "wei4"),
    Rule(f"啦(?<!啦啦){_END}", "la5"),
    Rule("[0一二三四五六七八九十]弄(?![就坏好])", "long4"),
    Rule(f"藏(?=[在着了起好到进有不得于]|{_END})", "cang2"),
    Rule("率(?=[军兵部众队师领]|[0一二两三四五六七八九十])", "shuai4"),
    Rule("蔚(?=[州县])", "yu4"),
    Rule("累(?=[官迁升年任])", "lei3"),
    Rule("[参上中少名武守主老部魏]将(?![会要在])", "jiang4"),
    Rule("缝(?=[好了上衣在于制])", "feng2"),
    Rule("钉(?=[在上住好])", "ding4"),
    Rule("盛(?=[了]?[一]?[碗饭汤]|米饭)", "cheng2"),
    Rule("撒(?=[上在了]|[一点些]+盐)", "sa3"),
    Rule("挨(?=[了过打骂饿])", "ai2"),
    Rule("粘(?=[在上住到])", "zhan1"),
    Rule("钻(?=[出进入到过])", "zuan1"),
    Rule("量(?=[一了][下量]|体[温重]|血压|身高)", "liang2"),
    Rule("系(?=[好上]?(?:鞋带|领带|安全带))", "ji4"),
    Rule(f"{_PRONOUN}都(?=会)", "dou1", within_words=True),
    *(Rule(f"(?<![百贵])姓{name}", reading) for name, reading in SURNAMES.items()),
    *(Rule(f"{name}(?={_TITLE})", reading) for name, reading in SURNAMES.items() if name not in _SELDOM_SURNAMES),
]

# Characters that natives read in more than one way wherever they stand.
FREE_VARIANTS = {
    "谁": ["shei2", "shui2"],
    "这": ["zhe4", "zhei4"],
    "那": ["na4", "nei4"],
    "哪": ["na3", "nei3"],
    "血": ["xue4", "xue3", "xie3"],
    "熟": ["shu2", "shou2"],
    "嗯": ["en1", "en2", "en3", "en4", "en5"],
    "啊": ["a1", "a2", "a3", "a4", "a5"],
    "哦": ["o1", "o2", "o4", "o5"],
    "呀": ["ya1", "ya5"],
    "喂": ["wei4", "wei2"],
}
