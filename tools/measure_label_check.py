"""Measure how many wrong labels `speechtask check --model` flags, and how many right ones.

The model runs once, as `speechtask transcribe --model M DIR > HYP`. Each trial then spoils a share of the labels.
"""

import argparse
import random
from collections.abc import Callable
from pathlib import Path

from framework.metrics.error_rate import evaluate, split_units
from framework.metrics.label_fit import judge_labels
from framework.metrics.transcripts import read_transcripts
from framework.text.cleaner import TextCleaner
from framework.text.scripts import join_words
from framework.utils.console import show_logs
from framework.utils.errors import exit_on_error

Fault = Callable[[list[str], int, random.Random], dict[int, str]]  # from labels and a count to new labels by row


def swapped(labels: list[str], count: int, draw: random.Random) -> dict[int, str]:
    rows = draw.sample(range(len(labels)), max(count, 2))
    return {row: labels[other] for row, other in zip(rows, rows[1:] + rows[:1], strict=True)}


def shifted(labels: list[str], count: int, draw: random.Random) -> dict[int, str]:
    first = draw.randrange(len(labels) - count)
    return {row: labels[row + 1] for row in range(first, first + count)}


def shortened(keep: Callable[[list[str], random.Random], list[str]]) -> Fault:
    def fault(labels: list[str], count: int, draw: random.Random) -> dict[int, str]:
        rows = draw.sample(range(len(labels)), count)
        return {row: join_words(keep(split_units(labels[row], "mixed"), draw)) for row in rows}

    return fault


def without_three_inner_words(words: list[str], draw: random.Random) -> list[str]:
    first = draw.randint(1, max(len(words) - 4, 1))
    return words[:first] + words[first + 3 :]


FAULTS: dict[str, Fault] = {
    "swapped": swapped,
    "shifted by a row": shifted,
    "cut at a random word": shortened(lambda words, draw: words[: draw.randint(1, max(len(words) - 1, 1))]),
    "last two words cut": shortened(lambda words, _: words[:-2]),
    "last word cut": shortened(lambda words, _: words[:-1]),
    "first word cut": shortened(lambda words, _: words[1:]),
    "three inner words cut": shortened(without_three_inner_words),
}


def trial(labels: list[str], heard: list[str], wrong: dict[int, str]) -> tuple[list[bool], list[bool]]:
    """Whether each wrong label is flagged, and whether each right one is."""
    given = [wrong.get(row, label) for row, label in enumerate(labels)]
    flags: tuple[list[bool], list[bool]] = [], []
    for verdict, label, true_label in zip(judge_labels(given, heard)[0], given, labels, strict=True):
        flags[label == true_label].append(verdict.is_flagged)
    return flags


def measure(args: argparse.Namespace) -> None:
    texts = read_transcripts(args.data / "text"), read_transcripts(args.hyp)
    scored = evaluate(*texts, TextCleaner(language=args.language), "char")
    labels, heard = [row.reference for row in scored.utterances], [row.hypothesis for row in scored.utterances]
    print(f"{len(labels)} clips, CER {scored.total.error_rate:.1%}")
    for name, fault in FAULTS.items():
        wrong, right = [], []
        for seed in range(args.trials):
            flags = trial(labels, heard, fault(labels, round(args.share * len(labels)), random.Random(seed)))
            wrong += flags[0]
            right += flags[1]
        caught, false = sum(wrong) / len(wrong), sum(right) / len(right)
        print(f"{name:22} {caught:6.1%} of {len(wrong)} wrong labels flagged, and {false:.1%} of the right ones")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a data directory whose labels are right")
    parser.add_argument("hyp", type=Path, help="a model's transcripts of it")
    parser.add_argument("--language", help="for cleaning both")
    parser.add_argument("--share", type=float, default=0.02, help="of the labels that each trial spoils")
    parser.add_argument("--trials", type=int, default=50)
    show_logs()
    with exit_on_error():
        measure(parser.parse_args())
