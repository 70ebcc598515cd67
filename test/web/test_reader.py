"""The page's reader under Node.js, on numbers, words and pasted lines. Python is the oracle."""

import json
import random
import shutil
import subprocess

import pytest

from framework.api.site_data import reading_tables
from framework.text.mandarin_dictionary import load_dictionary
from helpers import ROOT, mandarin_as_the_page_shows

READ_ALL = """
import { readFileSync } from "node:fs";
import { Problem } from "./framework/web/js/problem.js";
import { Reader } from "./framework/web/js/text/reader.js";
const { tables, texts } = JSON.parse(readFileSync(0, "utf8"));
const reader = new Reader(tables);
console.log(JSON.stringify(texts.map((text) => {
    try {
        return reader.read(text).map(({ written, unit }) => [written, ...Object.values(unit ?? {})]);
    } catch (error) {
        if (error instanceof Problem) return "refused";
        throw error;
    }
})));
"""
NUMBERS = "0 1 2 2 3 5 05 8 12 30 98 110 200 1000 1,000 1998 2000 2005 22000 13912345678 12345678 ٣ ８ ² ½"
SIGNS = "- - . . : : / / % ~ — − + = × $ ¥ € ， , ( ℃ ° ： ‰ ' # kg m km² G ni3"
WORDS = "年 年前 月 日 个 斤 度 万 第 电话 以 是 胜 到 点 分 元 房间 后 楼 猫 𠀀"

LINES = "你好 哪儿 一 不 很 长 長 著 得 地 了 儿 行 姓 曾 先生 小明 甲 "
LINES += "Nǐ hǎo nǎr ni hao háng yí Tom you A 1 2 ① . 、 ： ( ) [ ] ！ - / 今天"


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_page_reads_as_python_does():
    choose, numbers, others = random.Random(0), NUMBERS.split(), [*SIGNS.split(), *WORDS.split(), *"  \t\n", "", ""]
    texts = (ROOT / "test/web/texts.txt").read_text(encoding="utf-8").splitlines()
    for _ in range(1500):
        texts.append("".join(choose.choice(numbers if place % 2 else others) for place in range(choose.randint(2, 7))))
    words, pieces = sorted(load_dictionary().words), [*LINES.split(), *"    \n\n\t"]
    texts += ["".join(choose.choices(pieces, k=choose.randint(1, 9))) for _ in range(1500)]
    texts += ["".join(choose.choices(words, k=3) + choose.choices(pieces, k=2)) for _ in range(500)]
    request = json.dumps({"tables": reading_tables(), "texts": texts})
    command = ["node", "--input-type=module", "--eval", READ_ALL]
    done = subprocess.run(command, input=request, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    for text, shown in zip(texts, json.loads(done.stdout), strict=True):
        assert shown == mandarin_as_the_page_shows(text), text
