"""Measure how training's start-up time and memory grow with the rows of a manifest. It needs Linux.

The rows have ids, paths and transcripts of ordinary lengths, and all lead to the same tenth of a second of audio.
"""

import argparse
import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import soundfile

from framework.data.kaldi import format_audio
from framework.data.shards import write_shards
from framework.data.utterance import AudioRef, Utterance

# A task that reads every clip and learns nothing, so that an epoch of a million rows takes minutes.
TASK = """
import torch
from framework.models import AbsModel
from framework.tasks import ASRTask

class Idle(AbsModel):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, speech, **others):
        return (self.weight * speech.mean()) ** 2, {}, len(speech)

class Task(ASRTask):
    build_model = classmethod(lambda cls, args: Idle())

Task.main()
"""
BATCH_SIZE = 250
ROWS_IN_A_FOLDER = 1000  # and in a shard


def write_data(folder: Path, rows: int, in_shards: bool) -> None:
    (clips := folder / "clips").mkdir(parents=True)
    noise = np.random.default_rng(zlib.crc32(folder.name.encode()))  # other sound in each set
    paths = [
        clips / f"a_recording_of_ordinary_speech_{number:06d}.wav" for number in range(min(rows, ROWS_IN_A_FOLDER))
    ]
    for path in paths:
        soundfile.write(path, noise.uniform(-0.1, 0.1, 1600), 16000)
    packed = write_shards(folder, [Utterance(path.stem, AudioRef(str(path))) for path in paths], len(paths), print)
    choose = random.Random(0)
    words = ["".join(choose.choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(5000)]
    with (
        (folder / "wav.scp").open("w") as scp,
        (folder / "text").open("w") as text,
        (folder / "utt2spk").open("w") as spk,
    ):
        for row in range(rows):
            group, number = divmod(row, ROWS_IN_A_FOLDER)
            uid, link = f"speaker{group:06d}-chapter0001-{number:06d}", folder / f"{group:06d}{'.tar' * in_shards}"
            if number == 0:
                link.symlink_to(packed[0].audio.location if in_shards else clips.name)
            audio = (
                AudioRef(link.name, member=packed[number].audio.member)
                if in_shards
                else AudioRef(str(link / paths[number].name))
            )
            print(uid, format_audio(audio), file=scp)
            print(uid, *choose.choices(words, k=15), file=text)
            print(uid, f"speaker{group:06d}", file=spk)


def megabytes(pid: int) -> float:
    """The proportional set size of a process and its descendants, which counts a shared page once."""
    with contextlib.suppress(OSError, StopIteration):
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
        own = next(int(line.split()[1]) for line in lines if line.startswith("Pss_Anon:")) * 1024 / 1e6
        children = (
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        )
        return own + sum(megabytes(int(child)) for child in children)
    return 0.0


def measure(root: Path, rows: int, steps: int | None) -> tuple[float, list[float], list[float]]:
    """The CPU seconds until training begins, and samples of the memory before and after that."""
    flags = ["--train_data", root / "train", "--valid_data", root / "valid", "--output_dir", root / "exp"]
    flags += ["--batch_size", BATCH_SIZE, "--max_steps", steps or -(-rows // BATCH_SIZE), "--num_workers", 2]
    flags += ["--use_tensorboard", "false", "--device", "cpu"]
    seconds, before, after = 0.0, list[float](), list[float]()
    with (
        (root / "log").open("w") as log,
        subprocess.Popen([sys.executable, "-c", TASK, *map(str, flags)], stderr=log) as process,
    ):
        while process.poll() is None and "valid:" not in (text := (root / "log").read_text()):
            if "parameters for" not in text:
                ticks = Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]
                seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
            (after if "parameters for" in text else before).append(megabytes(process.pid))
            time.sleep(0.2)
    if process.returncode:
        sys.exit((root / "log").read_text())
    return seconds, before, after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--kinds", nargs="+", choices=("files", "shards"), default=["files", "shards"])
    parser.add_argument("--steps", type=int, help="by default a whole epoch")
    args = parser.parse_args()
    print("| data | rows | start-up, CPU s | MB: peak in start-up | first tenth | last tenth | peak in training |")
    print("|---" * 7 + "|")
    for kind in args.kinds:
        for rows in args.rows:
            root = Path(tempfile.mkdtemp())
            write_data(root / "train", rows, kind == "shards")
            write_data(root / "valid", 10, False)
            seconds, before, after = measure(root, rows, args.steps)
            shutil.rmtree(root)
            tenth = max(len(after) // 10, 1)
            sizes = max(before), max(after[:tenth]), np.median(after[-tenth:]), max(after)
            print(
                f"| {kind} | {rows:,} | {seconds:.0f} | " + " | ".join(f"{size:.0f}" for size in sizes) + " |",
                flush=True,
            )


if __name__ == "__main__":
    main()
