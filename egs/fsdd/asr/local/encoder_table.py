"""Print the README's table for some finished experiments. It times each one afresh, so run nothing beside it."""

import argparse
import json
import tempfile
import time
from pathlib import Path

from framework import load
from framework.config.yaml_io import read_yaml_mapping
from framework.data.kaldi import read_data_dir
from framework.tasks import ASRTask
from framework.tasks.training import open_run
from framework.utils.errors import exit_on_error
from framework.utils.files import read_text
from framework.utils.process import tune_for_training

WARM_UP_STEPS, TIMED_STEPS = 3, 15


def training_speed(exp: Path) -> float:
    """Seconds of audio a second, with loading and augmentation."""
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--config", str(exp / "config.yaml"), "--output_dir", scratch]
        with open_run(ASRTask, ASRTask.parse_args(flags)) as trainer:
            steps = trainer.train.steps(0, accumulation=1)
            for count in (WARM_UP_STEPS, TIMED_STEPS):
                for _ in range(count):
                    trainer.step(steps)
                stats = trainer.tally.take_means(trainer.world)
    return stats["audio_seconds_per_second"]


def row(exp: Path) -> str:
    config, recognizer = read_yaml_mapping(exp / "config.yaml"), load(exp)
    audio = [clip.audio for clip in read_data_dir(Path(config["train_data"][0]).with_name("test_strings"))]
    for _ in range(2):  # the first warms up
        started = time.perf_counter()
        seconds = sum(result["duration"] for result in recognizer.transcribe(list(audio)))
        decoding_speed = seconds / (time.perf_counter() - started)
    scores = (json.loads(read_text(exp / "decode" / name / "wer.json")) for name in ("test_digits", "test_strings"))
    cells = [f"`{config['encoder']}`", f"{sum(p.numel() for p in recognizer.model.parameters()) / 1e6:.2f}M"]
    cells += [f"{100 * score['error_rate']:.1f}" for score in scores]
    return "| " + " | ".join([*cells, f"{training_speed(exp):.0f}", f"{decoding_speed:.0f}"]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", type=Path, nargs="+")
    args = parser.parse_args()
    print(
        "| Encoder | Parameters | WER %, digits | WER %, strings | Training speed | Decoding speed |\n"
        + "|---" * 6
        + "|"
    )
    for exp in args.experiments:
        print(row(exp), flush=True)


if __name__ == "__main__":
    tune_for_training()
    with exit_on_error():
        main()
