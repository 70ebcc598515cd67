"""Time `speechtask serve` against the same model in Python, in alternate turns and with both already loaded.

Eight clients are compared with one call of `transcribe` on all the clips, which is what the command makes after its
start-up. One client is compared with a call for each clip. Run it as `python -m tools.measure_serving`.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import framework
from framework.utils.process import limit_thread_spinning, reuse_freed_memory
from tools.load_test import Request, from_clients, send, serving, upload, write_clips

_CALLS_IN_A_ROW = 4


def timed(work: Callable[..., Any], *arguments: Any) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def ask(connection: Any, request: Request) -> None:
    status, text = send(connection, request)
    assert status == 200, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="short clips, as for transcribe")
    parser.add_argument("--model", required=True)
    parser.add_argument("--clips", type=int, default=200, help="for eight clients")
    parser.add_argument("--single_clips", type=int, default=20, help="for one client")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    limit_thread_spinning()  # as the commands do
    reuse_freed_memory()
    with tempfile.TemporaryDirectory() as folder, serving(args.model) as (_, port):
        paths, recognizer = write_clips(args.inputs, args.clips, Path(folder)), framework.load(args.model)
        requests = [upload("short", path.read_bytes(), {}) for path in paths]
        recognizer.transcribe(paths[0])
        from_clients(port, 1, requests[:1], ask)

        direct, served = [], []
        for _ in range(args.turns):
            began = time.perf_counter()
            audio_seconds = sum(result["duration"] for result in recognizer.transcribe(paths))
            direct.append(audio_seconds / (time.perf_counter() - began))
            served.append(audio_seconds / from_clients(port, 8, requests, ask))
        ours, base = statistics.median(served), statistics.median(direct)
        print(f"{len(paths)} clips of {audio_seconds / len(paths):.1f} s, in seconds of audio a second:")
        print(f"transcribe {base:.1f}, eight clients {ours:.1f} ({ours / base:.0%})")

        calls, extras = [], []
        for first in range(0, min(args.single_clips, len(paths)), _CALLS_IN_A_ROW):
            own = slice(first, first + _CALLS_IN_A_ROW)
            times = [timed(recognizer.transcribe, path) for path in paths[own]]
            waits = [from_clients(port, 1, [request], ask) for request in requests[own]]
            calls += times
            extras += [wait - seconds for wait, seconds in zip(waits, times, strict=True)]
        call, extra = (1000 * statistics.median(values) for values in (calls, extras))
        print(f"a call in Python takes {call:.1f} ms, and one client waits {extra:.1f} ms more (medians)")


if __name__ == "__main__":
    main()
