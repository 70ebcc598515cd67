import asyncio
import itertools
import json
import threading
import time
import types

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from framework.inference.live import LiveRecognizer
from framework.serving.queue import ModelQueue
from framework.utils.interruption import Interrupted, Interruption
from helpers import RATE, run_doc_example, tone_speech, write_wav

END = json.dumps({"type": "end"})


def pcm(text, rate=RATE):
    return (tone_speech(text, rate=rate) * 2**15).astype("<i2")


def open_stream(server, query=f"sample_rate={RATE}", **options):
    return connect(f"ws://127.0.0.1:{server.port}/v1/audio/stream?{query}", **options)


def until_closed(socket):
    """The messages that are still to come, and the close code."""
    messages = []
    try:
        while True:
            messages.append(json.loads(socket.recv(60)))
    except ConnectionClosed as closed:
        return messages, closed.rcvd.code


def finals(messages):
    return [message for message in messages if message["type"] == "final"]


def await_no_streams(server):
    deadline = time.monotonic() + 60
    while server.service.streams or any(thread.name == "live audio" for thread in threading.enumerate()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_streams_at_once_each_get_the_results_of_python(server, tone_recognizer):
    talks = {8000: pcm(".ab.......cc a", 8000), 44100: pcm("..cab......b", 44100)}
    with open_stream(server, "sample_rate=8000") as first, open_stream(server, "sample_rate=44100") as second:
        for socket, samples in zip((first, second), talks.values(), strict=True):
            for start in range(0, samples.nbytes, 9999):  # which cuts samples in two
                socket.send(samples.tobytes()[start : start + 9999])
            socket.send(END)
        for socket, (rate, samples) in zip((first, second), talks.items(), strict=True):
            messages, code = until_closed(socket)
            expected = finals(LiveRecognizer(tone_recognizer, rate).transcribe([samples]))
            assert (finals(messages), code) == (expected, 1000) and len(expected) == 2
    assert "speechtask_batch_requests_count 0" not in server.http.get("/metrics").text


def test_a_stopping_server_sends_the_last_utterance_however_long_that_takes(serve, tone_recognizer, monkeypatch):
    server, hours = serve(tone_recognizer), itertools.count(step=3600)
    with open_stream(server) as socket:
        socket.send(pcm(".abc ab.").tobytes())
        assert json.loads(socket.recv(60))["type"] == "partial"
        clock = types.SimpleNamespace(monotonic=lambda: next(hours))
        monkeypatch.setattr("framework.serving.server.time", clock)
        server.uvicorn.should_exit = True  # as SIGTERM does
        messages, code = until_closed(socket)
    assert ([final["text"] for final in finals(messages)], code) == (["abc ab"], 1001)


@pytest.mark.parametrize(
    ("query", "message", "cause"),
    [
        ("", None, "sample_rate: Field required"),
        ("sample_rate=16", None, "8000"),
        ("sample_rate=16000&model=other", None, "model"),
        ("sample_rate=16000&pause_seconds=nan", None, "0.15 to 5"),
        ("sample_rate=16000&prompt=hello", None, "does not apply"),
        ("sample_rate=16000", "UklGRg==", "binary"),
    ],
)
def test_mistakes_are_named(server, query, message, cause):
    with open_stream(server, query) as socket:
        if message:
            socket.send(message)
        (answer,), code = until_closed(socket)
    assert (answer["type"], code) == ("error", 1008) and cause in answer["error"]["message"]


def test_the_key_the_origin_and_the_limits_apply(serve, tone_recognizer, caplog):
    server = serve(tone_recognizer, api_key="secret", max_streams=1, idle_seconds=1)
    key = dict(additional_headers={"Authorization": "Bearer secret"})

    def refusal(**options):
        with pytest.raises(InvalidStatus) as refused, open_stream(server, **options):
            pass
        return refused.value.response.status_code

    assert (refusal(), refusal(origin="https://example.org", **key)) == (401, 403)
    with open_stream(server, subprotocols=["speechtask", "openai-insecure-api-key.secret"]) as socket:
        assert socket.subprotocol == "speechtask" and refusal(**key) == 429
        assert until_closed(socket) == ([], 1008)
    await_no_streams(server)
    with open_stream(server, **key) as socket, pytest.raises(ConnectionClosed):
        socket.send(bytes(5 << 20))
        socket.recv(60)
    await_no_streams(server)
    with open_stream(server, **key) as socket:  # a client that vanishes, with utterances waiting
        socket.send(pcm("abc......" * 9).tobytes())
        socket.close_socket()
    await_no_streams(server)
    assert not [record for record in caplog.records if record.name.startswith("framework")]


def test_partials_get_the_model_only_while_no_job_wants_it():
    queue, interruption = ModelQueue(has_workers=True, on_group=lambda size: None), Interruption()

    def try_spare_work():
        with pytest.raises(Interrupted), queue.while_idle(Interruption()):
            pass

    queue.start()
    with queue.while_idle(interruption):
        try_spare_work()
        assert not interruption.is_set
        asyncio.run(queue.call(int))
        assert interruption.is_set
    asyncio.run(queue.call(try_spare_work))
    queue.close()


def test_the_client_in_the_docs_runs(server, tmp_path):
    talk = write_wav(tmp_path / "talk.wav", tone_speech(".abc ab"))
    printed = run_doc_example("live.md", "websockets", {"localhost:8000": f"127.0.0.1:{server.port}", "talk.wav": talk})
    assert printed.splitlines()[-1] == "final abc ab"
