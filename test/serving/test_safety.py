"""Who is let in, the limits, and what a server keeps. Every address here is one that the test itself listens on."""

import gc
import http.server
import logging
import socket
import tempfile
import threading
import urllib.parse

import httpx
import numpy as np
import openai
import pytest
from fastapi import APIRouter, WebSocket
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from framework.data.decoding.ffmpeg import FfmpegDecoder
from framework.inference.batching import WatchedAudio
from framework.serving import app
from helpers import RATE, eventually, run, tone_speech, write_wav
from media import write_media

KEY = "secret-key"


def code(response):
    return response.status_code, response.json()["error"]["code"]


def begin_upload(server, content, share=1.0, **fields):
    """A connection on which so much of a request's body has been sent."""
    request = httpx.Request("POST", "http://localhost", files={"file": content}, data=fields)
    head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
    connection, body = socket.create_connection(("127.0.0.1", server.port), timeout=30), request.read()
    connection.sendall(f"POST /v1/audio/transcriptions HTTP/1.1\r\n{head}\r\n".encode())
    connection.sendall(body[: int(share * len(body))])
    return connection


@pytest.fixture
def echo(monkeypatch):
    """Opens a WebSocket to a route that has no checks of its own."""
    router = APIRouter()

    @router.websocket("/echo")
    async def repeat(websocket: WebSocket):
        await websocket.accept()
        async for text in websocket.iter_text():
            await websocket.send_text(text)

    monkeypatch.setattr(app, "ROUTERS", [*app.ROUTERS, router])

    def open_socket(server, host="localhost", **options):
        return connect(f"ws://{host}/echo", sock=socket.create_connection(("127.0.0.1", server.port)), **options)

    return open_socket


def handshake_status(*args, opener, **options):
    try:
        with opener(*args, **options) as websocket:
            websocket.send("hello")
            return 101 if websocket.recv(30) == "hello" else None
    except InvalidStatus as refusal:
        return refusal.response.status_code


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.example.org"])
def test_any_address_but_loopback_needs_a_key(host, monkeypatch):
    monkeypatch.setenv("SPEECHTASK_API_KEY", " ")
    monkeypatch.setattr("framework.serving.server.bind", None)  # so that a failure of this test listens nowhere
    run("serve", "--model", "none", "--host", host).refused("SPEECHTASK_API_KEY")


def test_a_taken_port_and_settings_that_the_model_lacks_are_refused_at_the_start(server, tone_model):
    run("serve", "--model", tone_model, "--port", server.port).refused("Choose another")
    run("serve", "--model", tone_model, "--port", 0, "--prompt", "Hello.").refused("does not apply")
    run("serve", "--model", tone_model, "--allow_origins", "*").refused("https://example.org")


def test_no_page_of_another_origin_gets_in_even_by_dns_rebinding(echo, serve, tone_recognizer, clip):
    server = serve(tone_recognizer, origins=["https://app.example.org"])
    for host in ("localhost", f"LOCALHOST:{server.port}", "[::1]:80", "127.0.0.1"):
        assert server.post("transcriptions", clip, {"Host": host, "Origin": f"http://{host}"}).status_code == 200
    for host in ("example.org", "127.0.0.1.example.org", "localhost.example.org:80", "[nonsense"):
        rebound = {"Host": host, "Origin": f"http://{host}"}
        assert code(server.post("transcriptions", clip, rebound)) == (403, "host_not_allowed")
        assert code(server.http.get("/metrics", headers={"Host": host})) == (403, "host_not_allowed")
    for origin in ("https://example.org", "null", "http://127.0.0.1:1", "https://app.example.org.example.com"):
        refusal = server.post("transcriptions", clip, {"Origin": origin})
        assert code(refusal) == (403, "origin_not_allowed") and "access-control-allow-origin" not in refusal.headers
        assert handshake_status(server, origin=origin, opener=echo) == 403
    assert handshake_status(server, "example.org", origin="http://example.org", opener=echo) == 403
    assert handshake_status(server, origin="https://app.example.org", opener=echo) == 101
    allowed = server.post("transcriptions", clip, {"Origin": "https://app.example.org"})
    assert (allowed.status_code, allowed.headers["access-control-allow-origin"]) == (200, "https://app.example.org")


def test_with_a_key_only_health_and_the_api_page_are_open(echo, serve, tone_recognizer, clip):
    server, bearer = serve(tone_recognizer, KEY), {"Authorization": f"Bearer {KEY}"}
    assert server.openai.audio.transcriptions.create(model="any", file=clip).text
    with pytest.raises(openai.AuthenticationError):
        server.openai.with_options(api_key=KEY[:-1]).models.list()
    assert code(server.post("transcriptions", clip, {"Authorization": "Bearer é".encode()})) == (401, "invalid_api_key")
    paths = (
        "/metrics",
        "/v1/models",
        "/docs/files/%2e%2e/%2e%2e/metrics",
        "/health",
        "/docs",
        "/docs/files/favicon.png",
    )
    assert [server.http.get(path).status_code for path in paths] == [401, 401, 404, 200, 200, 200]
    assert server.post("transcriptions", clip, bearer | {"Host": "speech.example.org"}).status_code == 200
    assert server.post("transcriptions", clip, bearer | {"Origin": "https://example.org"}).status_code == 403
    assert handshake_status(server, opener=echo) == 401
    assert handshake_status(server, subprotocols=["openai-insecure-api-key.wrong"], opener=echo) == 401
    assert handshake_status(server, additional_headers=bearer, opener=echo) == 101
    with echo(server, subprotocols=[f"openai-insecure-api-key.{KEY}", "speech"]) as websocket:
        assert websocket.subprotocol == "speech"


def test_no_request_opens_a_file_or_an_address(server, clip, tmp_path, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def handle(self):
            visits.append(self.client_address)

    visits, expected = [], server.post("transcriptions", clip).json()
    monkeypatch.chdir(tmp_path)
    private = write_media(tmp_path / "private.ts", "mp2", RATE, tone_speech("abc"))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, args=[0.01], daemon=True).start()
        session = f"v=0\no=- 0 0 IN IP4 127.0.0.1\nc=IN IP4 127.0.0.1\nm=audio {other.server_port} RTP/AVP 0\n"
        for target in (private.name, str(private), private.as_uri(), f"http://127.0.0.1:{other.server_port}/a.ts"):
            playlists = {
                "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
                "a.ffconcat": f"ffconcat version 1.0\nfile {target}\n",
                "a.mpd": '<MPD xmlns="urn:mpeg:dash:schema:mpd:2011" profiles="urn:mpeg:dash:profile:full:2011">'
                f'<Period><AdaptationSet mimeType="audio/mp4"><Representation id="1"><BaseURL>{target}</BaseURL>'
                "</Representation></AdaptationSet></Period></MPD>",
                "a.sdp": session,
                "wav.scp": f"a {target}\n",
                target: "",
            }
            for name, text in playlists.items():
                refusal = server.http.post("/v1/audio/transcriptions", files={"file": (name, text.encode())})
                assert code(refusal) == (400, "invalid_audio")
            as_text = server.http.post("/v1/audio/transcriptions", data={"file": target})
            assert (as_text.status_code, as_text.json()["error"]["param"]) == (400, "file")
            named = dict.fromkeys(("model", "url", "lm", "hotwords", "import_module"), target)
            assert server.post("transcriptions", clip, **named).json() == expected
        other.shutdown()
    assert not visits


def test_size_and_duration_past_their_limits_get_413(serve, tone_recognizer, clip, tmp_path):
    server = serve(tone_recognizer, max_upload_mb=0.2, max_audio_seconds=5)
    with begin_upload(server, bytes(1 << 20), share=0) as connection:  # before any of the body has come
        assert b" 413 " in connection.recv(1000)
    request = httpx.Request("POST", "http://localhost", files={"file": bytes(1 << 20)})
    kind = {"Content-Type": request.headers["Content-Type"]}
    of_unstated_length = server.http.post("/v1/audio/transcriptions", content=iter([request.read()]), headers=kind)
    assert code(of_unstated_length) == (413, "upload_too_large")
    silence = write_wav(tmp_path / "silence.flac", np.zeros(6 * RATE))
    # Two seconds of sound, whose timestamps ask for an hour of silence between them.
    gapped = write_media(tmp_path / "gap.mka", "flac", RATE, np.zeros(2 * RATE, "f"), shift=lambda at: 3600 * (at > 1))
    for path in (silence, gapped):
        assert code(server.post("transcriptions", path)) == (413, "audio_too_long")
    assert server.post("transcriptions", clip).status_code == 200


@pytest.mark.parametrize(("name", "codec", "options"), [("a.webm", "libopus", {"live": "1"}), ("a.ts", "mp2", {})])
def test_a_long_recording_is_refused_undecoded(serve, tone_recognizer, tmp_path, monkeypatch, name, codec, options):
    """The WebM states no duration, like a browser's recording, and the other cannot be played from near its end."""
    server, speech = serve(tone_recognizer, max_audio_seconds=2), tone_speech("abc")
    short = write_media(tmp_path / name, codec, RATE, speech, **options)
    assert server.post("transcriptions", short).json()["text"] == tone_recognizer.transcribe(short)["text"] == "abc"
    monkeypatch.delattr(FfmpegDecoder, "_play")
    long = write_media(tmp_path / name, codec, RATE, np.tile(speech, 7), **options)
    assert code(server.post("transcriptions", long)) == (413, "audio_too_long")


def test_a_full_queue_gets_429_until_a_client_leaves(echo, serve, tone_recognizer, clip):
    server = serve(tone_recognizer, max_queue=12, max_streams=1, max_upload_mb=0.1)
    for count, content in ((12, b"small"), (10, bytes(104_600))):  # too many requests, and too many bytes in them
        held = [begin_upload(server, content, share=0.999) for _ in range(count)]
        eventually(lambda count=count: server.service.requests == count)
        eventually(lambda: server.post("transcriptions", clip).status_code == 429)
        refusal = server.post("transcriptions", clip)
        assert (code(refusal), refusal.headers["retry-after"]) == ((429, "queue_full"), "1")
        assert server.http.get("/health").json() == {"status": "ok"}
        for connection in held:
            connection.close()
        eventually(lambda: not server.service.requests)
        assert server.post("transcriptions", clip).status_code == 200
    with echo(server):
        assert handshake_status(server, opener=echo) == 429
    eventually(lambda: handshake_status(server, opener=echo) == 101)


def test_idle_clients_are_dropped(echo, serve, tone_recognizer, clip):
    server = serve(tone_recognizer, idle_seconds=0.5)
    mute, half_a_head = (socket.create_connection(("127.0.0.1", server.port), timeout=30) for _ in range(2))
    half_a_head.sendall(b"POST /v1/audio/transcriptions HTTP/1.1\r\nHo")
    with mute, half_a_head, begin_upload(server, clip.read_bytes(), 0.5) as stalled, echo(server) as websocket:
        assert b" 408 " in stalled.recv(1000)
        assert mute.recv(1) == half_a_head.recv(1) == b""
        with pytest.raises(ConnectionClosed, match="1008"):
            websocket.recv(30)
    eventually(lambda: server.service.requests == server.service.streams == 0)


@pytest.mark.parametrize("stream", ["false", "true"])
def test_the_work_for_a_client_that_vanishes_stops(server, clip, tmp_path, monkeypatch, stream):
    def count(pieces, *args):
        batches.append(pieces[0].clip.watch)
        eventually(lambda: batches[0].is_abandoned)
        return pad(pieces, *args)

    batches, pad = [], server.service.predictor.batcher.pad
    monkeypatch.setattr(server.service.predictor.batcher, "pad", count)
    long = write_wav(tmp_path / "long.wav", np.tile(tone_speech("abc."), 250))
    with begin_upload(server, long.read_bytes(), stream=stream):
        eventually(lambda: batches)
    eventually(lambda: not server.service.requests)
    # This waits in the same line, so it shows that the other has ended.
    assert server.post("transcriptions", write_wav(tmp_path / "next.wav", np.zeros(31 * RATE))).status_code == 200
    assert batches.count(batches[0]) == 1
    assert 'route="/v1/audio/transcriptions",status="499"' in server.http.get("/metrics").text


def test_audio_and_text_are_neither_kept_nor_logged(serve, tone_recognizer, tmp_path, monkeypatch, caplog, capfd):
    def fail(audio, text, language):
        raise RuntimeError(text)

    server, private = serve(tone_recognizer), "my private words"
    path = write_wav(tmp_path / f"{private}.wav", np.tile(tone_speech("cab."), 45))
    assert path.stat().st_size > 1 << 20  # from which Starlette would use the disk
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    monkeypatch.setattr(tone_recognizer, "align", fail)
    caplog.set_level(logging.INFO, "framework")
    gc.collect()
    gc.disable()  # an idle server never collects, so nothing may wait in a cycle
    try:
        assert "cab" in server.post(f"transcriptions?prompt={private}", path).json()["text"]
        assert "cab" in server.post("transcriptions", path, stream="true").text
        assert server.post("transcriptions", path, prompt=private).status_code == 400
        assert server.post("transcriptions", path, audio_track="1").status_code == 400
        crash = server.post("alignments", path, text=private)
        eventually(lambda: not any(type(each) is WatchedAudio for each in gc.get_objects()))
    finally:
        gc.enable()
    assert (crash.status_code, crash.json()["error"]["type"]) == (500, "server_error")
    server.http.get(f"/{private}")
    seen = urllib.parse.unquote(
        caplog.text + "".join(capfd.readouterr()) + crash.text + server.http.get("/metrics").text
    )
    assert "RuntimeError" in seen and private not in seen and "cab" not in seen
