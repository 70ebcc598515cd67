"""Everyday readings that the dictionary misses, because a character's neighbours decide them."""

import re

_PRONOUNS = "我你您他她它咱们們"
_MANNERS = (
    "高兴 高興 努力 认真 認真 开心 開心 快乐 快樂 仔细 仔細 小心 清楚 安静 安靜 大声 大聲 热情 熱情 不断 不斷 不停 "
    "迅速 顺利 順利 成功 积极 積極 耐心 满意 滿意 生气 生氣 着急 飞快 轻松 简单 愉快 兴奋 激动 自由 有效"
)
# Standard speech has the neutral tone at the end of these.
_WEAK_WORDS = (
    "谢谢 謝謝 妈妈 媽媽 爸爸 哥哥 姐姐 弟弟 妹妹 爷爷 爺爺 奶奶 叔叔 太太 星星 朋友 喜欢 喜歡 衣服 名字 认识 認識 "
    "意思 漂亮 休息 舒服 告诉 告訴 时候 時候 事情 眼睛 耳朵 豆腐 葡萄 萝卜 麻烦 麻煩 明白 清楚 消息 故事 厉害 厲害 "
    "客气 客氣 暖和 热闹 熱鬧 知识 知識 窗户 商量 月亮 钥匙 行李 护士 师傅 丈夫 收拾 力气 脾气"
)

# A match's last character has that reading, or that tone. Of two rules, the later wins. The page runs these patterns
# too, so they keep to what Python and JavaScript read alike.
RULES = [
    ("|".join(_WEAK_WORDS.split()) + "|[东東]西(?![方南部向两兩])|先生(?![产產活存成])", "5"),
    (
        "[说說讲講跑走唱写寫做吃喝睡过過来來起打学學玩变變长長看听聽飞飛跳画畫游开開住笑哭累忙觉覺记記]得(?![到知以])",
        "de5",
    ),
    ("[^获獲取赢贏不]得(?=[很太真挺]|非常|特[别別]|怎[么麼]|不[错錯好])", "de5"),
    (f"[{_PRONOUNS}就还還也都总總]得(?![到了过過分奖獎病出知以的益罪])", "dei3"),
    (f"(?:{'|'.join(_MANNERS.split())}|(.)\\1)地(?![区區方点點图圖址球位铁鐵上下里])", "de5"),
    ("[很太多真最更好][长長](?![得大])", "chang2"),
    (f"[{_PRONOUNS}师師来來会會想要]教(?=[{_PRONOUNS}书書]|[汉漢中英][语語文])", "jiao1"),
    ("(?<![第唯])[一两兩三四五六七八九十几幾这這那每]只(?![是有要能会會好])", "zhi1"),
    ("銀行", "hang2"),
    ("音樂", "yue4"),
    ("睡覺", "jiao4"),
]


def readings_in_context(characters: str) -> dict[int, str]:
    """By position in a run of Hanzi."""
    return {match.end() - 1: reading for pattern, reading in RULES for match in re.finditer(pattern, characters)}
