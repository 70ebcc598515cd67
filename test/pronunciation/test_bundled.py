"""The bundled models, on real speech where the corpora are there."""

import csv
import json

import numpy as np
import pytest
import torch

from framework import UserError, load
from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from framework.data.prepare import gather
from framework.data.silence import squeeze_silence
from framework.interop.sources import BUNDLED
from framework.models.storage import quantized, read_weights, write_weights
from framework.pronunciation.display import format_assessment
from framework.text.phonology import Unit
from helpers import RATE, ROOT, run, write_files, write_wav

KEYS = {"id", "status", "score", "text", "duration", "words", "added", "unknown_words", "ratings"}
TIME = np.arange(3 * RATE) / RATE
HISS = np.random.default_rng(0).normal(0, 0.1, len(TIME))
NOT_SPEECH = {
    "silence": 0 * TIME,
    "hiss": HISS,
    "rumble": np.cumsum(HISS) / 100,
    "hum": 0.3 * np.sin(2 * np.pi * 220 * TIME),
    "bursts": HISS * (TIME % 1 < 0.3),
    "a swell": HISS * (np.sin(np.pi * TIME / 3) ** 2 + 0.01),
    "a click": HISS[:100],
}


@pytest.fixture(scope="module")
def tutor():
    return load("mandarin-tutor")


@pytest.fixture(scope="module")
def scorer(english_model):
    return load("english-scorer")


@pytest.fixture(scope="module")
def say(corpora):
    def join(text):
        return np.concatenate([load_audio(corpora / f"audio-cmn/syllables/{s}.opus", RATE) for s in text.split()]), RATE

    return join


@pytest.fixture(scope="module")
def sentences(corpora):
    return [
        (load_audio(clip.audio, RATE), clip.text) for clip in gather([corpora / "commonvoice/zh-CN/dev.tsv"], 12)[0]
    ]


def units(result):
    return [unit for word in result["words"] for unit in word["units"]]


def scores(result):
    return np.array([unit["score"] for unit in units(result)])


@pytest.mark.parametrize(("name", "limit"), [("mandarin-tutor", 11e6), ("english-scorer", 10e6)])
def test_each_is_small_and_has_a_card(name, limit):
    assert sum(path.stat().st_size for path in (BUNDLED / name).iterdir()) <= limit
    assert "Limits" in (BUNDLED / name / "README.md").read_text()


def test_int8_storage_is_off_by_at_most_half_a_step(tmp_path):
    weights = {"matrix": torch.randn(64, 128) * torch.logspace(-3, 0, 64)[:, None], "bias": torch.randn(64)}
    write_weights(tmp_path / "w.safetensors", quantized(weights))
    restored = read_weights(tmp_path / "w.safetensors")
    assert torch.equal(restored["bias"], weights["bias"]) and (tmp_path / "w.safetensors").stat().st_size < 10_000
    assert ((restored["matrix"] - weights["matrix"]).abs().amax(1) <= weights["matrix"].abs().amax(1) / 253).all()


@pytest.mark.parametrize("name", NOT_SPEECH)
def test_silence_and_noise_are_no_speech(tutor, scorer, name):
    for model, text in ((tutor, "你好"), (scorer, "we call it bear")):
        result = model.assess((NOT_SPEECH[name], RATE), text)
        assert (result["status"], result["score"], result.keys()) == ("no_speech", 0, KEYS)


def test_the_command_and_its_mistakes(tmp_path, tone_model):
    path = write_wav(tmp_path / "me.wav", HISS)
    words = ["assess", "--model", "mandarin-tutor", path]
    assert run(*words, "--text", "你好").check().out == "me: no speech was heard (no_speech)\n"
    run(*words).refused("--text")
    run(*words, "--text", "ni hao").refused("no tones")
    run(*words, "--text", "hello!").refused("nothing to score", "hello")
    run(*words, "--text", "好" * 2001).refused("limit is 2000")
    run(*words, "--text", "你好", "--model", tone_model).refused("is a recogniser")
    write_files(tmp_path, wav_scp="a me.wav\nb gone.wav\nc me.wav\n", text="a 好\nb 好\nc ...\n")
    outcome = run("assess", "--model", "mandarin-tutor", tmp_path, "--format", "json").refused("b: ", "c: ", status=1)
    assert [result["id"] for result in outcome.json()] == ["a"]


def test_a_recording_over_the_limit_is_refused(tutor):
    with pytest.raises(UserError, match="longer than 120 s"):
        tutor.assess((np.tile(HISS, 41), RATE), "你好")


@pytest.mark.parametrize(
    ("said", "text", "errors"),
    [
        ("ma3", "马", [[]]),
        ("ma3", "mā", [["tone"]]),
        ("zi4", "至", [["initial"]]),
        ("ni2 hao3", "你好", [[], []]),
        ("ni2 hao3", "ni3 hao3", [[], []]),
        ("bu2 yao4", "不要", [[], []]),
        ("ta1 xue2 zhong4 wen2", "他学中文", [[], [], ["tone"], []]),
        ("ta1 xue2 wen2", "他学中文", [[], [], ["omitted"], []]),
    ],
)
def test_real_syllables(tutor, say, said, text, errors):
    result = tutor.assess(say(said), text)
    assert [unit["errors"] for unit in units(result)] == errors
    assert [unit["heard"] for unit in units(result) if unit["heard"]] == said.split()


@pytest.mark.parametrize(("said", "text"), [("ni2 hao3", "你好"), ("yin2 hang2", "银行！")])
def test_alignment_reads_hanzi_in_their_context(tutor, say, said, text):
    by_hanzi, by_pinyin = (tutor.align(say(said), written)["words"] for written in (text, said))
    assert [word["confidence"] for word in by_hanzi] == [word["confidence"] for word in by_pinyin]


@pytest.mark.parametrize(
    ("said", "text", "status"),
    [
        ("she4 she4", "谢谢", "ok"),
        ("ji1 dou4", "知道", "ok"),
        ("qu1 chu4", "出去", "ok"),
        ("xie4 xie4", "你好", "mismatch"),
    ],
)
def test_a_poor_attempt_at_a_short_word_is_scored_but_another_word_is_not(tutor, say, said, text, status):
    result = tutor.assess(say(said), text)
    assert result["status"] == status and result["score"] < 50 and all(unit["heard"] for unit in units(result))


def test_a_click_does_not_cost_a_quiet_recording_its_speech(sentences):
    speech = sentences[1][0] * 0.02 / np.abs(sentences[1][0]).max()
    clicked = np.concatenate([np.full(40, 0.95, np.float32), speech[40:]])
    assert len(squeeze_silence(clicked, RATE).samples) >= len(squeeze_silence(speech, RATE).samples)


def test_the_terminal_form_names_the_error_with_or_without_colour(tutor, say):
    result = tutor.assess(say("ta1 xue4"), "他学iPad")
    plain = format_assessment(result, colour=False)
    assert "✓ 他" in plain and "tone 2 (rising) heard as 4 (falling)" in plain and "not scored" in plain
    assert "\x1b" not in plain and "\x1b[31m  ✗ 学" in format_assessment(result, colour=True)


def test_spans_cover_their_syllables(tutor, say):
    first, second = (say(syllable)[0] for syllable in ("zhong1", "wen2"))
    speech = np.concatenate([first, second])
    for unit, part in zip(units(tutor.assess((speech, RATE), "中文")), (first, second), strict=True):
        inside = speech[int(unit["start"] * RATE) : int(unit["end"] * RATE)]
        assert (inside**2).sum() == pytest.approx((part**2).sum(), rel=0.1) and len(inside) < 0.8 * len(part)


@pytest.mark.parametrize("level", [0, 1e-4])
def test_silence_moves_the_times_and_barely_the_scores(tutor, sentences, level):
    pause = (level * np.random.default_rng(0).standard_normal(2 * RATE)).astype(np.float32)
    for speech, text in sorted(sentences, key=lambda sentence: len(sentence[1]))[-3:]:
        plain = tutor.assess((speech, RATE), text)
        for position, delay in ((0, 2), (int(plain["words"][3]["end"] * RATE), 2), (len(speech), 0)):
            paused = tutor.assess((np.insert(speech, position, pause), RATE), text)
            assert paused["score"] == pytest.approx(plain["score"], abs=4 if level else 0.5)
            assert paused["words"][-2]["start"] == pytest.approx(plain["words"][-2]["start"] + delay, abs=0.1)


def test_another_sentence_is_a_mismatch_and_half_of_the_right_one_is_not(tutor, sentences):
    for (speech, text), (_, other) in zip(sentences, sentences[1:], strict=False):
        assert tutor.assess((speech, RATE), other)["status"] == "mismatch"
        assert tutor.assess((speech, RATE), text + text)["status"] == "ok"


def test_a_long_recording_scores_as_its_sentences_do(tutor, sentences):
    apart = np.concatenate([scores(tutor.assess((speech, RATE), text)) for speech, text in sentences])
    speeches, texts = zip(*sentences, strict=True)
    assert tutor.assess((np.concatenate(speeches), RATE), "。".join(texts))["score"] == pytest.approx(
        apart.mean(), abs=6
    )


def test_english_guesses_a_word_names_one_that_it_cannot_and_scores_the_rest(scorer):
    clip = next(c for c in read_data_dir(ROOT / "egs/demo/asr/synthetic_speech/train") if c.text.startswith("set a"))
    result = scorer.assess(clip.audio, clip.text.replace("timer", "tymurr") + " λόγος")
    assert (result["status"], result["unknown_words"]) == ("ok", ["λόγος"])
    assert [word["score"] is None for word in result["words"]] == [False] * 6 + [True]
    assert [word["word"] for word in result["words"] if word["guessed"]] == ["tymurr"]
    assert "pronunciation guessed" in format_assessment(result, colour=False)
    assert result["score"] == pytest.approx(10 * result["ratings"]["total"], abs=0.1)


def test_english_for_a_class(scorer, tmp_path, monkeypatch):
    monkeypatch.setattr("framework.api.loading.load", lambda *_: scorer)
    clip = next(c for c in read_data_dir(ROOT / "egs/demo/asr/synthetic_speech/train") if c.text.startswith("set a"))
    write_wav(tmp_path / "ann.wav", load_audio(clip.audio, RATE))
    write_wav(tmp_path / "bob.wav", HISS[:RATE])
    command = ["assess", "--model", "english-scorer", "--text", clip.text + " please", tmp_path, "--format"]
    ann, bob = csv.DictReader(run(*command, "csv").check().out.splitlines())
    assert float(ann["score"]) == pytest.approx(10 * float(ann["total"]), abs=0.1) and "please" in ann["errors"]
    assert (bob["status"], bob["score"], bob["fluency"]) == ("no_speech", "", "")
    page = run(*command, "html").check().out
    assert page.count("<audio") == 2 and '✗ <bdi lang="en">please<' in page and "no speech was heard" in page


def test_recordings_that_are_scored_side_by_side_keep_their_order_and_results(tutor):
    speech = load_audio(read_data_dir(ROOT / "egs/demo/asr/synthetic_speech/train")[0].audio, RATE)
    clips = [(speech[: int(seconds * RATE)], RATE) for seconds in (0.6, 0.3, 0.5, 0.4)]
    alone, threads = [tutor.assess(clip, "好") for clip in clips], torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        together = tutor.assess(clips, "好")
    finally:
        torch.set_num_threads(threads)
    assert any(result["status"] == "ok" for result in alone)
    for one, other in zip(together, alone, strict=True):
        assert (one["duration"], one["status"]) == (other["duration"], other["status"])
        assert scores(one) == pytest.approx(scores(other), abs=0.11)


def test_english_on_a_native_reader(scorer, corpora):
    speech = load_audio(corpora / "long/lj001.opus", RATE)[int(9.655 * RATE) : int(11.555 * RATE)], RATE
    right = scorer.assess(speech, "in being comparatively modern")
    assert right["score"] > 70 and not any(unit["errors"] for unit in units(right))
    assert scorer.assess(speech, "IN BEING COMPARATIVELY MODERN.")["score"] == right["score"]
    changed = scorer.assess(speech, "in seeing comparatively modern")
    assert [(u["expected"], u["heard"], u["errors"]) for u in units(changed) if u["errors"]] == [
        ("S", "B", ["substituted"])
    ]
    skipped = scorer.assess(speech, "in being comparatively fresh modern")
    assert [unit["errors"] for unit in skipped["words"][3]["units"]] == [["omitted"]] * 4
    assert skipped["ratings"]["completeness"] <= 8 and skipped["score"] < right["score"] - 10
    assert scorer.assess(speech, "the quick brown fox jumps over a lazy dog")["status"] == "mismatch"


def test_english_catches_a_homograph_in_its_other_sense(scorer, corpora):
    speech = load_audio(corpora / "long/lj001.opus", RATE)[int(9.655 * RATE) : int(11.555 * RATE)], RATE
    text = "in being comparatively modern"
    words, recording = scorer.read(text), scorer.listen(speech)
    words[1].units[1] = Unit("IH", stress=1, in_other_sense=frozenset({"IY"}))
    being = scorer.report("me", text, words, recording, "alignments")["words"][1]
    assert (being["units"][1]["heard"], being["units"][1]["verdict"]) == ("IY", "wrong") and being["score"] < 85


def test_english_when_the_reader_stops_early(scorer, corpora):
    clip = read_data_dir(corpora / "librispeech-test-other")[2]
    whole = scorer.assess(clip.audio, clip.text)
    half = scorer.assess(clip.audio, clip.text + " when we walked back from church on that morning")
    assert half["score"] == pytest.approx(whole["score"] / 2, abs=8)
    assert [word["units"][0]["errors"] for word in half["words"]] == [[]] * 9 + [["omitted"]] * 9


def test_english_ranks_learners_as_the_experts_do(scorer, corpora):
    experts = json.loads((corpora / "speechocean762/resource/scores.json").read_text())
    clips = read_data_dir(corpora / "speechocean762/test")[::30]
    ours = [scorer.assess(clip.audio, clip.text)["score"] for clip in clips]
    assert np.corrcoef(ours, [experts[clip.id]["total"] for clip in clips])[0, 1] > 0.6
