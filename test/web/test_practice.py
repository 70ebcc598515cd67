"""What a learner does with the tutor, on a phone's screen in each browser."""

import re
from collections import Counter

import numpy as np
import parselmouth
import pytest
from pypinyin import Style, lazy_pinyin
from scipy.signal import lfilter
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from framework.text.mandarin import Mandarin
from framework.text.pinyin import character_readings, homophones
from helpers import RATE, write_wav
from web.browsers import chromium_only

# A device with these voices, which notes what it is asked to say.
VOICES = """
window.said = [];
window.SpeechSynthesisUtterance = class { constructor(text) { this.text = text; } };
speechSynthesis.getVoices = () => arguments[0].map(([lang, localService]) => ({ lang, localService }));
speechSynthesis.speak = (utterance) => { said.push([utterance.text, utterance.voice.lang]); };
speechSynthesis.dispatchEvent(new Event("voiceschanged"));"""
CORRECT = """async ({ samples, rate, expected, heard }) => {
    const { resample } = await import("./js/audio/resample.js");
    const { trackPitch } = await import("./js/audio/pitch.js");
    const { Tones } = await import("./js/practice/tones.js");
    const clip = { samples: Float32Array.from(samples), rate };
    const pitch = trackPitch(resample(clip.samples, rate, 16000), 16000).slice(10, 60);
    return new Tones([{ expected, heard, verdict: "wrong", start: 0.1, end: 0.6, pitch }]).corrected(clip).samples;
}"""


@pytest.fixture
def say(page, syllables, tmp_path):
    """Uploads some syllables for the text on the page."""

    def upload(tokens):
        page.choose_file(write_wav(tmp_path / "take.wav", np.pad(syllables(tokens), RATE)))
        return page.result()

    return upload


@pytest.fixture(scope="session")
def native_word(corpora):
    """The file in which a word is said."""
    folder = corpora / "audio-cmn/words"
    rows = [line.split("\t") for line in (folder / "line_index.tsv").read_text(encoding="utf-8").splitlines()]
    names = {text: name for name, text in rows}
    return lambda text: next(folder.rglob(f"{names[text]}.*"))


def praat_pitch(samples, rate):
    """The times and semitones of the voiced frames."""
    pitch = parselmouth.Sound(samples.astype(float), rate).to_pitch(0.01, 60, 600)
    hertz = pitch.selected_array["frequency"]
    return pitch.xs()[hertz > 0], 12 * np.log2(hertz[hertz > 0])


def pick(page, name, text):
    Select(page.find("#list")).select_by_visible_text(name)
    page.click("#phrases button", text)
    page.expect("#expected .written", [*text.rstrip("。")])


def correct(page, written, reading):
    page.click("#expected .word", written)
    page.click("#readings button", reading)
    page.find("#expected .corrected", written)


def forget_sounds(page):
    if page.texts("#clear"):
        page.click("#clear")


def test_a_list_is_practised_with_the_text_and_then_the_wrong_syllable_in_view(page, say, native_word):
    pick(page, "Short sentences", "我们明天见。")
    page.expect("#position", ["Short sentences: 10 of 10"])
    assert page.is_in_view(page.find("#expected")) and page.is_in_view(page.find("#record"))

    pick(page, "Tone pairs", "工作")
    page.expect("#position", ["Tone pairs: 4 of 20"])
    page.evaluate("scrollTo(0, 9999)")
    say("gong4 zuo4")
    assert page.texts(".syllable .written")[0] == "工"
    for part in ("#marks", ".syllable", "#record", "#next"):
        assert page.is_in_view(page.find(part)), part
    page.expect("#record", ["Try again"])
    assert page.texts(".syllable .hint")[0] in page.texts("#announcement")[0]

    page.record(np.zeros(RATE // 4), RATE)
    assert page.is_in_view(page.find("#expected")) and page.is_in_view(page.find("#record", "Stop"))
    page.click("#record")
    page.result()
    page.expect("#result-note", "Check the microphone")

    page.choose_file(native_word("工作"))
    page.result()
    assert page.texts("#result-title") == ["Well said"]
    page.expect("#list-note", "1 of 20 said well")
    page.click("#next")
    page.expect("#expected .pinyin", ["míng", "tiān"])
    page.expect("#position", ["Tone pairs: 5 of 20"])
    assert page.texts("#record") == ["Record"] and not page.texts("#result")

    page.click("#phrases button", "裤子")
    page.expect("#position", ["Tone pairs: 20 of 20"])
    page.click("#next")
    page.expect("#position", ["Tone pairs: 1 of 20"])  # the first that is not yet said well
    page.click("#next")
    page.click("#restart")
    page.expect("#position", ["Tone pairs: 1 of 20"])
    assert not page.texts("#phrases .sign")


@chromium_only
def test_the_last_syllable_of_a_long_text_is_brought_into_view(page, say):
    page.type("妈，" * 19 + "他")
    page.evaluate("scrollTo(0, 0)")
    say("ma1 " * 19 + "ta4")
    assert page.is_in_view(page.find(".syllable", "他")) and page.is_in_view(page.find("#record"))
    page.click("#marks .good")
    assert page.is_in_view(page.focused()) and "Good" in page.focused().text


def test_a_wrong_tone_gets_a_hint_a_chart_and_the_right_pitch_in_the_same_voice(page, say):
    page.type("麻")
    unit = say("ma4")["words"][0]["unit"]
    for words in ("má", "✗ Wrong", "Heard mà", "Tone 2 heard as tone 4: rise, don't fall."):
        page.expect(".syllable", words)
    heights = list(map(float, re.findall(r" ([\d.]+)", page.find(".voice").get_attribute("d"))))
    assert np.mean(heights[-5:]) > np.mean(heights[:5]) + 10  # it falls

    rises = []
    for label in ("You", "You, corrected"):
        page.click(".syllable button", label)
        start, length = page.evaluate("[played.from, played.seconds]")
        assert start > 0.9 and [start, start + length] == pytest.approx([unit["start"], unit["end"]], abs=0.05)
        _, pitch = praat_pitch(page.samples("played.samples"), RATE)
        rises.append(np.median(pitch[-5:]) - np.median(pitch[:5]))
    assert rises[0] < -3 and rises[1] > 3


@pytest.mark.parametrize(
    ("rate", "hertz", "heard", "expected", "steps"),
    [
        (16000, (100, 150), "ma2", "ma1", (0, 0)),
        (48000, (280, 280), "ma1", "ma2", (0.5, 3.5)),
        (44100, (130, 130), "ma1", "ma3", (-2.5, 1.5)),
        (16000, (190, 280), "ma2", "ma4", (-3, -4.5)),
    ],
)
def test_a_corrected_tone_has_its_shape_and_leaves_the_rest(page, rate, hertz, heard, expected, steps):
    """``steps`` are semitones from near the start to the middle, and from there to near the end."""
    pulses = np.diff(np.floor(np.cumsum(np.linspace(*hertz, rate // 2)) / rate), prepend=0)
    radius = np.exp(-np.pi * 150 / rate)
    vowel = lfilter(
        [1, -1], [1, -2 * radius * np.cos(2 * np.pi * 700 / rate), radius**2], pulses
    )  # a formant at 700 Hz
    samples = np.pad(0.5 * vowel / vowel.max(), rate // 10).astype(np.float32)
    case = {"samples": samples.tolist(), "rate": rate, "expected": expected, "heard": heard}
    corrected = page.samples(f"await ({CORRECT})(argument)", case)

    times, pitch = praat_pitch(corrected, rate)
    np.testing.assert_allclose(np.diff(np.interp([0.15, 0.35, 0.57], times, pitch)), steps, atol=1)
    outside = np.r_[: rate // 10, rate * 6 // 10 : len(samples)]
    np.testing.assert_array_equal(corrected[outside], samples[outside])
    formant = np.abs(np.fft.rfft(corrected)).argmax() * rate / len(samples)
    assert abs(formant - 700) < 150 and 0.5 < corrected.std() / samples.std() < 2


def test_only_a_local_mandarin_voice_is_offered_and_it_says_the_chosen_reading(page):
    page.type("银行")
    unfit = [["zh-CN", False], ["zh-HK", True], ["yue-CN", True], ["en-US", True]]
    page.driver.execute_script(VOICES, unfit)
    assert not page.texts("#listen button")
    page.driver.execute_script(VOICES, [*unfit, ["zh_TW", True]])
    page.click("#listen button")
    correct(page, "行", "xíng")
    page.click("#listen button")
    page.type("lv4 se4")
    page.click("#listen button")

    texts, languages = zip(*page.evaluate("said"), strict=True)
    assert set(languages) == {"zh_TW"} and texts[0] == "银行" and "行" not in texts[1]
    assert [lazy_pinyin(list(text), Style.TONE3) for text in texts[1:]] == [["yin2", "xing2"], ["lv4", "se4"]]
    page.driver.execute_script(VOICES, [])


def test_each_homophone_is_read_as_its_token():
    table = homophones()
    assert len(table) > 1100
    assert [character_readings(character)[0] for character in table.values()] == list(table)
    assert not set(table.values()) & set("行长好地得还重一不")


def test_missed_sounds_are_counted_drilled_and_cleared(page, say):
    forget_sounds(page)
    page.type("麻")
    say("ma4")
    page.expect("#weak li", ["tone 2missed 1 of 1"])
    page.click("#drill")
    page.expect("#position", ["Your drill: 1 of 10"])
    for place in range(2, 5):
        assert page.is_in_view(page.find("#expected"))
        assert re.search("[áéíóúǘ]", "".join(page.texts("#expected .pinyin")))
        page.click("#next")
        page.expect("#position", [f"Your drill: {place} of 10"])
    page.click("#clear")
    assert not page.texts("#weak li, #drill") and not page.evaluate("localStorage['speechtask-tutor-sounds']")


def test_an_added_syllable_is_shown_in_its_place(page, say):
    page.type("他是老师")
    say("ta1 bu4 shi4 lao3 shi1")
    assert page.texts("#marks .pinyin") == ["tā", "bù", "shì", "lǎo", "shī"]
    assert "1 added" in page.find("#result-note").text and page.texts("#result-title") != ["Well said"]
    page.expect(".syllable", "not in the text")


@chromium_only
def test_another_word_gets_no_hint_on_its_sounds_and_is_not_counted(page, say):
    forget_sounds(page)
    page.type("学校")
    say("jin1 tian1")
    page.expect("#result-title", ["That did not sound like the text"])
    page.type("他是校长")
    say("ta1 shi4 jin1 zhang3")
    card = page.find(".syllable", "校").text
    assert "another word" in card and "Tone" not in card and "corrected" not in card
    assert not {"x-", "-iao"} & set(page.texts("#weak .pinyin"))


@chromium_only
def test_there_are_words_to_drill_every_sound(page, tutor):
    module = page.evaluate("{ ...(await import('./js/practice/lists.js')) }")
    words = {*module["DRILL_WORDS"], *(text for own in module["LISTS"] for text in own["items"] if len(text) <= 4)}

    def sounds_of(tokens):
        return {sound for token in tokens for sound in enumerate(tutor.model.phonology.parts(token))}

    counts = Counter(sound for word in words for sound in sounds_of(Mandarin().tokenize(word)))
    sounds = sounds_of(homophones().keys() & set(tutor.inventory.tokens))
    assert {part for aspect, part in sounds if counts[aspect, part] < 2} <= {"io"}  # only in the exclamation 哟


def test_a_reading_is_corrected_by_keyboard_and_then_scored(page, say):
    page.type("银行")
    page.find("#expected .word", "行").send_keys(Keys.ENTER)
    page.expect("#readings button", "xíng")
    field = page.find("#reading")
    field.clear()
    field.send_keys("xing", Keys.ENTER)
    page.expect("#reading-problem", "with its tone")
    field.send_keys("2", Keys.ENTER)
    page.expect("#expected .pinyin", ["yín", "xíng"])
    page.expect(".word:focus .written", ["行"])
    assert [word["unit"]["expected"] for word in say("yin2 xing2")["words"]] == ["yin2", "xing2"]

    Select(page.find("#list")).select_by_visible_text("j, q, x and ü")
    page.find("#phrases button", "绿色").send_keys(Keys.ENTER)
    page.expect("#expected .pinyin", ["lǜ", "sè"])
    page.find("#record:focus")


def test_sandhi_is_explained_and_erhua_is_shown(page):
    page.type("你好")
    correct(page, "你", "nǐ")
    page.expect("#expected .pinyin", ["ní", "hǎo"])
    page.expect("#sandhi li", "nǐ is said ní here. Before another third tone")
    assert page.is_in_view(page.find("#sandhi"))
    page.type("哪儿")
    assert page.texts("#expected .pinyin") == ["nǎr"] and not page.texts("#sandhi li")


def test_corrections_outlast_edits_but_not_a_new_text(page):
    page.type("去银行")
    correct(page, "行", "xíng")
    page.find("#text").send_keys("吧", Keys.HOME, "我")
    page.expect("#expected .pinyin", ["wǒ", "qù", "yín", "xíng", "ba"])
    page.type("我去银行[hang]吧")  # unreadable, as a text often is while it is typed
    page.type("你们去银行吗")
    page.expect("#expected .corrected .pinyin", ["xíng"])
    page.type("各行各业")
    assert not page.texts("#expected .corrected")
    page.type("行走")
    correct(page, "行", "xíng")
    page.type("银行")
    page.expect("#expected .pinyin", ["yín", "háng"])


def test_a_reading_that_is_changed_from_its_card_scores_the_same_recording_again(page, say):
    forget_sounds(page)
    page.type("真好")
    say("zhen1 hao4")
    page.click(".syllable.wrong button", "Change reading")
    page.click("#readings button", "hào")
    page.expect("#result-title", "Well said")
    assert page.texts("#marks .pinyin") == ["zhēn", "hào"] and not page.texts("#weak li")


def test_the_next_visit_needs_no_server_and_goes_on_where_this_one_stopped(page, host, say, monkeypatch):
    pick(page, "-n and -ng", "心情")
    correct(page, "心", "xīn")
    say("xin1 qing2")
    page.expect("#offline", "works offline")

    monkeypatch.setattr(host, "is_down", True)
    with page.requests() as asked:
        page.open(host.url + "?again")
    assert asked and all(url.startswith((host.url, "blob:")) for url in asked)
    assert page.evaluate("document.getElementById('loading-bar').value") == 1
    page.expect("#expected .written", ["心", "情"])
    assert page.texts("#expected .corrected .written") == ["心"] and page.texts("#position") == ["-n and -ng: 7 of 8"]
    assert len(page.texts("#phrases .sign")) == 1

    page.resize(320, 640)
    assert say("xin4 qing2")["status"] == "ok"
    assert page.evaluate("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0


def test_typed_markup_stays_text(page, say):
    markup = "<img src=x onerror=document.title=name><b>x</b>"
    page.type(f"妈({markup})")
    page.click("#expected .word", "onerror")
    page.expect("#correction-word", "onerror")
    page.focused().send_keys(Keys.ESCAPE)
    say("ma1")
    page.expect("#marks .word", "onerror")
    assert page.evaluate("document.querySelector('main img, main b, dialog img')") is None
    assert page.driver.title == "Mandarin tutor"


def test_mistakes_are_explained(page, tmp_path):
    click = write_wav(tmp_path / "click.wav", np.ones(9) / 2)
    for text, words in (("", "First type"), ("ni hao", "has no tones"), ("Привет", "None of this text can be read")):
        page.type(text)
        page.choose_file(click)
        page.expect("#problem", words)
    page.type("你好")
    page.choose_file(write_wav(tmp_path / "long.wav", np.zeros(125 * 8000), 8000))
    page.expect("#problem", "longer than 120 s")
    page.choose_file(__file__)
    page.expect("#problem", "not an audio file")
    assert page.upload("你好", click)["status"] == "no_speech"
    page.expect("#result-note", "That file holds only silence or noise")


@chromium_only
def test_a_refused_microphone_is_explained(page):
    page.set_microphone("denied")
    page.type("你好")
    page.click("#record")
    page.expect("#problem", "The microphone is blocked")


def test_a_paragraph_fits_the_screen_of_a_phone_and_shows_its_pauses(page):
    page.type(
        "我叫马丁，是法国人。我在北京学习中文，已经学了两年了。我很喜欢这里的生活，也认识了很多中国朋友。欢迎你来找我。"
    )
    page.evaluate("document.getElementById('position').scrollIntoView()")
    assert page.texts("#expected .pause .written") == [*"丁人文了活友我"]
    assert page.is_in_view(page.find("#expected"))
