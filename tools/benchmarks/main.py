"""Time speechtask against its peers. After a warm-up, both take turns on the same clips, threads and precision."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from framework.config.argument_types import positive_int
from framework.utils.console import progress, show_logs
from framework.utils.errors import UserError, exit_on_error
from tools.benchmarks.works import WORKS, Clip, Setting

ROOT = Path(__file__).parents[2]
CORPORA = {"train_data": "speechocean762/train", "test_data": "librispeech-test-other"}
TIMED_EVERY = 4  # of the test clips, one in this many is timed; all count towards the error rates
COLUMNS = (
    "work",
    "peer",
    "audio s/s: ours, peer",
    "ratio (range)",
    "peak GB: ours, peer",
    "of matmul peak",
    "WER %: ours, peer",
)


class Side:
    def __init__(self, python: str, name: str, description: Path) -> None:
        self.log = description.with_name(f"{name}.log")
        with self.log.open("w") as log:
            pipes: dict[str, Any] = dict(
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, bufsize=1
            )
            self.process = subprocess.Popen(
                [python, "-m", "tools.benchmarks.worker", name, description], cwd=ROOT, **pipes
            )

    def ask(self, **request: Any) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        print(json.dumps(request), file=self.process.stdin)
        if not (answer := self.process.stdout.readline()):
            sys.exit(self.log.read_text())
        return json.loads(answer)


def matmul_peak(device: str) -> float:
    """Operations a second, in the precision that the benchmark uses there."""
    import torch

    size, dtype = (8192, torch.bfloat16) if device == "cuda" else (2048, torch.float32)
    matrix, times = torch.randn(size, size, device=device, dtype=dtype), []
    for _ in range(10):
        started = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def error_rate(clips: Sequence[Clip], texts: Sequence[str]) -> float:
    from framework.metrics.error_rate import add_up, count_errors

    counts = (count_errors(clip.text.split(), text.lower().split()) for clip, text in zip(clips, texts, strict=True))
    return 100 * add_up(counts).error_rate


def with_range(ratios: Sequence[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


def compare(setting: Setting, peer_python: str, rounds: int, peak: float) -> list[str]:
    work, description = setting.work, Path(setting.folder, "setting.json")
    description.write_text(json.dumps(asdict(setting)))
    sides = Side(sys.executable, "ours", description), Side(peer_python, "peers", description)
    every = TIMED_EVERY if work.theirs == "transcribe" else 1
    try:
        warm_ups = [side.ask() for side in sides]
        pairs = [[side.ask(every=every) for side in sides] for _ in progress(range(rounds), work.title)]
        # PyTorch can count only what it runs itself, outside compiled code.
        is_countable = work.ours not in ("int8", "beam") and not setting.compile
        operations = sides[0].ask(every=every, count=True)["operations"] if is_countable else 0
    finally:
        for side in sides:
            side.process.kill()
    audio = work.epochs * sum(clip.seconds for clip in setting.clips[::every])
    seconds = [median(answer["seconds"] for answer in answers) for answers in zip(*pairs, strict=True)]
    return [
        *(
            work.title + ", ours compiled" * setting.compile,
            work.peer,
            ", ".join(f"{audio / own:,.1f}" for own in seconds),
        ),
        with_range([theirs["seconds"] / ours["seconds"] for ours, theirs in pairs]),
        ", ".join(f"{answer['bytes'] / 1e9:.2f}" for answer in pairs[-1]),
        f"{operations / seconds[0] / peak:.0%}" if operations else "",
        ", ".join(f"{error_rate(setting.clips, answer['texts']):.2f}" for answer in warm_ups if answer["texts"]),
    ]


def start_up(rounds: int) -> list[list[str]]:
    def seconds(*words: str) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, *words], capture_output=True)
        return time.perf_counter() - started

    rows = []
    for words in (["train", "asr", "--help"], ["train", "asr", "--no_such_flag"]):
        ratios = [seconds("-c", "import torch") / seconds("-m", "framework", *words) for _ in range(rounds)]
        rows.append([f"`{' '.join(words)}`", "importing torch", "", with_range(ratios), "", "", ""])
    return rows


def print_row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    names = list(dict.fromkeys([*WORKS["cpu"], "start", *WORKS["cuda"]]))
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"by default all for the device: {', '.join(names)}")
    for flag, corpus in CORPORA.items():
        default = (corpora := os.environ.get("SPEECHTASK_CORPORA")) and Path(corpora, corpus)
        text = f"a data directory of English speech; by default $SPEECHTASK_CORPORA/{corpus}"
        parser.add_argument(f"--{flag}", type=Path, default=default or None, metavar="DIR", help=text)
    parser.add_argument("--device", choices=WORKS, default="cpu", help="each has its own works")
    parser.add_argument("--rounds", type=positive_int, default=5, metavar="N", help="timed turns for each side")
    parser.add_argument("--compile", action="store_true", help="train our side with --compile")
    parser.add_argument("--peer_python", help="an interpreter that has the peers; by default they go into .venv-peers")
    args = parser.parse_args()
    available = [*WORKS[args.device], *["start"] * (args.device == "cpu")]
    args.works = args.works or available
    for name in args.works:
        if name not in available:
            raise UserError(f"--device {args.device} has no work '{name}'. Choose from: {', '.join(available)}.")
        if work := WORKS[args.device].get(name):
            flag = "train_data" if work.batches else "test_data"
            if not getattr(args, flag):
                raise UserError(f"{name} needs --{flag}, a data directory of English speech")
    return args


def main() -> None:
    args = parse_args()
    from framework.utils.devices import choose_device
    from tools.benchmarks import material

    choose_device(args.device)
    works = {name: work for name, work in WORKS[args.device].items() if name in args.works}
    utterances = material.choose_clips(works, args.train_data, args.test_data)
    peer_python = args.peer_python or (material.install_peers(ROOT / ".venv-peers") if works else "")
    peak = matmul_peak(args.device)
    print(f"Matrix products peak at {peak / 1e9:,.0f} GFLOP/s.\n")
    print_row(COLUMNS)
    print_row(["---"] * len(COLUMNS))
    for name, work in works.items():
        with tempfile.TemporaryDirectory() as scratch:
            clips = material.as_flac(utterances[name], Path(scratch, "audio"))
            if work.ours in material.PREPARATIONS:
                material.PREPARATIONS[work.ours](clips, Path(scratch))
            print_row(compare(Setting(work, clips, args.device, scratch, args.compile), peer_python, args.rounds, peak))
    if "start" in args.works:
        for row in start_up(args.rounds):
            print_row(row)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
