import io
import itertools
import os
import queue
import re
import signal
import sys
import threading
import tracemalloc
import types

import av
import numpy as np
import pytest
import soxr
import torch

import framework
from framework import UserError
from framework.cli import live as live_command
from framework.data.audio import load_audio
from framework.data.kaldi import read_data_dir
from framework.data.live_input import pcm_pieces, read_pipe
from framework.inference.endpointing import Endpointer
from framework.inference.live import LiveRecognizer
from framework.inference.silero import CONTEXT, FRAME, load_silero
from framework.inference.vad import find_speech
from framework.utils.interruption import Interrupted, Interruption
from helpers import RATE, ROOT, run, run_doc_example, tone_speech, tone_text, write_wav

TALK = "..ab c" + "." * 8 + "cab" + "." * 8 + "b a"  # a dot is 0.2 s of silence
WAIT = 60  # seconds, which only a failing test takes


@pytest.fixture(scope="module")
def model(tone_model):
    return framework.load(tone_model, "cpu")


@pytest.fixture(scope="module")
def sentence():
    return load_audio(read_data_dir(ROOT / "egs/demo/asr/synthetic_speech/test")[0].audio, RATE)


def noise(seconds, level=0.001):
    return (level * np.random.default_rng(0).standard_normal(round(seconds * RATE))).astype(np.float32)


def utterances(samples, rate=RATE, pieces=1):
    endpointer = Endpointer(rate, 0.8, vad=True)
    ended = [utterance for piece in np.array_split(samples, pieces) for utterance in endpointer.push(piece)]
    return ended + endpointer.finish()


def finals(results):
    return [result for result in results if result["type"] == "final"]


def texts(results):
    return [result["text"] for result in finals(results)]


class Scripted(LiveRecognizer):
    """Has ``answer(samples, settings, interruption)`` give the text and the language, in place of the model."""

    def run_model(self, audio, settings, interruption):
        text, language = self.answer(audio.samples, settings, interruption)
        words = [dict(word=text, start=0, end=audio.duration(), confidence=1)] if text else []
        return dict(text=text, words=words, language=language)


def test_the_detector_gives_a_stream_the_probabilities_of_the_whole(sentence):
    frames = torch.from_numpy(np.tile(sentence, 8)).unfold(0, CONTEXT + FRAME, FRAME)[:425].numpy()
    state, parts = None, []
    for part in np.split(frames, range(5, len(frames), 5)):
        probabilities, state = load_silero().advance(part, state)
        parts.append(probabilities)
    # In the last half stretch, a stream has opened one more.
    np.testing.assert_allclose(np.concatenate(parts)[:340], load_silero()(frames)[:340], atol=1e-4, rtol=0)


@pytest.mark.parametrize(("rate", "gain", "pieces"), [(RATE, 1, 700), (RATE, 0.002, 1), (8000, 1, 9), (44100, 1, 90)])
def test_utterances_are_found_at_any_volume_and_rate_however_the_audio_is_cut(sentence, rate, gain, pieces):
    samples, length = noise(11), len(sentence) / RATE
    for start in (1, 7):
        samples[start * RATE :][: len(sentence)] += sentence
    samples = gain * soxr.resample(samples, RATE, rate)
    found = utterances(samples, rate, pieces)
    assert found == utterances(samples, rate)
    found = [each for each in found if each.is_certain or find_speech(each.samples, rate)]  # as the recogniser does
    assert [each.end / rate for each in found] == pytest.approx([1.2 + length, 7.2 + length], abs=0.4)
    for each, start in zip(found, (1, 7), strict=True):
        assert each.start / rate < start
        np.testing.assert_array_equal(each.samples, samples[each.start : each.end])


def test_speech_that_never_pauses_is_cut_where_it_is_quiet_and_none_is_lost(monkeypatch):
    monkeypatch.setattr(type(load_silero()), "advance", lambda self, frames, state: (np.ones(len(frames)), None))
    samples = noise(50, 0.1)
    for dip in (18.5, 37):
        samples[round((dip - 0.1) * RATE) : round((dip + 0.1) * RATE)] *= 0.1
    found = utterances(samples, pieces=50)
    assert [each.end / RATE for each in found] == pytest.approx([18.5, 37, 50], abs=0.1)
    np.testing.assert_array_equal(np.concatenate([each.samples for each in found]), samples)


@pytest.mark.parametrize("rate", [RATE, 48000])
def test_words_are_timed_from_the_beginning_of_the_stream(model, rate):
    samples = tone_speech(TALK, rate=rate)
    stereo = np.stack([samples * 2**15] * 2, axis=1).astype(np.int16)
    results = finals(LiveRecognizer(model, rate).transcribe(np.array_split(stereo, 77)))
    assert texts(results) == ["ab c", "cab", "b a"]
    words = [word for result in results for word in result["words"]]
    for word, said in zip(words, re.finditer("[abc]+ ?", TALK), strict=True):  # a space is a beep too
        assert (word["start"], word["end"]) == pytest.approx((0.2 * said.start(), 0.2 * said.end()), abs=0.15)
    assert (results[2]["start"], results[2]["end"]) == (words[3]["start"], words[4]["end"])


def test_a_long_run_of_words_loses_none(model):
    text = tone_text(np.random.default_rng(1), 50)
    heard = texts(LiveRecognizer(model, RATE, partials=False).transcribe([tone_speech(text)]))
    assert len(heard) > 1 and "".join(heard).replace(" ", "") == text.replace(" ", "")


def test_results_come_while_the_source_is_open_and_stop_ends_the_last_utterance(model):
    pieces, live = queue.Queue(), LiveRecognizer(model, RATE)
    results = live.transcribe(waiting(pieces))
    pieces.put(tone_speech(".abc ab"))
    partial = next(results)
    assert partial["type"] == "partial" and partial["text"].startswith("abc a")
    assert (partial["start"], partial["end"]) == pytest.approx((0.25, 1.4), abs=0.1)
    pieces.put(tone_speech("c.....ca b"))
    assert [next(results)["text"] for _ in range(2)] == ["abc abc", "ca b"]
    live.stop()
    assert texts(results) == ["ca b"]
    with pytest.raises(UserError, match="one source"):
        next(live.transcribe([]))


def waiting(pieces):
    while True:
        yield pieces.get(timeout=WAIT)


def test_a_partial_is_broken_off_and_the_head_start_becomes_the_final(model):
    pieces, live, calls = queue.Queue(), Scripted(model, RATE), []

    def answer(samples, settings, interruption):
        calls.append(interruption)
        if len(calls) == 1:  # a partial that would go on and on, while the speaker stops
            pieces.put(tone_speech("c..."))
            with interruption:
                for _ in range(WAIT * 1000):
                    torch.ones(1).neg()
                    threading.Event().wait(0.001)
        pieces.put(tone_speech("...."))
        return f"call {len(calls)}", None

    live.answer = answer
    pieces.put(tone_speech(".abc ab"))
    results = itertools.islice(live.transcribe(waiting(pieces)), 2)
    assert [(result["type"], result["text"]) for result in results] == [("partial", "call 2"), ("final", "call 2")]
    assert [interruption.is_set for interruption in calls] == [True, False]


def test_an_interruption_leaves_the_model_and_the_thread_as_they_were(model):
    audio, interruption = (tone_speech("abc"), RATE), Interruption()
    hook = model.model.ctc.register_forward_pre_hook(lambda *_: interruption.set())
    with hook, pytest.raises(Interrupted), interruption:
        model.transcribe(audio)
    assert torch.is_grad_enabled() and not torch.is_inference_mode_enabled()
    assert model.transcribe(audio)["text"] == "abc"


def test_partial_text_that_was_noise_is_taken_back(model):
    pieces, live, answers = queue.Queue(), Scripted(model, RATE), iter(["you"])
    live.answer = lambda *_: (next(answers, ""), None)
    pieces.put(tone_speech(".abc ab"))
    results = live.transcribe(waiting(pieces))
    assert next(results)["text"] == "you"
    live.stop()
    assert [(result["text"], result["words"]) for result in results] == [("", [])]


def test_noise_and_silence_never_reach_the_model_but_quiet_speech_does(tone_model, sentence):
    live = Scripted(framework.load(tone_model, "cpu", vad=True), RATE)
    live.answer = lambda *_: ("heard", None)
    pieces = [
        np.zeros(3 * RATE),
        noise(4, 0.1),
        tone_speech("abc cab"),
        noise(3, 1e-5),
        sentence * 0.003,
        noise(1, 1e-5),
    ]
    (final,) = finals(live.transcribe(pieces))
    assert final["end"] == pytest.approx(11.6 + len(sentence) / RATE, abs=0.4)


@pytest.mark.parametrize(("given", "used"), [(None, [None] * 5 + ["de"]), ("fr", ["fr"] * 6)])
def test_the_stream_keeps_to_a_language_once_it_leads(model, monkeypatch, given, used):
    monkeypatch.setattr(model.decoding, "settings", ("language",))
    live, asked = Scripted(model, RATE, language=given, partials=False), {}

    def answer(samples, settings, interruption):
        asked[samples.tobytes()] = settings["language"]
        return "word", "nl" if len(asked) == 2 else "de"

    live.answer = answer
    list(live.transcribe([tone_speech(("abc" * 4 + "." * 8) * 6)]))
    assert list(asked.values()) == used


def test_a_fault_in_the_source_comes_after_the_text_so_far(model):
    results = LiveRecognizer(model, RATE, partials=False).transcribe([tone_speech(".abc"), np.full(9, np.nan)])
    assert next(results)["text"] == "abc"
    with pytest.raises(UserError, match="NaN"):
        next(results)


def test_memory_does_not_grow_though_the_source_is_faster_than_the_model(model):
    live, piece, held = Scripted(model, 48000), tone_speech("abc......", rate=48000), []
    live.answer = lambda *_: (threading.Event().wait(0.03) or "abc", None)
    tracemalloc.start()
    for _ in live.transcribe(piece.copy() for _ in range(20)):
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(held) >= 20 and max(held) < 14 * piece.nbytes


def test_whisper_gives_the_text_of_quiet_speech_and_none_for_noise(hub_model, corpora):
    tiny = framework.load(hub_model("openai/whisper-tiny"), "cpu")
    japanese = load_audio(sorted((corpora / "commonvoice/ja").rglob("*.opus"))[0], RATE)
    others = [load_audio(sorted(folder.iterdir())[0], RATE) for folder in sorted(corpora.glob("esc10/*/"))[:4]]
    results = list(LiveRecognizer(tiny, RATE, partials=False).transcribe([japanese * 0.02, noise(2, 1e-5), *others]))
    assert [result["language"] for result in results] == ["ja"] and "\ufffd" not in results[0]["text"]
    assert results[0]["text"][:4] == tiny.transcribe((japanese, RATE))["text"][:4]


def encoded(samples, format_name, codec, rate=48000):
    class Pipe(io.BytesIO):
        seekable = staticmethod(lambda: False)

    with av.open(pipe := Pipe(), "w", format_name) as container:
        stream = container.add_stream(codec, rate, layout="stereo")
        frame = av.AudioFrame.from_ndarray(np.stack([samples] * 2), "fltp", "stereo")
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return pipe.getvalue()


@pytest.mark.parametrize(("format_name", "codec"), [("wav", "pcm_s16le"), ("mp3", "mp3"), ("webm", "libopus")])
def test_a_pipe_is_decoded_as_it_comes(format_name, codec):
    samples = tone_speech("abc ab" * 5, rate=48000)
    source = io.BytesIO(content := encoded(samples, format_name, codec))
    rate, pieces = read_pipe(types.SimpleNamespace(read=lambda size: source.read(min(size, 999))))
    assert rate == 48000 and source.tell() < len(content) / 4
    decoded = np.concatenate(list(pieces))
    assert len(decoded) == pytest.approx(len(samples), abs=0.06 * rate)
    assert decoded.std() == pytest.approx(samples.std(), rel=0.1)


def test_raw_samples_may_be_cut_at_any_byte():
    content = np.arange(-50, 50, dtype="<i2").tobytes()
    pieces = pcm_pieces(content[start : start + 7] for start in range(0, len(content), 7))
    assert np.concatenate(list(pieces)).tobytes() == content


@pytest.fixture
def piped(tone_model, tmp_path, monkeypatch):
    def run_live(content, *flags):
        (path := tmp_path / "input").write_bytes(content)
        with path.open() as file:
            monkeypatch.setattr(sys, "stdin", file)
            return run("transcribe", "--live", "--model", tone_model, *flags, "-")

    return run_live


def test_the_command_reads_standard_input(piped):
    samples = tone_speech(TALK, rate=48000)
    results = finals(piped(encoded(samples, "wav", "pcm_s24le"), "--format", "json").check().json())
    assert texts(results) == ["ab c", "cab", "b a"]
    raw = (samples * 2**15).astype("<i2").tobytes()
    lines = [f"[{result['start']:.2f} - {result['end']:.2f}] {result['text']}" for result in results]
    assert piped(raw, "--raw_rate", 48000).check().out.splitlines() == lines
    assert piped(raw, "--raw_rate", 48000, "--pause_seconds", 3).check().out.count("\n") == 1
    for content in (raw, b"", b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\ninput.wav\n"):
        piped(content).refused("--raw_rate", status=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--live a.wav", "takes no file"),
        ("--live --format srt", "text or json"),
        ("--live --output_file a.txt", "standard output"),
        ("--live --raw_rate 16000", "Add -"),
        ("--live --microphone 1 -", "not both"),
        ("--live --pause_seconds 800", "0.15 to 5"),
        ("--pause_seconds 1 a.wav", "without --live"),
        ("", "give --live"),
    ],
)
def test_mistakes_are_named_before_a_model_is_loaded(flags, message):
    run("transcribe", "--model", "missing", *flags.split()).refused(message)


def test_settings_that_do_not_suit_are_named_at_once(piped):
    piped(b"", "--raw_rate", 16000, "--translate").refused("does not apply to this model")
    piped(b"", "--raw_rate", 16000, "--nbest", 2).refused("--nbest")


@pytest.fixture
def microphone(monkeypatch):
    """A stand-in for sounddevice, whose one input plays ``samples`` and then stays open."""
    about = dict(index=0, name="USB mic", default_samplerate=48000.0, max_input_channels=1)
    module = types.ModuleType("sounddevice")
    module.__spec__, module.PortAudioError, module.open_streams = types.SimpleNamespace(), OSError, set()

    def query_devices(device=None, kind=None):
        if device not in (None, 0):
            raise ValueError(f"No input device matching {device!r}")
        return about if kind else [about]

    class InputStream:
        def __init__(self, callback, **_):
            self.callback = callback

        def start(self):
            module.open_streams.add(self)
            for piece in np.array_split(module.samples[:, None], 40):
                self.callback(piece, len(piece), None, None)

        def close(self):
            module.open_streams.remove(self)

    module.query_devices, module.InputStream = query_devices, InputStream
    module.samples = tone_speech(TALK, rate=48000)
    monkeypatch.setitem(sys.modules, "sounddevice", module)
    return module


def test_ctrl_c_ends_the_microphone_and_loses_nothing(microphone, tone_model, monkeypatch):
    usual, write = signal.getsignal(signal.SIGINT), live_command._print

    def write_and_interrupt(result, format_name):
        write(result, format_name)
        if (result["type"], result["text"]) == ("final", "ab c"):
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(live_command, "_print", write_and_interrupt)
    outcome = run("transcribe", "--live", "--model", tone_model).check()
    assert [line.partition("] ")[2] for line in outcome.out.splitlines()] == ["ab c", "cab", "b a"]
    assert not microphone.open_streams and signal.getsignal(signal.SIGINT) == usual
    run("transcribe", "--live", "--model", "missing", "--microphone", "headset").refused("'headset'", "0 (USB mic)")


def test_partial_text_fits_the_terminals_line(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "14")
    live_command._show_partial("今天天气很好 \x1b ok")
    live_command._show_partial("今天天气很好 ok")
    assert capsys.readouterr().err.split("\r\x1b[K") == ["", " \\u001b ok", "天气很好 ok"]


def test_the_examples_in_the_docs_run(microphone, tone_model, tmp_path):
    write_wav(tmp_path / "talk.wav", tone_speech(TALK))
    names = {"openai/whisper-base": tone_model, "talk.wav": tmp_path / "talk.wav"}
    lines = run_doc_example("live.md", "file.blocks(1600)", names).splitlines()
    assert [line.split(" ", 2)[2] for line in lines if line.startswith("final")] == ["ab c", "cab", "b a"]
    assert run_doc_example("live.md", "Microphone()", names) == "ab c\n"
