"""Requests share batches, and nothing else."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from safetensors.torch import load_file, save_file

import framework
from helpers import RATE, eventually, run, tone_speech, tone_text, train, write_wav, write_whisper

VERBOSE = {"response_format": "verbose_json", "timestamp_granularities[]": "word"}
SMALL_DECODER = ["--decoder_conf", "{num_blocks: 1, linear_units: 16}"]
FAMILIES = {
    "attention": ["--decoder", "transformer", *SMALL_DECODER, "--model_conf", "ctc_weight=0"],
    "ctc_attention": ["--decoder", "transformer", *SMALL_DECODER],
    "transducer": ["--model", "transducer", "--model_conf", "{predictor_size: 4, joint_size: 32}"],
    "paraformer": ["--model", "paraformer", *SMALL_DECODER],
}


def timed_words(result):
    return result["text"], [(word["word"], word["start"], word["end"]) for word in result["words"]]


def all_at_once(server, requests, route="transcriptions"):
    """The responses to (file, fields) pairs that all wait in the queue before any is run."""
    queue, release = server.service.queue, threading.Event()
    line = queue._lines[0]
    with ThreadPoolExecutor(len(requests) + 1) as pool:
        pool.submit(asyncio.run, queue.call(release.wait))
        eventually(lambda: line.running)
        responses = [pool.submit(server.post, route, file, **fields) for file, fields in requests]
        try:
            eventually(lambda: len(line.waiting) + sum(each.done() for each in responses) == len(requests))
        finally:
            release.set()
        return [response.result() for response in responses]


def metric(server, name, **labels):
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return sum(s.value for family in families for s in family.samples if s.name == name and s.labels == labels)


@pytest.fixture(scope="module")
def clips(tones):
    return sorted(tones.glob("valid/*.wav"))


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return write_wav(
        tmp_path_factory.mktemp("long") / "long.wav", tone_speech(tone_text(np.random.default_rng(0), 130))
    )


def test_waiting_requests_share_a_batch_and_get_the_commands_results(serve, tone_recognizer, tone_model, clips):
    server, expected = (
        serve(tone_recognizer),
        run("transcribe", "--model", tone_model, "--format", "json", *clips).json(),
    )
    *good, bad = all_at_once(server, [*((clip, VERBOSE) for clip in clips), (b"RIFF and no more", {})])
    assert [timed_words(response.json()) for response in good] == list(map(timed_words, expected))
    assert bad.status_code == 400
    # The other group is the job that held up the queue.
    assert [metric(server, f"speechtask_batch_requests_{name}") for name in ("count", "sum")] == [2, 1 + len(clips)]
    assert metric(server, "speechtask_requests_total", route="/v1/audio/transcriptions", status="200") == len(clips)
    assert metric(server, "speechtask_audio_seconds_total") == pytest.approx(sum(each["duration"] for each in expected))


def test_a_clip_that_crashes_the_model_spoils_no_other_in_its_batch(server, clips, tmp_path, monkeypatch):
    def pad_or_crash(pieces):
        assert all(len(piece.samples) != 12345 for piece in pieces)
        return pad(pieces)

    pad = server.service.predictor.batcher.pad
    monkeypatch.setattr(server.service.predictor.batcher, "pad", pad_or_crash)
    fatal = write_wav(tmp_path / "fatal.wav", tone_speech("abcab")[:12345])
    not_finite = write_wav(tmp_path / "nan.wav", np.full(RATE, np.nan), subtype="FLOAT")
    responses = all_at_once(server, [(path, {}) for path in (clips[0], fatal, not_finite, clips[1])])
    assert [response.status_code for response in responses] == [200, 500, 400, 200]


def test_short_requests_pass_a_long_one(server, clips, long_clip, monkeypatch):
    def pad_once_released(pieces):
        if len(pieces[0].samples) > 5 * RATE:
            has_begun.set()
            assert release.wait(30)
        return pad(pieces)

    has_begun, release, pad = threading.Event(), threading.Event(), server.service.predictor.batcher.pad
    monkeypatch.setattr(server.service.predictor.batcher, "pad", pad_once_released)
    with ThreadPoolExecutor() as pool:
        long = pool.submit(server.post, "transcriptions", long_clip)
        assert has_begun.wait(30)
        assert server.post("transcriptions", clips[0]).status_code == 200 and not long.done()
        release.set()
    assert long.result().json()["text"] == server.service.predictor.transcribe(long_clip)["text"]


@pytest.mark.parametrize("settings", [{}, {"beam_size": 2}])
def test_a_long_recordings_text_is_streamed_before_the_work_ends(
    serve, tone_recognizer, long_clip, monkeypatch, settings
):
    def pad_once_read(pieces):
        assert pieces[0].start < 40 * RATE or has_text.wait(30)
        return pad(pieces)

    expected, has_text = tone_recognizer.transcribe(long_clip, **settings)["text"], threading.Event()
    server, pad, events = serve(tone_recognizer, settings=settings), tone_recognizer.batcher.pad, []
    monkeypatch.setattr(tone_recognizer.batcher, "pad", pad_once_read)
    for event in server.openai.audio.transcriptions.create(model="any", file=long_clip, stream=True):
        has_text.set()
        events.append(event)
    assert "".join(event.delta for event in events[:-1]) == events[-1].text == expected


def assert_served_as_the_command_does(server, model, clips, long_clip):
    expected = run("transcribe", "--model", model, "--vad", "false", "--format", "json", *clips, long_clip).json()
    assert any(result["words"] for result in expected[:-1])
    responses = all_at_once(server, [(clip, VERBOSE) for clip in clips])
    assert [timed_words(response.json()) for response in responses] == list(map(timed_words, expected[:-1]))
    *deltas, done = server.openai.audio.transcriptions.create(model="any", file=long_clip, stream=True)
    assert len(deltas) > 1 and "".join(event.delta for event in deltas) == done.text == expected[-1]["text"]


@pytest.fixture(scope="module")
def several_windows(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("windows") / "z.wav", np.tile(tone_speech("ab c."), 31))


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(serve, tones, tmp_path, clips, several_windows, family):
    train(tones, tmp_path, *FAMILIES[family], "--max_steps", 1, "--join_seconds", 0).check()
    weights = load_file(path := tmp_path / "model/model.safetensors")
    if family == "transducer":  # untrained, it would write only blanks
        weights["transducer.output.bias"][0] -= 10
    save_file({name: tensor.clone() for name, tensor in weights.items()}, path)
    assert_served_as_the_command_does(serve(framework.load(tmp_path, vad=False)), tmp_path, clips[:3], several_windows)


def test_whispers_settings_stay_with_their_request(serve, tmp_path, clips, several_windows):
    write_whisper(tmp_path)
    recognizer = framework.load(tmp_path, vad=False)
    server, clip = serve(recognizer), clips[0]
    assert_served_as_the_command_does(server, tmp_path, clips[:3], several_windows)
    settings = [{}, {"language": "zh"}, {"language": "fa"}, {"language": "fa", "prompt": "a b"}] * 2
    expected = [timed_words(recognizer.transcribe(clip, **own)) for own in settings]
    assert len({text for text, _ in expected}) > 1
    *responses, unknown = all_at_once(server, [(clip, VERBOSE | own) for own in [*settings, {"language": "de"}]])
    assert [timed_words(response.json()) for response in responses] == expected and unknown.status_code == 400
    assert [response.json()["language"] for response in responses[1:3]] == ["chinese", "persian"]
    translation = server.openai.audio.translations.create(model="any", file=clip, response_format="verbose_json")
    assert (translation.text, translation.language) == (recognizer.transcribe(clip, translate=True)["text"], "english")


def test_alignment_assessment_and_prediction_are_the_commands(serve, server, tone_model, clips, monkeypatch):
    def predict(self, speech, lengths):
        return [{"samples": length} for length in lengths]

    clip = clips[0]
    text = server.post("transcriptions", clip).json()["text"]
    aligned = run("align", "--model", tone_model, "--text", text, clip).json()
    assert [server.post("alignments", clip, text=text).json()] == aligned

    monkeypatch.setattr(type(server.service.predictor.model), "predict", predict, raising=False)
    predictions = all_at_once(server, [(clip, {}) for clip in clips], "predictions")
    assert [response.json() for response in predictions] == run("predict", "--model", tone_model, *clips).json()

    assessed = run("assess", "--model", "mandarin-tutor", "--text", "你好", "--format", "json", clip).json()
    tutor = serve(framework.load("mandarin-tutor"))
    assert [tutor.post("assessments", clip, text="你好").json()] == assessed
    assert "nothing to score" in tutor.post("assessments", clip, text="!").json()["error"]["message"]

    listed = server.http.get("/openapi.json").json()["paths"]
    assert {f"/v1/audio/{name}" for name in ("alignments", "assessments", "predictions")} <= set(listed)
    assert server.http.get("/", follow_redirects=True).url.path == "/docs"
    assert "//" not in "".join(line for line in server.http.get("/docs").text.splitlines() if "src=" in line)
