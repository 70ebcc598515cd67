"""The tutor in Chromium. Python is the oracle: both sides get the same texts and the same audio."""

import base64
import gzip
import json
import random
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
import soxr
from playwright.sync_api import expect
from pypinyin.constants import PHRASES_DICT, PINYIN_DICT

from framework import load
from framework.data.audio import load_audio
from framework.data.prepare import gather
from framework.interop.sources import open_model
from framework.text.mandarin import Mandarin
from helpers import RATE, mandarin_as_the_page_shows, run, tone_speech, write_wav

READ_ALL = """async (texts) => {
    const { Reader } = await import("./js/text/reader.js");
    const { Problem } = await import("./js/problem.js");
    const json = async (path) => (await fetch(path)).json();
    const reader = new Reader((await json((await json("site.json")).tables.path)).reading);
    return JSON.stringify(texts.map((text) => {
        try {
            return reader.read(text).map(({ written, unit }) => [written, ...Object.values(unit ?? {})]);
        } catch (error) {
            if (error instanceof Problem) return "refused";
            throw error;
        }
    }));
}"""
# A device whose own rate is given, which refuses any other as Firefox does. What is sent to be scored is kept.
DEVICE = """
const [Context, post] = [AudioContext, Worker.prototype.postMessage];
AudioContext = class extends Context {
    constructor(options) {
        if (options?.sampleRate) throw new DOMException("another rate", "NotSupportedError");
        super({ sampleRate: %d });
    }
};
Worker.prototype.postMessage = function (message, ports) {
    if (message.name === "assess") window.clip = message.args[0];
    post.call(this, message, ports);
};"""
AS_BASE64 = """(samples) => new Promise((resolve) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result.split(",")[1]) });
    reader.readAsDataURL(new Blob([samples]));
})"""


@pytest.fixture(scope="module")
def tutor():
    return load("mandarin-tutor")


@pytest.fixture(scope="module")
def sentences(corpora):
    return gather([corpora / "commonvoice/zh-CN/dev.tsv"], 12)[0]


@pytest.fixture(scope="module")
def syllables(corpora):
    folder = corpora / "audio-cmn/syllables"
    return lambda text: np.concatenate([load_audio(folder / f"{token}.opus", RATE) for token in text.split()])


def samples_of(page, expression):
    return np.frombuffer(base64.b64decode(page.evaluate(f"async () => ({AS_BASE64})({expression})")), np.float32)


def type_text(page, text):
    page.evaluate("document.getElementById('text-note').textContent = ''")
    page.fill("#text", text)
    expect(page.locator("#text-note")).not_to_be_empty()


def last_result(page):
    expect(page.locator("#result")).to_be_visible()
    return page.evaluate("performance.getEntriesByName('score').at(-1).detail")


def upload(page, text, path):
    type_text(page, text)
    page.set_input_files("#file", path)
    return last_result(page)


def assert_agree(shown, expected, points=2.0):
    assert shown["status"] == expected["status"] and abs(shown["score"] - expected["score"]) <= points
    assert [word["written"] for word in shown["words"]] == [word["word"] for word in expected["words"]]
    ours = [word["unit"] for word in shown["words"] if word["unit"]]
    theirs = [unit for word in expected["words"] for unit in word["units"]]
    for key in ("expected", "heard", "errors", "verdict"):
        assert [unit[key] for unit in ours] == [unit[key] for unit in theirs]
    for key, tolerance in (("score", points), ("start", 0.05), ("end", 0.05)):
        np.testing.assert_allclose([unit[key] for unit in ours], [unit[key] for unit in theirs], rtol=0, atol=tolerance)


def test_the_site_is_small_and_holds_the_bundled_weights_unchanged(site):
    assert sum(len(gzip.compress(path.read_bytes(), 6)) for path in site.rglob("*") if path.is_file()) <= 13e6
    (path,) = site.glob("assets/*.onnx")
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in onnx.load(path).graph.initializer}
    matrices = {name: weight for name, weight in open_model("mandarin-tutor").weights.items() if weight.numel() > 9999}
    assert len(matrices) > 10 and path.stat().st_size <= 11e6
    for name, weight in matrices.items():
        np.testing.assert_allclose(tensors[f"model.{name}:int8"] * tensors[f"model.{name}:scale"], weight, rtol=1e-6)


def test_expected_pinyin_agrees(page):
    choose, words, characters = random.Random(0), sorted(PHRASES_DICT), [chr(code) for code in sorted(PINYIN_DICT)]
    lists = page.evaluate("async () => (await import('./js/text/practice.js')).LISTS")
    texts = Path(__file__).with_name("texts.txt").read_text(encoding="utf-8").splitlines()
    texts += (practice := [text for own in lists for text in own["items"]])
    pieces = [*"你好一不儿嗯第行地长二十很的月𠀀〇 \n,.[]()'-:%01239年aeinrüǐxM", "ni3", "hǎo", "yi1", "bu4", "ng"]
    texts += ["".join(choose.choices(pieces, k=choose.randint(1, 9))) for _ in range(2000)]
    texts += ["".join(choose.choice(words)[: choose.randint(1, 5)] for _ in range(4)) for _ in range(1000)]
    texts += ["".join(choose.choices(characters, k=20)) for _ in range(100)]

    for text, shown in zip(texts, json.loads(page.evaluate(READ_ALL, texts)), strict=True):
        assert shown == mandarin_as_the_page_shows(text), text
    assert all(Mandarin().tokenize(text) for text in practice)
    for text, note in lists[0]["items"].items():  # the tone pairs are what they claim to be, before sandhi
        tones = [token[-1] for token in Mandarin().tokenize(text)]
        assert tones == note.replace("light", "5").replace("3 + 3", "2 + 3").split(" · ")[0].split(" + ")


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_resampling_agrees_with_soxr(page, rate):
    noise = np.random.default_rng(0).normal(size=rate // 10).astype(np.float32)
    call = f"(await import('./js/audio/resample.js')).resample(Float32Array.from({noise.tolist()}), {rate}, {RATE})"
    # soxr works in stages, each of which drops what rings before the first sample.
    np.testing.assert_allclose(samples_of(page, call)[5:], soxr.resample(noise, rate, RATE)[5:], rtol=0, atol=0.005)


def test_pitch_follows_a_glide(page):
    call = """async () => {
        const phase = (t) => 2 * Math.PI * (120 * t + 50 * t * t);
        const voice = (t) => (t < 1 ? [1, 2, 3, 4].reduce((all, k) => all + Math.sin(k * phase(t)) / 9, 0) : 0);
        const samples = Float32Array.from({ length: 20000 }, (_, index) => voice(index / 16000));
        return (await import("./js/audio/pitch.js")).trackPitch(samples, 16000);
    }"""
    hertz = 100 * 2 ** (np.array(page.evaluate(call)) / 12)
    np.testing.assert_allclose(hertz[6:95], 120.5 + np.arange(6, 95), rtol=0.01)
    assert np.isnan(hertz[105:]).all()


def test_uploaded_sentences_score_as_in_python(page, tutor, sentences, tmp_path):
    pause = np.random.default_rng(0).normal(0, 1e-4, 2 * RATE)
    clips = [load_audio(clip.audio, RATE) for clip in sentences]
    texts = [clip.text for clip in sentences]
    cases = [
        (clips[0], texts[0], RATE),
        (clips[1], "猫" + texts[1][1:4] + "狗" + texts[1][4:] + " OK", 44100),  # wrong, skipped and unknown
        (np.concatenate([0 * pause, clips[2], pause, clips[3], pause]), texts[2] + texts[3], 48000),
        (np.concatenate(clips[4:10]), "".join(texts[4:10]), RATE),  # more than one window
        (clips[10], texts[11], 22050),
        (100 * pause, texts[0], RATE),
    ]
    results = []
    for samples, text, rate in cases:
        path = write_wav(tmp_path / "take.wav", 0.8 * soxr.resample(samples, RATE, rate), rate)
        assert_agree(shown := upload(page, text, path), tutor.assess(path, text))
        results.append(shown)
    assert [result["status"] for result in results] == ["ok"] * 4 + ["mismatch", "no_speech"]
    assert {"omitted", "initial"} <= {e for word in results[1]["words"][:-1] for e in word["unit"]["errors"]}
    expect(page.locator("#result-title")).to_have_text("No speech was heard")


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [("a.flac", "flac", 16000), ("a.mp3", "mp3", 16000), ("a.m4a", "aac", 44100), ("a.webm", "libopus", 48000)],
)
def test_other_formats_score_as_in_python_and_the_same_twice(page, tutor, syllables, tmp_path, name, codec, rate):
    with av.open(str(path := tmp_path / name), "w") as file:
        stream = file.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(syllables("ma1 shi4")[None], "flt", "mono")
        frame.rate = RATE
        file.mux(stream.encode(frame) + stream.encode(None))
    assert_agree(first := upload(page, "ma3 shi4", path), tutor.assess(path, "ma3 shi4"))
    assert str(upload(page, "ma3 shi4", path)) == str(first)


def test_an_inverted_channel_scores_as_in_python(page, tutor, syllables, tmp_path):
    speech = syllables("ma1 shi4")
    path = write_wav(tmp_path / "inverted.wav", np.stack([speech, -speech], axis=1))
    assert_agree(upload(page, "ma3 shi4", path), tutor.assess(path, "ma3 shi4"))


def test_ogg_opus_scores_as_in_python(page, tutor, sentences):
    for clip in sentences[:4]:
        assert_agree(upload(page, clip.text, clip.audio.location), tutor.assess(clip.audio, clip.text))


@pytest.mark.parametrize(("rate", "channels", "bits"), [(8000, 1, 9), (16000, 1, 16), (24000, 2, 200), (48000, 6, 200)])
def test_ogg_opus_gives_the_samples_that_python_reads(page, tmp_path, rate, channels, bits):
    with av.open(str(path := tmp_path / "a.opus"), "w") as file:
        stream = file.add_stream("libopus", rate, layout={1: "mono", 2: "stereo", 6: "5.1"}[channels])
        stream.bit_rate = 1000 * bits
        frame = av.AudioFrame.from_ndarray(tone_speech("ab c")[None, :-77], "flt", "mono")
        frame.rate = RATE
        file.mux(stream.encode(frame) + stream.encode(None))
    blob = f"new Blob([Uint8Array.from({list(path.read_bytes())})])"
    shown = samples_of(page, f"(await (await import('./js/audio/upload.js')).decodeFile({blob}, 9)).samples")
    np.testing.assert_allclose(shown, load_audio(path, rate), rtol=0, atol=1e-4)


@pytest.mark.parametrize("kind", ["chained", "stale", "integer scale"])
def test_unusual_files_give_the_samples_that_python_reads(page, tmp_path, kind):
    speech = tone_speech("ab")
    if kind == "chained":
        content = write_wav(tmp_path / "a.ogg", speech, subtype="OPUS").read_bytes() * 2
    elif kind == "stale":
        content = bytearray(write_wav(tmp_path / "a.wav", speech).read_bytes())
        content[4:8], content[40:44] = (1036).to_bytes(4, "little"), (1000).to_bytes(4, "little")
    else:
        content = write_wav(tmp_path / "a.wav", speech * 32768, subtype="FLOAT").read_bytes()
    blob = f"new Blob([Uint8Array.from({list(content)})])"
    shown = samples_of(page, f"(await (await import('./js/audio/upload.js')).decodeFile({blob}, 9)).samples")
    np.testing.assert_allclose(shown, load_audio(content, RATE), rtol=0, atol=1e-4)


@pytest.mark.parametrize("rate", [44100, 48000])
def test_the_microphone_at_its_own_rate_with_no_request_after_loading(launch, host, tutor, syllables, tmp_path, rate):
    speech = np.pad(syllables("ma1 shi4"), RATE // 2)
    path = write_wav(tmp_path / "voice.wav", soxr.resample(speech, RATE, rate), rate)
    flags = ["--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"]
    with launch(*flags, f"--use-file-for-fake-audio-capture={path}%noloop") as browser:
        page, asked = browser.new_page(), []
        page.context.on("request", lambda request: asked.append(request.url))
        page.add_init_script(DEVICE % rate)
        page.goto(host.url)
        expect(page.locator("#tutor")).to_be_visible()
        assert not page.evaluate("crossOriginIsolated")  # so there is one thread
        loading = len(host.requests)
        type_text(page, "ma3 shi4")
        page.press("#record", "Enter")
        page.wait_for_function("() => document.getElementById('meter').value > 0.5")
        page.wait_for_function(f"() => parseFloat(document.getElementById('clock').textContent) > {len(speech) / RATE}")
        page.keyboard.press("Space")
        shown = last_result(page)

        assert page.evaluate("clip.rate") == rate
        assert_agree(shown, tutor.assess((samples_of(page, "clip.samples"), rate), "ma3 shi4"))
        assert [word["unit"]["errors"] for word in shown["words"]] == [["tone"], []]
        assert len(host.requests) == loading and all(url.startswith((host.url, "blob:")) for url in asked)


def test_a_wrong_tone_gets_a_hint_a_chart_and_a_record(page, syllables, tmp_path):
    page.evaluate("localStorage.clear()")
    shown = upload(page, "麻", write_wav(tmp_path / "take.wav", np.pad(syllables("ma4"), RATE)))
    card = page.locator("button.syllable")
    for words in ("má", "✗ Wrong", "Heard mà", "Tone 2 heard as tone 4: rise, don't fall."):
        expect(card).to_contain_text(words)
    heights = list(map(float, re.findall(r" ([\d.]+)", card.locator(".voice").get_attribute("d"))))
    assert np.mean(heights[-5:]) > np.mean(heights[:5]) + 10  # it falls

    page.evaluate("() => { AudioBufferSourceNode.prototype.start = (...times) => { window.played = times }; }")
    page.evaluate("() => { AudioBufferSourceNode.prototype.stop = () => {}; }")
    card.press("Enter")
    unit, (_, start, length) = shown["words"][0]["unit"], page.evaluate("played")
    assert start > 0.9 and [start, start + length] == pytest.approx([unit["start"], unit["end"]], abs=0.05)

    expect(page.locator("#weak li")).to_have_text(["tone 2missed 1 of 1"])
    assert page.evaluate("localStorage.length") == 1
    page.get_by_role("button", name="Clear", exact=True).click()
    assert page.locator("#weak li").count() == page.evaluate("localStorage.length") == 0


def test_a_reading_is_corrected_by_keyboard_and_then_scored(page, syllables, tmp_path):
    type_text(page, "银行")
    page.locator(".word").last.press("Enter")
    expect(page.locator("#readings")).to_contain_text("xíng")
    page.fill("#reading", "xing")
    page.keyboard.press("Enter")
    expect(page.locator("#reading-problem")).to_contain_text("with its tone")
    page.fill("#reading", "xing2")
    page.keyboard.press("Enter")
    expect(page.locator("#expected .pinyin")).to_have_text(["yín", "xíng"])
    expect(page.locator(".word").last).to_be_focused()
    page.set_input_files("#file", write_wav(tmp_path / "take.wav", syllables("yin2 xing2")))
    assert [word["unit"]["expected"] for word in last_result(page)["words"]] == ["yin2", "xing2"]

    page.select_option("#list", "j, q, x and ü")
    page.get_by_role("button", name="绿色").press("Enter")
    expect(page.locator("#expected .pinyin")).to_have_text(["lǜ", "sè"])
    expect(page.locator("#record")).to_be_focused()


def test_typed_markup_stays_text(page, syllables, tmp_path):
    markup = "<img src=x onerror=document.title=name><b>x</b>"
    upload(page, f"妈({markup})", write_wav(tmp_path / "take.wav", syllables("ma1")))
    page.locator(".word").last.click()
    for part in ("#expected", "#syllables", "#correction-word"):
        expect(page.locator(part)).to_contain_text(markup)
    page.keyboard.press("Escape")
    assert page.locator("main img, main b, dialog img").count() == 0 and page.title() == "Mandarin tutor"


def test_mistakes_are_explained(page, tmp_path):
    problem = page.locator("#problem")
    type_text(page, "ni hao")
    expect(page.locator("#text-note")).to_contain_text("has no tones")
    page.click("#record")
    expect(problem).to_contain_text("First type what you will say")
    type_text(page, "你好")
    page.click("#record")
    expect(problem).to_contain_text("The microphone is blocked")
    page.set_input_files("#file", write_wav(tmp_path / "long.wav", np.zeros(125 * 8000), 8000))
    expect(problem).to_contain_text("longer than 120 s")
    page.set_input_files("#file", __file__)
    expect(problem).to_contain_text("not an audio file")
    assert upload(page, "你好", write_wav(tmp_path / "click.wav", np.ones(9) / 2))["status"] == "no_speech"


def test_a_missing_file_is_explained_and_the_next_visit_needs_no_server(browser, host, site, tmp_path):
    with browser.new_page(viewport={"width": 320, "height": 640}) as page:
        page.goto((site / "index.html").as_uri())
        expect(page.locator("#loading-problem")).to_contain_text("from a web server")
        for host.lost, words in (("dom.js", "js folder"), ("lattice.js", "lattice.js"), (".onnx", "answered 404")):
            page.goto(host.url)
            expect(page.locator("#loading-problem")).to_contain_text(words)
        host.lost = None
        page.click("#retry")
        expect(page.locator("#offline")).to_contain_text("works offline")
        assert page.evaluate("document.getElementById('loading-bar').value") == 1

        host.stop()
        page.context.new_cdp_session(page).send("Network.clearBrowserCache")
        page.goto(host.url + "?again")
        expect(page.locator("#expected .pinyin")).to_have_text(["ní", "hǎo"])
        assert upload(page, "你好" * 9, write_wav(tmp_path / "beeps.wav", tone_speech("a.b")))["status"] != "ok"
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_the_tutor_command_serves_the_cached_site(site, cache_home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache_home))
    command = [sys.executable, "-m", "framework", "tutor", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert direct.open(url).read() == (site / "index.html").read_bytes()
            run("tutor", "--port", url.split(":")[2].strip("/")).refused("Choose another --port")
        finally:
            server.terminate()


def test_export_says_what_it_lacks(tone_model, tmp_path, monkeypatch):
    export = ["export", "--format", "web", "--output_dir", tmp_path / "site", "--model"]
    run(*export, tone_model).refused("needs a Mandarin pronunciation model")
    monkeypatch.setenv("PATH", "")
    run(*export, "mandarin-tutor").refused("npm is not installed")
    assert not (tmp_path / "site").exists()
