"""The tutor in each browser. Python is the oracle: both sides get the same texts and the same audio."""

import functools
import gzip
import json
import random
import subprocess
import sys
import urllib.request
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
import soxr
from pypinyin.constants import PHRASES_DICT, PINYIN_DICT
from selenium.webdriver import Keys

from framework.api.site_data import decoding_tables
from framework.data.audio import load_audio
from framework.data.prepare import gather
from framework.interop.sources import open_model
from framework.text.mandarin import Mandarin
from helpers import RATE, mandarin_as_the_page_shows, run, tone_speech, write_wav
from web.browsers import chromium_only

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
# A device whose own rate is given, which refuses any other as some versions of Firefox do.
DEVICE = """
window.RealContext ??= AudioContext;
const sampleRate = arguments[0];
window.AudioContext = class extends window.RealContext {
    constructor(options) {
        if (options?.sampleRate) throw new DOMException("another rate", "NotSupportedError");
        super({ sampleRate });
    }
};"""
python_reading = functools.cache(mandarin_as_the_page_shows)  # once for both browsers


@pytest.fixture(scope="session")
def sentences(corpora):
    return gather([corpora / "commonvoice/zh-CN/dev.tsv"], 12)[0]


def decode(page, content):
    call = "(await import('./js/audio/upload.js')).decodeFile(new Blob([Uint8Array.from(argument[0])]), 9, argument[1])"
    return page.samples(f"(await {call}).samples", [list(content), decoding_tables()])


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
    lists = page.evaluate("(await import('./js/practice/lists.js')).LISTS")
    texts = Path(__file__).with_name("texts.txt").read_text(encoding="utf-8").splitlines()
    texts += (practice := [text for own in lists for text in own["items"]])
    pieces = [*"你好一不儿嗯第行地长二十很的月𠀀〇 \n,.[]()'-:%01239年aeinrüǐxM", "ni3", "hǎo", "yi1", "bu4", "ng"]
    texts += ["".join(choose.choices(pieces, k=choose.randint(1, 9))) for _ in range(2000)]
    texts += ["".join(choose.choice(words)[: choose.randint(1, 5)] for _ in range(4)) for _ in range(1000)]
    texts += ["".join(choose.choices(characters, k=20)) for _ in range(100)]

    for text, shown in zip(texts, json.loads(page.evaluate(f"({READ_ALL})(argument)", texts)), strict=True):
        assert shown == python_reading(text), text
    assert all(Mandarin().tokenize(text) for text in practice)
    for text, note in lists[0]["items"].items():  # the tone pairs are what they claim to be, before sandhi
        tones = [token[-1] for token in Mandarin().tokenize(text)]
        assert tones == note.replace("light", "5").replace("3 + 3", "2 + 3").split(" · ")[0].split(" + ")


@pytest.mark.parametrize("rate", [8000, 22050, 44100, 48000])
def test_resampling_agrees_with_soxr(page, rate):
    noise = np.random.default_rng(0).normal(size=rate // 10).astype(np.float32)
    call = f"(await import('./js/audio/resample.js')).resample(Float32Array.from({noise.tolist()}), {rate}, {RATE})"
    # soxr works in stages, each of which drops what rings before the first sample.
    np.testing.assert_allclose(page.samples(call)[5:], soxr.resample(noise, rate, RATE)[5:], rtol=0, atol=0.005)


def test_pitch_follows_a_glide(page):
    call = """async () => {
        const phase = (t) => 2 * Math.PI * (120 * t + 50 * t * t);
        const voice = (t) => (t < 1 ? [1, 2, 3, 4].reduce((all, k) => all + Math.sin(k * phase(t)) / 9, 0) : 0);
        const samples = Float32Array.from({ length: 20000 }, (_, index) => voice(index / 16000));
        return (await import("./js/audio/pitch.js")).trackPitch(samples, 16000);
    }"""
    hertz = 100 * 2 ** (page.samples(f"Float32Array.from(await ({call})())") / 12)
    np.testing.assert_allclose(hertz[6:95], 120.5 + np.arange(6, 95), rtol=0.01)
    assert np.isnan(hertz[105:]).all()


@pytest.fixture(scope="session")
def scored_takes(tutor, sentences, tmp_path_factory):
    """Each with its text, its file and Python's result."""
    pause = np.random.default_rng(0).normal(0, 1e-4, 2 * RATE)
    clips = [load_audio(clip.audio, RATE) for clip in sentences]
    texts = [clip.text for clip in sentences]
    cases = [
        (clips[0], texts[0], RATE),
        (clips[1], "跑" + texts[1][1:4] + "狗" + texts[1][4:] + " OK", 44100),  # wrong, skipped and unknown
        (np.concatenate([0 * pause, clips[2], pause, clips[3], pause]), texts[2] + texts[3], 48000),
        (np.concatenate(clips[4:10]), "".join(texts[4:10]), RATE),  # more than one window
        (clips[10], texts[11], 22050),
        (100 * pause, texts[0], RATE),
    ]
    takes = []
    for samples, text, rate in cases:
        path = write_wav(tmp_path_factory.mktemp("take") / "take.wav", 0.8 * soxr.resample(samples, RATE, rate), rate)
        takes.append((text, path, tutor.assess(path, text)))
    return takes


@chromium_only
def test_uploaded_sentences_score_as_in_python(page, scored_takes):
    results = []
    for text, path, expected in scored_takes:
        assert_agree(shown := page.upload(text, path), expected)
        results.append(shown)
    assert [result["status"] for result in results] == ["ok"] * 4 + ["mismatch", "no_speech"]
    assert {"omitted", "initial"} <= {e for word in results[1]["words"][:-1] for e in word["unit"]["errors"]}
    page.expect("#result-title", ["No speech was heard"])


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
    assert_agree(first := page.upload("ma3 shi4", path), tutor.assess(path, "ma3 shi4"))
    assert str(page.upload("ma3 shi4", path)) == str(first)


def test_an_inverted_channel_scores_as_in_python(page, tutor, syllables, tmp_path):
    speech = syllables("ma1 shi4")
    path = write_wav(tmp_path / "inverted.wav", np.stack([speech, -speech], axis=1))
    assert_agree(page.upload("ma3 shi4", path), tutor.assess(path, "ma3 shi4"))


def test_ogg_opus_scores_as_in_python(page, tutor, sentences):
    for clip in sentences[:4]:
        assert_agree(page.upload(clip.text, clip.audio.location), tutor.assess(clip.audio, clip.text))


@pytest.mark.parametrize(("rate", "channels", "bits"), [(8000, 1, 9), (16000, 1, 16), (24000, 2, 200), (48000, 6, 200)])
def test_ogg_opus_gives_the_samples_that_python_reads(page, tmp_path, rate, channels, bits):
    with av.open(str(path := tmp_path / "a.opus"), "w") as file:
        stream = file.add_stream("libopus", rate, layout={1: "mono", 2: "stereo", 6: "5.1"}[channels])
        stream.bit_rate = 1000 * bits
        frame = av.AudioFrame.from_ndarray(tone_speech("ab c")[None, :-77], "flt", "mono")
        frame.rate = RATE
        file.mux(stream.encode(frame) + stream.encode(None))
    shown = decode(page, path.read_bytes())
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
    shown = decode(page, content)
    np.testing.assert_allclose(shown, load_audio(content, RATE), rtol=0, atol=1e-4)


@pytest.mark.parametrize("rate", [44100, 48000])
def test_the_microphone_at_its_own_rate_with_no_request_after_loading(page, host, tutor, syllables, rate):
    assert not page.evaluate("crossOriginIsolated")  # so there is one thread
    page.driver.execute_script(DEVICE, rate)
    loading = len(host.requests)
    with page.requests() as asked:
        page.type("ma3 shi4")
        for _ in range(4):  # sound goes by in real time, and a busy machine can lose some of it
            page.record(soxr.resample(np.pad(syllables("ma1 shi4"), RATE // 2), RATE, rate), rate)
            page.focused().send_keys(Keys.SPACE)
            shown = page.result()
            assert page.evaluate("clip.rate") == rate
            assert_agree(shown, tutor.assess((page.samples("clip.samples"), rate), "ma3 shi4"))
            if (errors := [word["unit"]["errors"] for word in shown["words"]]) == [["tone"], []]:
                break
        assert errors == [["tone"], []]
        page.click(".syllable button", "You, corrected")

    assert all(url.startswith("blob:") for url in asked)
    # A browser looks for a newer service worker, and for the tab's icon, when it pleases.
    assert [path for path in host.requests[loading:] if not path.endswith(("/offline.js", "/icon.svg"))] == []


@chromium_only
def test_a_missing_file_is_explained(page, other_host, site):
    with page.new_tab():
        page.driver.get((site / "index.html").as_uri())
        page.expect("#loading-problem", "from a web server")
        other_host.lost = "dom.js"
        page.driver.get(other_host.url)
        page.expect("#loading-problem", "js folder")
        for other_host.lost, words in (("lattice.js", "lattice.js"), (".onnx", "answered 404")):
            page.click("#retry")
            page.expect("#loading-problem", words)


def test_the_credits_are_legible_from_a_server_that_names_no_encoding(page, host, site):
    credits = (site / "credits.txt").read_text(encoding="utf-8-sig")
    assert not credits.isascii()
    with page.new_tab():
        page.driver.get(host.url + "credits.txt")
        assert page.evaluate("document.body.textContent").split() == credits.split()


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
