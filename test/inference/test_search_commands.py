import sys

import numpy as np
import pytest
import soundfile

from framework import UserError, load
from framework.data.kaldi import read_values
from helpers import RATE, peak_megabytes, run, tone_speech, tone_text, train, write_files


@pytest.fixture(scope="module")
def joint_model(tones, tmp_path_factory):
    exp = tmp_path_factory.mktemp("joint")
    flags = ["--max_steps", 200, "--valid_interval", 200, "--batch_size", 8, "--optim_conf", "lr=5e-3"]
    decoder = ["--decoder", "transformer", "--decoder_conf", "{num_blocks: 1, linear_units: 48}"]
    train(tones, exp, *flags, *decoder, "--model_conf", "ctc_weight=0.7", "--specaug", "none").check()
    return exp


@pytest.mark.parametrize("search", ["beam", "rescore", "joint"])
def test_each_search_keeps_the_times_lists_runners_up_and_ignores_the_batch(joint_model, tones, search):
    words = ["transcribe", "--model", joint_model, tones / "valid", "--format", "json"]
    greedy = run(*words, "--search", "greedy").check().json()
    alone, together = (run(*words, "--search", search, "--nbest", 3, "--batch_size", n).check().json() for n in (1, 8))
    assert {result["id"]: result["text"] for result in together} == read_values(tones / "valid/text")
    for plain, one, other in zip(greedy, alone, together, strict=True):
        texts, scores = zip(*(entry.values() for entry in other["nbest"]), strict=True)
        assert other["words"] == plain["words"] and "nbest" not in plain
        assert texts[0] == other["text"] and len(set(texts)) == 3 and list(scores) == sorted(scores, reverse=True)
        assert {e["text"]: e["score"] for e in one["nbest"]} == pytest.approx(
            dict(zip(texts, scores, strict=True)), abs=2e-3
        )


@pytest.mark.parametrize("search", ["beam", "rescore", "joint"])
def test_each_search_takes_long_and_silent_audio(joint_model, search):
    text = tone_text(np.random.default_rng(0), 12)
    recognizer, speech = load(joint_model, window_seconds=2), (tone_speech(text), RATE)
    long, silent = recognizer.transcribe([speech, (np.zeros(5 * RATE), RATE)], search=search)
    assert long == recognizer.transcribe(speech, search="greedy") and long["text"] == text
    assert silent["text"] == ""


def test_hotwords_reach_both_commands_and_text_lists_the_n_best(tone_model, tmp_path):
    soundfile.write(tmp_path / "u.wav", tone_speech(".ab c."), RATE)
    words = ["transcribe", "--model", tone_model, tmp_path / "u.wav"]
    first, *others = run(*words, "--nbest", 10).check().out.splitlines()
    assert first == "u-1 ab c" and [line.split()[0] for line in others] == [f"u-{rank}" for rank in range(2, 11)]
    wanted = next(text for line in others if len((text := line.split(" ", 1)[1]).replace(" ", "")) >= 3)
    write_files(tmp_path, hotwords=wanted.upper(), wav_scp="u u.wav", text=f"u {wanted}")
    flags = ["--hotwords", tmp_path / "hotwords", "--hotword_weight", 5]
    assert run(*words, *flags).check().out == f"u {wanted}\n"
    assert wanted in run(*words, *flags, "--format", "srt").check().out
    compare = ["compare", "--models", tone_model, "--data", tmp_path, "--format", "json"]
    assert [run(*compare, *more).check().json()[0]["average"]["error_rate"] > 0 for more in ([], flags)] == [
        True,
        False,
    ]
    run(*compare, "--search", "joint").refused(str(tone_model), "no attention decoder")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--search", "rescore"], "no attention decoder"),
        (["--search", "greedy", "--lm", "x"], "--lm needs a beam search"),
        (["--lm_weight", 2], "no effect without --lm"),
        (["--hotwords", "Ada"], "there is no file Ada"),
        (["--nbest", 5, "--beam_size", 2], "at least --nbest"),
        (["--nbest", 2, "--format", "ctm"], "text or json"),
        (["--lm", "x", "--word_bonus", "nan"], "at most 20"),
    ],
)
def test_wrong_calls(tone_model, tones, flags, message):
    run("transcribe", "--model", tone_model, tones / "valid", *flags).refused(message)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hotword": ["a"]}, "'hotwords'"),
        ({"beam_size": 0}, "above 0"),
        ({"search": "bean"}, "'beam'"),
        ({"hotwords": {"a": 5}}, "no weights"),
        ({"hotwords": 5}, "list of strings"),
        ({"hotwords": "a b " * 99}, "no file"),
        ({"lm": 5}, "ARPA"),
    ],
)
def test_wrong_settings_in_python(tone_model, settings, message):
    with pytest.raises(UserError, match=message):
        load(tone_model).transcribe((tone_speech("a"), RATE), **settings)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_half_an_hour_of_doubtful_frames_takes_the_memory_of_a_minute():
    code = """
import numpy as np
from framework.inference.ctc.search import Emissions, Search, SearchOptions, TextCodec
codec = TextCodec(["<blank>", "<space>", *map(chr, range(0x4E00, 0x4E00 + 1000))])
second = np.full((25, 1002), -40, np.float32)
second[:, 0], second[5, :4] = 0, [-40, -40, -0.6, -0.8]
spans, _ = Search(codec, SearchOptions(hotwords=["丁"]))((Emissions(second.copy()) for _ in range({0})), 750)
assert [(span.token, span.start) for span in spans] == [(3, 5 + 25 * index) for index in range({0})]
"""
    assert peak_megabytes(code.format(1800)) < peak_megabytes(code.format(60)) + 30


def test_a_model_with_a_decoder_is_decoded_with_it_by_default(joint_model, tone_model):
    audio, model = (tone_speech("ab ca"), RATE), load(joint_model)
    scores = {
        search: model.transcribe(audio, nbest=2, search=search)["nbest"][0]["score"]
        for search in (None, "rescore", "beam")
    }
    assert scores[None] == scores["rescore"] != scores["beam"]
    assert model.transcribe(audio, nbest=2, ctc_weight=0.1)["nbest"][0]["score"] != scores[None]
    with pytest.raises(UserError, match="no attention decoder"):
        load(tone_model).transcribe(audio, ctc_weight=0.1)
