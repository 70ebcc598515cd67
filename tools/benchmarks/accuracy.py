"""Time to accuracy: the LibriSpeech recipe's small setting against ESPnet's Conformer-CTC, side by side.

Each has one thread and is timed by its CPU time, so ESPnet's 120 minutes are all that two cores have in an hour.
Run again, it continues where it stopped.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from framework.config.argument_types import positive_float
from framework.utils.console import show_logs
from framework.utils.errors import UserError, exit_on_error
from framework.utils.files import write_file
from tools.benchmarks.works import Clip, Contest

ROOT = Path(__file__).parents[2]
RECIPE = ROOT / "egs/librispeech/asr/run.sh"
SETS = ("train", "valid", "test_clean")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1", "SPEECHTASK_PYTHON": sys.executable}
_POLL_SECONDS = 0.5


class Point(NamedTuple):
    minutes: float
    cer: float  # in %, on the test set


def prepare(folder: Path, corpus: Path | None, peer_minutes: float) -> None:
    """The recipe's data directories, and the same clips as FLAC for ESPnet."""
    from framework.data.kaldi import read_data_dir
    from tools.benchmarks.material import as_flac

    flags = ["--corpus", str(corpus)] if corpus else []
    if subprocess.run([RECIPE, "--work_dir", folder, "--stop_stage", "2", *flags], env=ONE_THREAD).returncode:
        raise UserError("the recipe could not prepare the data")
    if not (path := folder / "contest.json").exists():
        train, valid, test = (as_flac(read_data_dir(folder / "data" / name), folder / name) for name in SETS)
        write_file(path, json.dumps(asdict(Contest(train, valid, test, peer_minutes))))
    elif Contest.read(path).peer_minutes != peer_minutes:
        raise UserError(f"{folder} holds a run with other --peer_minutes. Choose another --output_dir.")


def cpu_minutes(pid: int) -> float:
    """Of a process and all that descend from it, finished or not."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:  # it has just ended, and its parent has its time
        return 0.0
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") / 60
    return own + sum(cpu_minutes(int(child)) for child in children)


def train_ours(folder: Path, flags: list[str]) -> None:
    """Run the recipe, and keep each model that it publishes under the time it took, start-up and validation and all."""
    model, snapshots = folder / "exp/train/model", folder / "snapshots"
    snapshots.mkdir(exist_ok=True)
    earlier = max((float(path.name) for path in snapshots.iterdir()), default=0.0)

    def published() -> int:
        return path.stat().st_mtime_ns if (path := model / "config.yaml").exists() else 0

    seen = published()
    with subprocess.Popen([RECIPE, "--work_dir", folder, "--stage", "3", *flags], env=ONE_THREAD) as recipe:
        while recipe.poll() is None:
            time.sleep(_POLL_SECONDS)
            if (newest := published()) != seen:
                seen = newest
                shutil.copytree(model, snapshots / f"{earlier + cpu_minutes(recipe.pid):.3f}", dirs_exist_ok=True)
    if recipe.returncode:
        raise UserError("the recipe failed")


def character_error_rate(clips: list[Clip], texts: list[str]) -> float:
    from framework.metrics.error_rate import add_up, count_errors, split_units

    pairs = zip((clip.text for clip in clips), texts, strict=True)
    return 100 * add_up(count_errors(*(split_units(text, "char") for text in pair)) for pair in pairs).error_rate


def our_curve(folder: Path, test: list[Clip]) -> list[Point]:
    from framework import load

    points = []
    for snapshot in (folder / "snapshots").iterdir():
        if not (path := snapshot / "texts.json").exists():
            results = load(snapshot, "cpu").transcribe([clip.path for clip in test], search="greedy")
            write_file(path, json.dumps([result["text"] for result in results]))
        points.append(Point(float(snapshot.name), character_error_rate(test, json.loads(path.read_text()))))
    return sorted(points)


def draw(curves: dict[str, list[Point]], goal: Point, reached: Point | None, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for label, points in curves.items():
        axes.plot(*zip(*points, strict=True), marker="o", markersize=3, label=label)
    axes.axhline(goal.cer, color="grey", linestyle=":", linewidth=1)
    for point, side in ((goal, "right"), (reached, "left")):
        if point:
            axes.annotate(f"{point.minutes:.0f} min", point, (0, 8), textcoords="offset points", ha=side)
    axes.set(xlabel="CPU minutes of training", ylabel="CER % on test-clean", xlim=(0, None), ylim=(0, 100))
    axes.set_title("From scratch on LibriSpeech dev-clean")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def report(folder: Path) -> None:
    test, peer = Contest.read(folder / "contest.json").test, json.loads((folder / "espnet.json").read_text())
    theirs = sorted(
        Point(each["minutes"], character_error_rate(test, each["texts"])) for each in peer["points"].values()
    )
    ours = our_curve(folder, test)
    goal = Point(theirs[-1].minutes, min(point.cer for point in theirs))
    reached = next((point for point in ours if point.cer <= goal.cer), None)
    trials = ", ".join(f"{loss:.1f} at {rate}" for rate, loss in peer["trials"].items())
    print(f"ESPnet's validation loss after each trial: {trials}")
    print(f"ESPnet: CER {goal.cer:.1f}% in {goal.minutes:.1f} CPU minutes")
    if reached:
        ratio = goal.minutes / reached.minutes
        print(f"speechtask: CER {reached.cer:.1f}% in {reached.minutes:.1f} CPU minutes, {ratio:.1f} times sooner")
    print(f"speechtask at the end: CER {ours[-1].cer:.1f}% in {ours[-1].minutes:.1f} CPU minutes")
    curves = {"speechtask, with its defaults": ours, "ESPnet's 9M Conformer-CTC": theirs}
    draw(curves, goal, reached, picture := folder / "time_to_accuracy.png")
    print(f"The picture is {picture}.")


def main() -> None:
    parser = argparse.ArgumentParser("tools/benchmark accuracy", description=__doc__)
    parser.add_argument("--corpus", type=Path, metavar="DIR", help="LibriSpeech; without it, two parts are downloaded")
    parser.add_argument("--output_dir", type=Path, default=ROOT / "exp/accuracy", metavar="DIR")
    parser.add_argument("--peer_minutes", type=positive_float, default=120.0, metavar="N", help="ESPnet's CPU time")
    parser.add_argument("--peer_python", help="an interpreter that has ESPnet; by default it goes into .venv-peers")
    parser.add_argument("train_flags", nargs="*", help="after a lone --, flags for our training")
    args = parser.parse_args()
    from tools.benchmarks.material import install_peers

    folder = args.output_dir.absolute()
    prepare(folder, args.corpus, args.peer_minutes)
    python = args.peer_python or install_peers(ROOT / ".venv-peers")
    command = [python, "-m", "tools.benchmarks.espnet_training", str(folder / "contest.json")]
    with subprocess.Popen(command, cwd=ROOT, env=ONE_THREAD) as peer:
        try:
            train_ours(folder, ["--ngpu", "0", "--", *args.train_flags])
            if peer.wait():
                raise UserError("ESPnet's training failed")
        finally:
            peer.kill()
    report(folder)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
