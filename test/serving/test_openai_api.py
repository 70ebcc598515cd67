"""OpenAI's audio API, through the official client. Its types are generated from the API's spec."""

import json

import openai
import pytest
from openai.types import ErrorObject
from openai.types.audio import Transcription, TranscriptionVerbose

from helpers import run, tone_speech, write_wav


@pytest.fixture(scope="module")
def sentences(tmp_path_factory):
    return write_wav(tmp_path_factory.mktemp("clips") / "two.wav", tone_speech(f"ab ca{' ' + '.' * 7}cb a bc"))


def test_every_format_has_the_commands_result(server, tone_model, sentences):
    def create(**fields):
        return server.openai.audio.transcriptions.create(model="whisper-1", file=sentences, **fields)

    def command(name):
        return run("transcribe", "--model", tone_model, sentences, "--format", name).check().out

    expected = json.loads(command("json"))
    assert expected["text"] == "ab ca cb a bc"
    assert Transcription.model_validate(server.post("transcriptions", sentences).json()).text == expected["text"]
    assert create(temperature=0.2, language="en", prompt="").text == expected["text"]
    assert create(response_format="text") == expected["text"] + "\n"
    assert [create(response_format=name) for name in ("srt", "vtt")] == [command("srt"), command("vtt")]
    events = list(create(stream=True))
    assert [event.type for event in events] == ["transcript.text.delta", "transcript.text.done"]
    assert events[0].delta == events[1].text == expected["text"]

    verbose = create(response_format="verbose_json", timestamp_granularities=["word", "segment"], language="de")
    verbose, words = TranscriptionVerbose.model_validate(verbose.to_dict(), strict=True), expected["words"]
    assert (verbose.language, verbose.duration) == ("german", expected["duration"])
    assert [word.to_dict() for word in verbose.words] == words
    assert [(segment.text, segment.start, segment.end) for segment in verbose.segments] == [
        ("ab ca", words[0]["start"], words[1]["end"]),
        (" cb a bc", words[2]["start"], words[4]["end"]),
    ]
    plain = create(response_format="verbose_json")
    assert plain.words is None and len(plain.segments) == 2


def test_the_model_is_listed_and_no_other_is_found(server):
    assert [model.id for model in server.openai.models.list()] == ["test-model"]
    assert server.openai.models.retrieve("test-model").object == "model"
    with pytest.raises(openai.NotFoundError):
        server.openai.models.retrieve("openai/whisper-tiny")


@pytest.mark.parametrize(
    ("route", "fields", "param", "phrase"),
    [
        ("transcriptions", {"response_format": "diarized_json"}, "response_format", "'verbose_json'"),
        ("transcriptions", {"temperature": "7"}, "temperature", "1"),
        ("transcriptions", {"include[]": "logprobs"}, "include", "confidence"),
        ("transcriptions", {"stream": "true", "response_format": "srt"}, "stream", "json or text"),
        ("transcriptions", {"stream": "true", "language": "english"}, "language", "Did you mean 'en'"),
        ("transcriptions", {"prompt": "Hello."}, "prompt", "does not apply"),
        ("transcriptions", {"audio_track": "3"}, "file", "no audio track 3"),
        ("translations", {}, "translate", "does not apply"),
        ("alignments", {}, "text", "required"),
        ("assessments", {"text": "a"}, None, "cannot assess"),
        ("predictions", {}, None, "cannot predict"),
    ],
)
def test_a_mistake_is_explained_in_openais_shape(server, clip, route, fields, param, phrase):
    response = server.post(route, clip, **fields)
    error = ErrorObject.model_validate(response.json()["error"])
    assert (response.status_code, error.type, error.param) == (400, "invalid_request_error", param)
    assert phrase in error.message and "--" not in error.message
