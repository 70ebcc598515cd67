"""The examples of docs/serving.md, the real process, and the load test."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import httpx
import psutil
import pytest
from websockets.sync.client import connect

from helpers import RATE, ROOT, eventually, run, run_process, tone_speech
from tools import load_test

PAGE = (ROOT / "docs/serving.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_examples_print_what_the_page_shows(server, clip, tmp_path, monkeypatch, capsys):
    def shape(printed):
        """All but the words and numbers, which depend on the model and the clip."""
        printed = re.sub(r'"words":\[(\{.*?\}).*\]', r"\1", printed.strip())
        return re.sub(r'"(text|delta|word)": ?"[^"]*"|^[A-Za-z .]+$|\d+(\.\d+)?', "_", printed, flags=re.MULTILINE)

    def for_this_server(example):
        return example.replace(":8000", f":{server.port}").replace("in being comparatively modern", text)

    text = server.post("transcriptions", clip).json()["text"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shutil.copy(clip, "talk.wav")
    (tmp_path / "notes.txt").write_text("These are no audio.")
    examples = [example.partition("\n") for block in blocks("console") for example in block.split("$ ")[1:]]
    assert len(examples) >= 7
    for command, _, shown in examples:
        printed = run_process("bash", "-ec", for_this_server(command)).check().out
        assert shape(printed) == shape(shown), command
    exec(for_this_server(blocks("python")[0]))
    assert [line.split()[2] for line in capsys.readouterr().out.splitlines()] == text.split()


@pytest.mark.skipif(not shutil.which("nginx"), reason="nginx is not installed")
def test_copies_behind_nginx_share_the_requests_and_outlast_one_that_stops(serve, tone_recognizer, clip, tmp_path):
    copies = [serve(tone_recognizer, "key") for _ in range(2)]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    ports = {"8001": copies[0].port, "8002": copies[1].port, "8080": port}
    site = re.sub("|".join(ports), lambda match: str(ports[match[0]]), blocks("nginx")[0])
    folders = "".join(f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(f"daemon off; pid pid; error_log log; events {{}} http {{{folders}{site}}}")
    headers = {"Authorization": "Bearer key", "Origin": f"http://127.0.0.1:{port}"}

    def texts():
        with httpx.Client(headers=headers, trust_env=False, timeout=60, verify=False) as client:
            address, files = f"http://127.0.0.1:{port}/v1/audio/transcriptions", {"file": clip.read_bytes()}
            return {client.post(address, files=files).json()["text"] for _ in range(4)}

    with subprocess.Popen(["nginx", "-p", tmp_path, "-c", "nginx.conf", "-e", "log"]) as nginx:
        try:
            eventually(lambda: is_listening(port))
            assert texts() == {tone_recognizer.transcribe(clip)["text"]}
            assert all(
                copy.service.metrics.registry.get_sample_value("speechtask_audio_seconds_total") for copy in copies
            )
            copies[0].uvicorn.should_exit = True
            eventually(lambda: not is_listening(copies[0].port))
            assert texts() == {tone_recognizer.transcribe(clip)["text"]}
        finally:
            nginx.terminate()


def test_sigterm_finishes_what_is_in_flight_and_nothing_is_logged(tone_model, tone_recognizer, clip, tmp_path):
    request = load_test.upload("short", clip.read_bytes(), {})
    head = f"POST {load_test.ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {request.headers['Content-Type']}\r\n"
    with (tmp_path / "log").open("w") as log, load_test.serving(str(tone_model), log) as (process, port):
        assert [each.laddr.ip for each in psutil.Process(process.pid).net_connections()] == ["127.0.0.1"]
        malformed = httpx.post(
            f"http://127.0.0.1:{port}{load_test.ROUTE}", content=b"private", headers=request.headers, trust_env=False
        )
        assert malformed.status_code == 400
        with (
            connect(f"ws://127.0.0.1:{port}/v1/audio/stream?sample_rate={RATE}") as stream,
            socket.create_connection(("127.0.0.1", port), timeout=60) as connection,
        ):
            stream.send((tone_speech(".abc ab.") * 2**15).astype("<i2").tobytes())
            assert json.loads(stream.recv(60))["type"] == "partial"
            connection.sendall(f"{head}Expect: 100-continue\r\nContent-Length: {len(request.body)}\r\n\r\n".encode())
            assert b" 100 " in connection.recv(1000)
            os.kill(process.pid, signal.SIGTERM)
            eventually(lambda: not is_listening(port))
            connection.sendall(request.body)
            answer = json.loads(connection.makefile().read().partition("\n\n")[2])
            last = json.loads(list(stream)[-1])
            assert (last["type"], last["text"], stream.close_code) == ("final", "abc ab", 1001)
        assert process.wait(60) == 0
    assert answer["text"] == tone_recognizer.transcribe(clip)["text"] and not (tmp_path / "log").read_text()


def test_the_load_test_counts_what_is_wrong(server, tone_model, tones, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(load_test, "_LONG_SECONDS", 31)
    monkeypatch.setattr(subprocess, "check_output", lambda words: run(*words[3:]).check().out)
    requests = load_test.plan(str(tone_model), [tones / "valid"], 140, tmp_path)
    load_test.run(psutil.Process(), server.port, requests, clients=8)
    assert "lost 0, wrong 0" in capsys.readouterr().out

    monkeypatch.setattr(server.service.predictor.codec, "texts", lambda ids: ["x" for _ in ids])
    good = [request for request in requests if request.kind == "short"][:5]
    assert not load_test.run(psutil.Process(), server.port, good, clients=2)
    assert "lost 0, wrong 5" in capsys.readouterr().out
