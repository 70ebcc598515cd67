"""Write an experiment's section of RESULTS.md, and print it. Other experiments' sections are kept."""

import argparse
import json
import os
import platform
import re
import shlex
import subprocess
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from statistics import mean

from framework import __version__
from framework.metrics.error_rate import METRIC_NAMES
from framework.utils.files import read_lines, read_text, write_file


def commit() -> str:
    def git(*words: str) -> str:
        return subprocess.run(
            ["git", *words], cwd=Path(__file__).parents[2], capture_output=True, text=True
        ).stdout.strip()

    try:
        name, changes = git("rev-parse", "--short", "HEAD"), git("status", "--porcelain", "-uno", ":!*.md")
    except FileNotFoundError:
        return "unknown"
    return (name or "unknown") + (" with changes" if changes else "")


def hardware(ngpu: str) -> str:
    import torch

    if ngpu != "0" and torch.cuda.is_available():
        return f"{1 if ngpu == 'auto' else ngpu} x {torch.cuda.get_device_name()}"
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    name = model[1] if model else platform.machine()
    return f"{cores} CPU {'core' if cores == 1 else 'cores'}, {name} ({torch.backends.cpu.get_cpu_capability()})"


def shown_command(words: list[str]) -> str:
    """Absolute paths mean nothing on another machine, so only their last part is kept."""
    return shlex.join(["./run.sh", *(re.sub(r"(^|=)(/|\.\./).*/(?=.)", r"\1.../", word) for word in words)])


def error_table(args: argparse.Namespace) -> list[str]:
    # The script's own rate, and beside it the CER.
    units = {json.loads(read_text(args.exp / "decode" / name / "score.json"))["unit"] for name in args.sets}
    metrics = ["wer", "cer"] if units == {"word"} else ["mer", "cer"] if "mixed" in units else ["cer"]
    models = {"baseline": args.baseline, "decode": "trained"} if args.baseline else {"decode": "trained"}
    lines = [
        "| set | model | clips | " + " | ".join(f"{m.upper()} %" for m in metrics) + " |",
        "|---" * (3 + len(metrics)) + "|",
    ]
    for name in args.sets:
        for folder, model in models.items():
            scores = [json.loads(read_text(args.exp / folder / name / f"{metric}.json")) for metric in metrics]
            rates = " | ".join(f"{100 * score['error_rate']:.2f}" for score in scores)
            lines.append(f"| {name} | {model} | {scores[0]['utterances']} | {rates} |")
    return lines


def pronunciation_table(args: argparse.Namespace) -> list[str]:
    """A row for each figure that `assess --report_dir` gives, and a column for each set."""
    columns = []
    for name in args.sets:
        metrics = json.loads(read_text(args.exp / "decode" / name / "metrics.json"))
        cells = {"clips": str(metrics["clips"]), "units": str(metrics["units"])}
        cells |= {
            f"correlation: {key}": f"{r:.3f}" for key, r in metrics.get("correlations", {}).items() if r is not None
        }
        shares = {f"in the audio: {question}": share for question, share in metrics.get("audio_errors", {}).items()}
        shares |= {key: value for key, value in metrics.items() if isinstance(value, float)}
        shares |= {f"confused within {group}": row["rate"] for group, row in metrics.get("groups", {}).items()}
        for method, outcomes in metrics.get("methods", {}).items():
            shares |= {f"{method}: {question}": share for question, share in outcomes.items()}
        columns.append(cells | {key: f"{share:.1%}" for key, share in shares.items() if share is not None})
    lines = ["| | " + " | ".join(args.sets) + " |", "|---" * (1 + len(columns)) + "|"]
    for key in dict.fromkeys(key for cells in columns for key in cells):
        lines.append(f"| {key} | " + " | ".join(cells.get(key, "") for cells in columns) + " |")
    return lines


def pretraining_table(args: argparse.Namespace) -> list[str]:
    """The rows of `compare`: each seed's error rates, fine-tuned and from scratch, and their means."""
    rows = [json.loads(line) for _, line in read_lines(args.exp / "compare/compare.jsonl")]
    by_start = defaultdict(list)
    for row in rows:
        start = "pretrained" if Path(row["model"]).parent.name == "finetuned" else "from scratch"
        by_start[start].append([100 * score["error_rate"] for score in (*row["sets"].values(), row["average"])])
    lines = [
        f"| {METRIC_NAMES[rows[0]['unit']]} % | {' | '.join(args.sets)} | average |",
        "|---" * (2 + len(args.sets)) + "|",
    ]
    for start, seeds in by_start.items():
        cells = (
            f"{mean(rates):.2f}" + (f" ({', '.join(f'{rate:.1f}' for rate in rates)})" if len(rates) > 1 else "")
            for rates in zip(*seeds, strict=True)
        )
        lines.append(f"| {start} | {' | '.join(cells)} |")
    if len(by_start) == 2:
        ours, theirs = (map(mean, zip(*seeds, strict=True)) for seeds in by_start.values())
        changes = (f"{1 - new / old:.0%}" if old else "" for new, old in zip(ours, theirs, strict=True))
        lines.append(f"| fewer errors | {' | '.join(changes)} |")
    return lines


TABLES = {"asr": error_table, "pronunciation": pronunciation_table, "ssl": pretraining_table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--exp", "--data", "--output"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--task", required=True)
    parser.add_argument("--sets", nargs="+", required=True)
    parser.add_argument("--baseline", default="")
    parser.add_argument("--ngpu", default="auto")
    parser.add_argument("command", nargs="*", help="the recipe's own arguments")
    args = parser.parse_args()

    # Each finished stage leaves its seconds on the first line of a stamp.
    stamps = [args.data / ".done", args.data / ".checked", args.exp / ".done", *args.exp.glob("*/*/.done")]
    seconds = sum(int(read_text(stamp).split()[0]) for stamp in stamps if stamp.exists())
    pretraining = ""
    if args.task == "ssl" and (stamp := args.exp / ".done").exists():
        pretraining = f", of which {int(read_text(stamp).split()[0]) / 60:.1f} are pretraining"
    heading = f"## {args.exp.name}\n"
    lines = [
        *(heading, *TABLES[args.task](args), ""),
        f"- Command: `{shown_command(args.command)}`",
        f"- Time: {seconds / 60:.1f} minutes for stages 1 to 4{pretraining}, on {hardware(args.ngpu)}",
        f"- Commit {commit()}; speechtask {__version__}, Python {platform.python_version()}, torch {version('torch')}",
    ]
    section = "\n".join(lines) + "\n"
    sections = re.split(r"\n(?=## )", read_text(args.output) if args.output.exists() else "# Results\n")
    updated = [section if old.startswith(heading) else old for old in sections]
    write_file(args.output, "\n".join(updated if section in updated else [*updated, section]))
    print(f"{section}\nSaved in {args.output}. The model, its learning curves and error reports are in {args.exp}.")


if __name__ == "__main__":
    main()
