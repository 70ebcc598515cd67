"""Whisper's search and its parts, on models with random weights."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import framework
from framework import UserError
from framework.decoders.whisper_search import Search
from framework.inference.batching import GuessedAudio
from framework.inference.whisper.language import in_one_script
from framework.inference.whisper.loops import find_loop
from framework.inference.whisper.passages import Heard, _filled, _Skipped
from framework.inference.whisper.prompts import is_confirmed, shared_run
from framework.inference.word_times import _monotonic_path, find_sounds, timed_words
from framework.text.scripts import join_texts
from helpers import RATE, WHISPER_SHAPES, run, tone_speech, torchrun, whisper_features, write_wav, write_whisper

CLIPS = [tone_speech(text) for text in ("ab", "cab abc", "c c", "bbb.a", "a.c.b.a.c", "cc")]


@torch.no_grad()
def search(model, clips, prompt=(), end_bias=0.0, guess=(), **settings):
    def favour_the_end(logits, written):
        logits[:, model.codec.end_id] += end_bias * written

    speech = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, clips)), batch_first=True)
    frames = model.encode(speech, torch.tensor(list(map(len, clips))))
    cache = model.decoder.new_cache(*frames, model.alignment_heads)
    searcher = Search(model.decoder, model.codec, [*model.text_filters(), favour_the_end], **settings)
    prefixes, stop_rules = [[*prompt, *model.prefix("en")]] * len(clips), [lambda tokens: False] * len(clips)
    return [result.best for result in searcher(cache, prefixes, stop_rules, guess)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_whisper(folder := tmp_path_factory.mktemp("whisper"))
    return folder


@pytest.mark.parametrize("shape", WHISPER_SHAPES)
def test_greedy_tokens_are_those_of_transformers(tmp_path, shape):
    theirs = write_whisper(tmp_path, **WHISPER_SHAPES[shape])
    model = framework.load(tmp_path, device="cpu").model
    task = dict(language="en", task="transcribe") if model.multilingual else {}
    expected = theirs.generate(whisper_features(theirs, CLIPS[:3]), **task).tolist()
    for ours, tokens in zip(search(model, CLIPS[:3]), expected, strict=True):
        assert len(ours.tokens) > 1 and list(ours.tokens) == [token for token in tokens if token != model.codec.end_id]


@torch.no_grad()
def plain_beam_search(model, clip, size, end_bias):
    """With no cache and no batch."""
    frames, end = model.encode(torch.from_numpy(clip)[None], torch.tensor([len(clip)])), model.codec.end_id
    beam, finished = [(0.0, [])], []
    while len(finished) < size:
        ranked = []
        for score, tokens in beam:
            logits = model.decoder(*frames, torch.tensor([model.prefix("en") + tokens]))[0, -1]
            logits[end] += end_bias * len(tokens)
            logits[[*model.suppress_tokens, *(() if tokens else model.begin_suppress_tokens)]] = -torch.inf
            ranked += [(score + value, [*tokens, token]) for token, value in enumerate(logits.log_softmax(0).tolist())]
        beam = []
        for score, tokens in sorted(ranked, reverse=True):
            if size not in (len(beam), len(finished)):
                (finished if tokens[-1] == end else beam).append((score, tokens))
    return max(finished, key=lambda entry: entry[0] / len(entry[1]))[1][:-1]


def test_the_batched_beam_finds_what_a_plain_one_does(folder):
    model = framework.load(folder, device="cpu").model
    found = [list(best.tokens) for best in search(model, CLIPS, end_bias=0.4, beam_size=3)]
    assert found == [plain_beam_search(model, clip, 3, 0.4) for clip in CLIPS]
    assert len(set(map(len, found))) > 1


@pytest.mark.parametrize(
    ("pad_input", "settings"), [(True, {}), (False, {}), (False, {"beam_size": 3}), (False, {"temperature": 0.6})]
)
def test_a_clip_is_searched_in_a_batch_as_it_is_alone(folder, pad_input, settings):
    model = framework.load(folder, device="cpu").model
    model.pad_input = pad_input
    settings = settings | dict(prompt=[model.codec.previous_id, 70, 71], end_bias=0.25)
    together = search(model, CLIPS, **settings)
    assert len({len(best.tokens) for best in together}) > 1  # so rows left the batch
    for clip, best in zip(CLIPS, together, strict=True):
        (alone,) = search(model, [clip], **settings)
        assert alone.tokens == best.tokens
        torch.testing.assert_close(alone.queries, best.queries, rtol=0, atol=1e-3)


@given(st.integers(1, 4), st.integers(0, 4), st.integers(0, 1000))
def test_the_path_is_the_best_of_all(rows, spare, seed):
    weights = np.random.default_rng(seed).random((rows, frames := rows + spare))
    paths = [
        [(first, end - 1) for first, end in itertools.pairwise([0, *cuts, frames])]
        for cuts in itertools.combinations(range(1, frames), rows - 1)
    ]
    scores = [sum(weights[row, first : last + 1].sum() for row, (first, last) in enumerate(path)) for path in paths]
    assert _monotonic_path(weights) == paths[np.argmax(scores)]


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        ([" Well", ",", ' "', "it", "'s", " 3", ".", "5", '."'], ["Well,", "\"it's", '3.5."']),
        ([" ¿", "Qué", "?", " «", " Oui", " »", " !", " -", " Non"], ["¿Qué?", "« Oui » ! -", "Non"]),
        (["", "", "鼹", "鼠", "，", "「", "用", "iPhone", "」。"], ["鼹", "鼠，", "「用", "iPhone」。"]),
        ([" कि", "ताब", " है", "।"], ["किताब", "है।"]),
        ([" ...", " ♪"], []),
    ],
)
def test_punctuation_goes_with_its_word(texts, words):
    timed = timed_words(texts, [1.0] * len(texts), np.arange(len(texts)) * 0.3, np.array([[0.0, 9.0]]))
    assert [word["word"] for word in timed] == words


def test_words_leave_pauses_out_and_count_each_byte_of_a_character():
    sounds = find_sounds(tone_speech("..a.....b.."), RATE)
    first, second = timed_words(["", "鼹", "。", "鼠"], [0.2, 0.4, 0.0, 1.0], np.array([0.5, 0.54, 1.1, 1.7]), sounds)
    times = [word[edge] for word in (first, second) for edge in ("start", "end")]
    assert times == pytest.approx([0.44, 0.56, 1.64, 1.76], abs=0.03)
    assert (first["confidence"], second["confidence"]) == (0.3, 1.0)


@given(st.lists(st.tuples(st.sampled_from([" a", "b", ",", "", "字", " ("]), st.floats(0, 0.5)), max_size=12))
def test_words_follow_each_other_and_lose_no_text(tokens):
    texts, times = [text for text, _ in tokens], np.cumsum([gap for _, gap in tokens])
    words = timed_words(texts, [1.0] * len(texts), times, np.array([[0.2, 0.9], [1.5, 2.0]]))
    assert all(0 <= word["start"] < word["end"] for word in words)
    assert all(before["end"] <= after["start"] for before, after in itertools.pairwise(words))
    assert not words or "".join(word["word"] for word in words).replace(" ", "") == "".join(texts).replace(" ", "")


def test_a_loop_is_a_repetition_that_there_was_no_time_for():
    tokens = [9, *[1, 2, 3] * 5, 8]
    said = np.arange(18) * 0.2
    assert find_loop(tokens, said, has_ended=True) is None
    assert find_loop(tokens, np.minimum(said, 0.8) + said / 10, has_ended=True) == (1, 16, 3)
    assert find_loop(tokens[:-1], said[:-1], has_ended=False) == (1, 16, 3)


def test_chinese_comes_in_one_script():
    assert in_one_script(["頭", "", "发很", "乾淨", " ok"], "zh") == ["头", "", "发很", "干净", " ok"]
    assert in_one_script(["头", "发", "发", "现"], "zh-TW") == ["頭", "髮", "發", "現"]
    assert in_one_script(["萬里", "長城", "干擾", "製", "图"], "zh-TW") == ["萬里", "長城", "干擾", "製", "圖"]
    assert in_one_script(["東", "国"], "ja") == ["東", "国"]


@pytest.mark.parametrize(
    ("text", "more", "expected"),
    [
        (["Good", "morning,", "sir."], ["all", "of", "you"], "Good morning, all of you sir."),
        (["Good", "morning,", "sir."], ["Good", "mourning"], "Good morning, sir."),  # it was only timed early
        (["你", "好，", "吗"], ["他", "们"], "你好，他们吗"),
    ],
)
def test_a_gap_between_words_is_filled_once(text, more, expected):
    def heard(texts, starts):
        words = [dict(word=word, start=start, end=start + 0.5) for word, start in zip(texts, starts, strict=False)]
        return Heard(join_texts(texts), words, "en")

    filled = _filled(heard(text, [0, 0.5, 4]), heard(more, [0.5, 1, 2.8]), _Skipped(1.0, 4.0, is_doubtful=False))
    assert filled.text == join_texts(word["word"] for word in filled.words) == expected
    assert all(before["end"] <= after["start"] for before, after in itertools.pairwise(filled.words))


def test_pieces_are_joined_as_their_script_is_written():
    assert join_texts(["你好 世界", "", "再见。", "好", "OK.", "Bye"]) == "你好 世界再见。好 OK. Bye"


def test_only_what_is_also_heard_without_the_prompt_may_repeat_it():
    prompt = "Kubernetes, Grafana, Prometheus."
    assert shared_run("Kubernetes.", prompt) and is_confirmed("Kubernetes.", "Cooper Netties", prompt)
    assert not is_confirmed("Kubernetes, Grafana.", "Thank you.", prompt)
    said = "We moved the whole of the service over last week, and it has run well since."
    assert not shared_run(said, prompt) and not is_confirmed(f"{prompt} {said}", said, prompt)


def test_long_audio_is_cut_to_the_window_and_batches_change_nothing(folder):
    clips = [(clip, RATE) for clip in (np.concatenate(CLIPS * 2), *CLIPS[:2], np.zeros(RATE, np.float32))]
    together = framework.load(folder, device="cpu").transcribe(clips, prompt="ab")
    alone = framework.load(folder, device="cpu", batch_size=1).transcribe(clips, prompt="ab")
    assert [(r["text"], r["language"]) for r in together] == [(r["text"], r["language"]) for r in alone]
    assert together[0]["words"][-1]["start"] > 6 and together[0]["language"] in ("en", "zh", "fa")
    assert (together[-1]["text"], together[-1]["language"]) == ("", None)


def test_what_whisper_cannot_do_is_named(folder, tmp_path):
    clip = write_wav(tmp_path / "a.wav", CLIPS[0])
    for flags, message in (
        (["--language", "de"], "does not know the language 'de'. It has en, fa, zh"),
        (["--language", "cn"], "Did you mean 'zh'"),
        (["--search", "joint"], "greedy and beam"),
        (["--beam_size", 100], "at most 64"),
        (["--nbest", 2], "--nbest does not apply"),
    ):
        run("transcribe", "--model", folder, clip, *flags).refused(message)
    for name, meant in (("tiny.en", "tiny.en"), ("whisper-large-v3", "large-v3"), ("turbo", "large-v3-turbo")):
        run("transcribe", "--model", name, clip).refused(f"Did you mean 'openai/whisper-{meant}'")
    run("align", "--model", folder, clip, "--text", "ab", "--language", "de").refused("does not know the language")
    run("transcribe", "--model", folder, "--translate", clip, "--language", "fa").check()
    with pytest.raises(UserError, match="room for 19"):
        framework.load(folder).transcribe(clip, hotwords=["abc"] * 10)
    write_whisper(tmp_path / "english", languages=())
    english = ["transcribe", "--model", tmp_path / "english", clip, "--format", "json"]
    assert run(*english, "--language", "en-GB").json()[0]["language"] == "en"
    run(*english, "--language", "fa").refused("only transcribes 'en'")
    run(*english, "--translate").refused("only transcribes 'en'")


@pytest.mark.parametrize("end_bias", [0.0, 0.4])  # without it, the text fills the decoder
def test_a_guess_changes_only_the_number_of_steps(folder, monkeypatch, end_bias):
    model, steps = framework.load(folder, "cpu").model, []
    run_step = model.decoder.run_step
    monkeypatch.setattr(model.decoder, "run_step", lambda *args: steps.append(1) or run_step(*args))
    (plain,) = search(model, CLIPS[1:2], end_bias=end_bias)
    right, counts = list(plain.tokens), [len(steps)]
    for guess in (right * 2, right[:4] + [9, 9] + right[5:], right[::-1], [9]):
        steps.clear()
        (guessed,) = search(model, CLIPS[1:2], end_bias=end_bias, guess=guess)
        assert guessed.tokens == plain.tokens and guessed.log_probs == pytest.approx(plain.log_probs, abs=1e-3)
        torch.testing.assert_close(guessed.queries, plain.queries, atol=1e-3, rtol=0)
        counts.append(len(steps))
    assert counts[1] <= 4 < counts[0] == counts[-1] == max(counts)


def test_an_onnx_export_and_two_ranks_give_the_same_text(folder, tmp_path):
    for number, clip in enumerate(CLIPS[:3]):
        write_wav(tmp_path / f"in/{number}.wav", clip)
    expected = run("transcribe", "--model", folder, tmp_path / "in").check().out
    assert len(expected.split()) > 3
    run("export", "--model", folder, "--format", "onnx", "--output_dir", tmp_path / "onnx").check()
    exported = framework.load(tmp_path / "onnx")
    text = exported.transcribe((CLIPS[1], RATE))["text"]
    assert exported.transcribe(GuessedAudio(CLIPS[1], RATE, text))["text"] == text
    words = ["transcribe", "--model", tmp_path / "onnx", tmp_path / "in", "--output_file", tmp_path / "hyp"]
    torchrun("-m", "framework", *words).check()
    assert (tmp_path / "hyp").read_text("utf-8") == expected


def test_a_language_given_to_load_holds_until_a_call_names_another(folder):
    clip, plain = (CLIPS[1], RATE), framework.load(folder)
    for language in ("zh", "fa"):
        model = framework.load(folder, language=language)
        assert model.transcribe(clip) == plain.transcribe(clip, language=language)
        assert model.transcribe(clip)["language"] == language
        assert model.transcribe(clip, language="auto") == plain.transcribe(clip)


def test_compare_tells_the_model_its_language(folder, tones, tone_model):
    run("compare", "--models", tone_model, folder, "--data", tones / "valid", "--language", "de").refused("'de'")


def test_a_ctc_model_takes_its_own_language_and_no_other(tone_model):
    model, clip = framework.load(tone_model), (CLIPS[1], RATE)
    assert model.transcribe(clip, language="es") == model.transcribe(clip) | {"language": "es"}
    model.codec.cleaner.language = "es"
    assert model.transcribe(clip, language="es-MX")["text"] == "cab abc"
    for settings, message in (({"language": "de"}, "only transcribes 'es'"), ({"translate": True}, "does not apply")):
        with pytest.raises(UserError, match=message):
            model.transcribe(clip, **settings)
