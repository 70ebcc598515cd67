"""The benchmark's GPU works, shortened, on synthetic speech, against whichever peers are installed."""

import json
import subprocess
import sys
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median

from tools.benchmarks.main import ROOT, Side
from tools.benchmarks.works import WORKS, Setting, Work
from tools.gpu_checks.material import write_benchmark_clips

_PEER_MODULES = {"transformers": "transformers", "ESPnet": "espnet2", "FunASR": "funasr"}
_FULL_BATCH_GIBIBYTES = 38  # a smaller GPU gets smaller batches
_TINY_WAV2VEC2 = dict(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=48)
_TIMED_ROUNDS = 2


def shortened_works(device: str, gibibytes: float) -> list[Work]:
    if device == "cpu":
        work = WORKS["cuda"]["xlsr"]
        shape = work.shape | _TINY_WAV2VEC2 | dict(conv_dim=[16] * 7)
        return [replace(work, title="fine-tune a tiny wav2vec2", shape=shape, batches=1, batch_size=2, epochs=1)]
    share = min(gibibytes / _FULL_BATCH_GIBIBYTES, 1)
    return [
        replace(work, batches=4, batch_size=max(int(work.batch_size * share), 1)) for work in WORKS["cuda"].values()
    ]


def default_peer_python() -> str:
    """Where tools/benchmark has installed the peers, or else this one."""
    python = ROOT / ".venv-peers/bin/python"
    return str(python) if python.exists() else sys.executable


def time_work(work: Work, device: str, peer_python: str, half_precision: str, folder: Path) -> str:
    clips = write_benchmark_clips(folder, work.batches * work.batch_size)
    description = folder / "setting.json"
    description.write_text(json.dumps(asdict(Setting(work, clips, device, str(folder), compile=False))))
    audio_seconds = work.epochs * sum(clip.seconds for clip in clips)
    our_seconds, our_bytes = _time_side(Side(sys.executable, "ours", description))
    finding = f"batches of {work.batch_size}: {audio_seconds / our_seconds:,.0f} s/s in {our_bytes / 1e9:.1f} GB"
    print(finding, flush=True)  # for the log, should the peer fail
    if not _is_installed(_PEER_MODULES[work.peer], peer_python):
        return f"{finding}; {work.peer} is not installed"
    if half_precision != "bf16":
        return f"{finding}; {work.peer}'s side needs a GPU with bf16"
    seconds, peak_bytes = _time_side(Side(peer_python, "peers", description))
    theirs = f"{work.peer} {audio_seconds / seconds:,.0f} s/s in {peak_bytes / 1e9:.1f} GB"
    return f"{finding}; {theirs}; ratio {seconds / our_seconds:.2f}"


def _time_side(side: Side) -> tuple[float, int]:
    """A round's seconds, and the peak memory. The sides run one after the other, so that each has the whole GPU."""
    try:
        side.ask()  # a warm-up
        answers = [side.ask() for _ in range(_TIMED_ROUNDS)]
    finally:
        side.process.kill()
        side.process.wait()
    return median(answer["seconds"] for answer in answers), answers[-1]["bytes"]


def _is_installed(module: str, python: str) -> bool:
    question = f"import importlib.util, sys; sys.exit(importlib.util.find_spec({module!r}) is None)"
    return subprocess.run([python, "-c", question]).returncode == 0
