"""Added syllables, other words and other readings, in Python and in the page, given just what the model heard."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import torch

from framework import load
from framework.api.site_data import reading_tables, scoring_tables
from framework.data.silence import squeeze_silence
from framework.pronunciation.assessor import Recording
from framework.pronunciation.display import format_assessment
from framework.pronunciation.evidence import Evidence
from helpers import RATE, ROOT

SECONDS_A_SYLLABLE = 0.4
# What is said, the text, and each line of the terminal form without its score; None for a mismatch.
CASES = [
    ("wo3 bu2 shi4", "我是", ["✓ 我 wo3", "+ bu2 added: not in the text", "✓ 是 shi4"]),
    ("hao3 ma5", "好", ["✓ 好 hao3", "+ ma5 added: not in the text"]),
    ("na3 er2", "哪儿", ["✓ 哪儿 na3r"]),
    ("yong4 ai4 pai4", "用iPad", ["✓ 用 yong4", "· iPad not scored: its pronunciation is not known"]),
    ("jin1 tian1", "学校", None),
    ("wo3 qu4 tian1", "我去校", ["✓ 我 wo3", "✓ 去 qu4", "✗ 校 xiao4 heard tian1: another word"]),
    ("bo3", "我", ["✗ 我 wo3 heard bo3: initial none heard as b, final uo heard as o"]),
    ("tang2", "年", ["✗ 年 nian2 heard tang2: initial n heard as t, final ian heard as ang"]),
    ("zhang3", "长", ["✓ 长 zhang3"]),
    ("chang2", "长", ["✓ 长 chang2"]),
    ("chang3", "长", ["✗ 长 chang2 heard chang3: tone 2 (rising) heard as 3 (low)"]),
    ("yin1 le4", "音樂", ["✓ 音 yin1", "✗ 樂 yue4 heard le4: another word"]),
]
ASSESS_ALL = """
import { readFileSync } from "node:fs";
import { Assessor } from "./framework/web/js/scoring/assessor.js";
import { Reader } from "./framework/web/js/text/reader.js";
const { reading, scoring, rate, cases } = JSON.parse(readFileSync(0, "utf8"));
const [reader, results] = [new Reader(reading), []];
for (const { samples, best, text } of cases) {
    const frames = best.map((token) => Float32Array.from(scoring.tokens, (_, id) => (id === token ? 0 : -25)));
    const clip = { samples: Float32Array.from(samples), rate };
    results.push(await new Assessor(async () => frames, scoring).assess(clip, reader.read(text)));
}
console.log(JSON.stringify(results));
"""


@pytest.fixture(scope="module")
def tutor():
    return load("mandarin-tutor")


def hear(tutor, said, text):
    """A burst of sound for each syllable, the token of each frame, and their assessment."""
    tokens, size = said.split(), round(SECONDS_A_SYLLABLE * RATE)
    samples = np.tile(np.sin(np.arange(size) / 9) * np.hanning(size), len(tokens)).astype(np.float32).round(4)
    frames = size // tutor.emitter.windows.stride
    best = np.full(frames * len(tokens), tutor.inventory.blank)
    best[frames // 2 :: frames] = list(map(tutor.inventory.id_of, tokens))
    log_probs = np.where(best[:, None] == np.arange(len(tutor.inventory.tokens)), 0, -25).astype(np.float32)
    evidence = Evidence(log_probs, tutor.inventory)
    recording = Recording(len(samples) / RATE, squeeze_silence(samples, RATE), evidence, torch.empty(0))
    return samples, best, tutor.report("me", text, tutor.read(text), recording, "alignments")


@pytest.mark.parametrize(("said", "text", "lines"), CASES)
def test_what_the_learner_is_told(tutor, said, text, lines):
    *_, result = hear(tutor, said, text)
    assert result["status"] == ("ok" if lines else "mismatch")
    shown = [line.split() for line in format_assessment(result, colour=False).splitlines()[1:]]
    assert [
        " ".join(cell for place, cell in enumerate(cells) if place != 3 or not cell.isdigit()) for cells in shown
    ] == (lines or [])


def test_an_added_syllable_has_its_place_and_time(tutor):
    (added,) = hear(tutor, "wo3 bu2 shi4", "我是")[2]["added"]
    assert added == dict(
        heard="bu2", before_word=1, start=pytest.approx(0.4, abs=0.07), end=pytest.approx(0.8, abs=0.07)
    )


def test_an_added_syllable_costs_as_much_as_a_missing_one(tutor):
    right, added, missing = (
        hear(tutor, said, text)[2]["score"]
        for said, text in [("wo3 shi4", "我是"), ("wo3 bu2 shi4", "我是"), ("wo3 shi4", "我不是")]
    )
    assert right > 99 and added == pytest.approx(200 / 3, abs=1) and added == pytest.approx(missing, abs=1)


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_page_finds_the_same(tutor):
    heard = [hear(tutor, said, text) for said, text, _ in CASES]
    cases = [dict(samples=samples.tolist(), best=best.tolist(), text=result["text"]) for samples, best, result in heard]
    request = json.dumps(dict(reading=reading_tables(), scoring=scoring_tables(tutor), rate=RATE, cases=cases))
    command = ["node", "--input-type=module", "--eval", ASSESS_ALL]
    done = subprocess.run(command, input=request, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    names = dict(expected="expected", heard="heard", errors="errors", isErhua="erhua", isOtherWord="other_word")
    for shown, (*_, result) in zip(json.loads(done.stdout), heard, strict=True):
        assert (shown["status"], shown["score"]) == (result["status"], pytest.approx(result["score"], abs=0.1))
        units = [{own: word["unit"][name] for name, own in names.items()} for word in shown["words"] if word["unit"]]
        assert units == [
            {own: unit[own] for own in names.values()} for word in result["words"] for unit in word["units"]
        ]
        assert [list(one.values()) for one in shown["added"]] == [
            pytest.approx(list(one.values()), abs=0.02) for one in result["added"]
        ]
