"""Start `speechtask serve` on loopback, and send it mixed requests from many clients, one in ten bad or abandoned.

It passes if every good request gets the command's result, every bad one its refusal, the server's peak memory in the
last quarter of the requests is within 5% of that in the first, and SIGTERM ends it with status 0 and an empty log.
"""

import argparse
import http.client
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import psutil
import soundfile

from framework.data.audio import load_audio
from framework.data.inputs import list_inputs
from framework.inference.formats import writer_for
from framework.serving.options import API_KEY_VARIABLE, MEGABYTE

COMMAND = [sys.executable, "-m", "framework"]
ROUTE = "/v1/audio/transcriptions"
RATE = 16000
_LONG_SECONDS = 90
_LONG_SHARE = 0.01
_MOST_GROWTH = 1.05


@dataclass
class Request:
    kind: str
    body: bytes
    headers: dict[str, str]
    status: int = 200
    is_right: Callable[[str], bool] = field(default=lambda text: "message" in json.loads(text)["error"])
    seconds: float = 0.0  # of audio
    leaves_after: int | None = None  # bytes of the body, after which the client hangs up


def upload(kind: str, content: bytes, fields: dict[str, Any], **more: Any) -> Request:
    encoded = httpx.Request("POST", ROUTE, files={"file": ("clip", content)}, data={"model": "whisper-1", **fields})
    return Request(kind, encoded.read(), {"Content-Type": encoded.headers["Content-Type"]}, **more)


def write_clips(inputs: Sequence[Path], count: int, folder: Path) -> list[Path]:
    """The first clips, each as a file: its own, or a WAV file if it is a segment."""
    paths = []
    for number, clip in enumerate(list_inputs(inputs, False)[:count]):
        paths.append(path := folder / f"{number:05d}.wav")
        if clip.audio.is_segment or clip.audio.member:
            soundfile.write(path, load_audio(clip.audio, RATE), RATE)
        else:
            path.write_bytes(Path(clip.audio.location).read_bytes())
    return paths


@contextmanager
def serving(model: str, log: Any = None) -> Iterator[tuple[subprocess.Popen[str], int]]:
    """The server's process and port."""
    environment = {name: value for name, value in os.environ.items() if name != API_KEY_VARIABLE}
    words = [*COMMAND, "serve", "--model", model, "--port", "0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=log, text=True, env=environment) as process:
        try:
            assert process.stdout
            if not (address := process.stdout.readline()):
                sys.exit("the server did not start")
            yield process, int(address.rpartition(":")[2])
        finally:
            process.terminate()


def send(connection: http.client.HTTPConnection, request: Request) -> tuple[int, str]:
    connection.request("POST", ROUTE, request.body, request.headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


def from_clients(port: int, clients: int, items: Sequence[Any], work: Callable[[Any, Any], None]) -> float:
    """The seconds that clients take over all the items. Each has one connection, and waits for each answer."""
    remaining = iter(items)

    def be_client(_: int) -> None:
        with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as connection:
            for item in remaining:
                work(connection, item)

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(be_client, range(clients)))
    return time.perf_counter() - began


def good_requests(kind: str, path: Path, expected: Any) -> list[Request]:
    """One in each format. ``expected`` is what the command gave."""

    def times(words: list[Any]) -> list[Any]:
        return [(word["word"], word["start"], word["end"]) for word in words]

    def is_whole_stream(text: str) -> bool:
        *deltas, done = (json.loads(event.removeprefix("data: ")) for event in text.strip().split("\n\n"))
        return "".join(event["delta"] for event in deltas) == done["text"] == expected["text"]

    verbose = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    checks: list[tuple[dict[str, Any], Callable[[str], bool]]] = [
        ({}, lambda text: json.loads(text)["text"] == expected["text"]),
        ({"response_format": "text"}, lambda text: text == expected["text"] + "\n"),
        ({"response_format": "srt"}, lambda text: text == writer_for("srt")(expected)),
        ({"response_format": "vtt"}, lambda text: text == writer_for("vtt")(expected)),
        (verbose, lambda text: times(json.loads(text)["words"]) == times(expected["words"])),
        ({"stream": "true"}, is_whole_stream),
    ]
    content, seconds = path.read_bytes(), expected["duration"]
    return [upload(kind, content, fields, is_right=check, seconds=seconds) for fields, check in checks]


def bad_requests(short: bytes, long: bytes) -> list[Request]:
    playlist = b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n00000.wav\n#EXT-X-ENDLIST\n"
    foreign, too_large = upload("bad", short, {}, status=403), upload("bad", b"", {}, status=413)
    foreign.headers["Origin"] = "https://example.org"
    too_large.headers |= {"Content-Length": str(1000 * MEGABYTE), "Connection": "close"}
    refused = [upload("bad", content, {}, status=400) for content in (b"", b"no audio" * 999, short[:30], playlist)]
    refused += [upload("bad", short, {name: "nonsense"}, status=400) for name in ("language", "response_format")]
    abandoned = [
        upload("abandoned", content, fields, leaves_after=count)
        for content, fields in ((short, {}), (long, {}), (long, {"stream": "true"}))
        for count in (len(content) // 2, sys.maxsize)
    ]
    return [*refused, foreign, too_large, *abandoned]


def abandon(port: int, request: Request) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        headers = request.headers | {"Content-Length": str(len(request.body))}
        connection.request("POST", ROUTE, request.body[: request.leaves_after], headers)
        time.sleep(0.02)  # long enough for some to reach the model
        connection.sock.shutdown(socket.SHUT_RDWR)


def plan(model: str, inputs: Sequence[Path], count: int, folder: Path) -> list[Request]:
    paths = write_clips(inputs, 100, folder)
    samples = np.concatenate([load_audio(path, RATE) for path in paths])
    soundfile.write(long := folder / "long.flac", np.resize(samples, _LONG_SECONDS * RATE), RATE)
    printed = subprocess.check_output([*COMMAND, "transcribe", "--model", model, "--format", "json", folder])
    expected = {result["id"]: result for result in map(json.loads, printed.splitlines())}
    shorts = [request for path in paths for request in good_requests("short", path, expected[path.stem])]
    bad = bad_requests(paths[0].read_bytes(), long.read_bytes())
    chance = random.Random(0)
    requests = list(itertools.islice(itertools.cycle(bad), count // 10))
    requests += chance.choices(good_requests("long", long, expected["long"]), k=max(round(count * _LONG_SHARE), 1))
    requests += chance.choices(shorts, k=count - len(requests))
    return chance.sample(requests, count)


def run(process: psutil.Process, port: int, requests: Sequence[Request], clients: int) -> bool:
    """Print the figures, and say whether they pass."""
    faults: Counter[str] = Counter()
    latencies: dict[str, list[float]] = {"short": [], "long": [], "bad": []}
    megabytes, lock = [], threading.Lock()

    def attempt(connection: http.client.HTTPConnection, request: Request) -> str | None:
        if request.leaves_after is not None:
            abandon(port, request)
            return None
        began = time.perf_counter()
        try:
            status, text = send(connection, request)
        except (OSError, http.client.HTTPException):
            connection.close()
            return "lost"
        latencies[request.kind].append(1000 * (time.perf_counter() - began))
        if status != request.status:
            return "lost" if request.status == 200 else "wrong"
        return None if request.is_right(text) else "wrong"

    def work(connection: http.client.HTTPConnection, request: Request) -> None:
        fault = attempt(connection, request)
        with lock:
            faults.update([fault] if fault else [])
            megabytes.append(process.memory_info().rss / MEGABYTE)

    seconds = from_clients(port, clients, requests, work)
    quarter = max(len(megabytes) // 4, 1)
    early, late = max(megabytes[:quarter]), max(megabytes[-quarter:])
    kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(each.kind for each in requests).most_common())
    audio_seconds = sum(request.seconds for request in requests)
    print(f"{len(requests)} requests from {clients} clients: {kinds}")
    print(f"lost {faults['lost']}, wrong {faults['wrong']}")
    print(f"{len(requests) / seconds:.0f} requests and {audio_seconds / seconds:.0f} s of audio a second")
    for kind, values in latencies.items():
        median, high, highest = np.percentile(values or [np.nan], [50, 95, 99])
        print(f"{kind}: median {median:.0f} ms, 95% within {high:.0f} ms, 99% within {highest:.0f} ms")
    print(f"peak memory: {early:.0f} MB in the first quarter, {late:.0f} MB in the last")
    return not faults and late <= _MOST_GROWTH * early


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="short clips, as for transcribe")
    parser.add_argument("--model", required=True)
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--clients", type=int, default=32)
    args = parser.parse_args(argv)
    with tempfile.TemporaryDirectory() as folder:
        requests = plan(args.model, args.inputs, args.requests, Path(folder))
    with tempfile.TemporaryFile("w+") as log:
        with serving(args.model, log) as (process, port):
            has_passed = run(psutil.Process(process.pid), port, requests, args.clients)
        log.seek(0)
        print(logged := log.read(), end="", file=sys.stderr)
    has_passed = has_passed and process.returncode == 0 and not logged
    print("passed" if has_passed else "FAILED")
    return 0 if has_passed else 1


if __name__ == "__main__":
    sys.exit(main())
