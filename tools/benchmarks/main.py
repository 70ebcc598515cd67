"""Time speechtask against its peers. After a warm-up, both take turns on the same clips, threads and precision."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from framework.config.argument_types import positive_int
from framework.utils.console import progress, show_logs
from framework.utils.errors import UserError, exit_on_error
from tools.benchmarks.works import ENGLISH_MODEL, TUNED, WHISPER, WHISPER_WORKS, WORKS, Clip, Setting, Work

ROOT = Path(__file__).parents[2]
# Each flag's default under $SPEECHTASK_CORPORA, and what it names.
CORPORA = {
    "train_data": ("speechocean762/train", "a data directory of English speech"),
    "test_data": ("librispeech-test-other", "a data directory of English speech"),
    "long_audio": ("long/lj001.opus", "an English recording, with its text in the last column of a .tsv beside it"),
    "tune_data": (None, "a folder with the data directories train and test, of short clips in --language"),
}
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
    """Operations a second, in the precision that the benchmark uses there, and with the quicker library."""
    import torch

    from framework.layers.onednn import onednn_products
    from framework.utils.process import reuse_freed_memory

    reuse_freed_memory()  # as our side does, or the time would go into zeroing pages
    size, dtype = (8192, torch.bfloat16) if device == "cuda" else (2048, torch.float32)
    matrix, times = torch.randn(size, size, device=device, dtype=dtype), []
    for library in (nullcontext, onednn_products) * 10:
        with torch.no_grad(), library():
            started = time.perf_counter()
            float(torch.nn.functional.linear(matrix, matrix)[0, 0])
            times.append(time.perf_counter() - started)
    return 2 * size**3 / min(times)


def error_rates(setting: Setting, clips: Sequence[Clip], transcripts: Sequence[Sequence[str]]) -> str:
    """Each side's WER, and for a fine-tune its CER too."""
    from framework.metrics.error_rate import add_up, count_errors, split_units
    from framework.text.cleaner import TextCleaner

    clean = TextCleaner("default", setting.language).for_scoring

    def rate(texts: Sequence[str], unit: str) -> str:
        pairs = [(clean(clip.text, text), clean(text, clip.text)) for clip, text in zip(clips, texts, strict=True)]
        counts = (count_errors(split_units(said, unit), split_units(heard, unit)) for said, heard in pairs)
        return f"{100 * add_up(counts).error_rate:.2f}"

    words, letters = (", ".join(rate(texts, unit) for texts in transcripts if texts) for unit in ("word", "char"))
    return f"{words} (CER {letters})" if setting.work.data == "tune_data" else words


def with_range(ratios: Sequence[float]) -> str:
    return f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


Answers = list[dict[str, Any]]  # ours, and the peer's


def take_turns(
    setting: Setting, pythons: dict[str, str], description: Path, rounds: int
) -> tuple[list[Answers], Answers, float]:
    """The answers for each timed round and for the warm-up, and the operations of one of our rounds if countable."""
    work, sides = setting.work, [Side(python, name, description) for name, python in pythons.items()]
    try:
        warm_ups = [side.ask() for side in sides]
        pairs = [[side.ask(every=work.timed_every) for side in sides] for _ in progress(range(rounds), work.title)]
        # PyTorch can count only what it runs by its own kernels, outside compiled code.
        is_countable = not (work.ours in ("beam", "paraformer") or work.export or work.is_whisper or setting.compile)
        return pairs, warm_ups, sides[0].ask(every=work.timed_every, count=True)["operations"] if is_countable else 0
    finally:
        for side in sides:
            side.process.kill()


def train_and_transcribe(pythons: dict[str, str], description: Path) -> tuple[Answers, Answers]:
    """One side after the other, with no warm-up, which would be more training."""
    trainings, transcriptions = [], []
    for name, python in progress(pythons.items(), "Fine-tuning", unit="side"):
        side = Side(python, name, description)
        try:
            trainings.append(side.ask())
            transcriptions.append(side.ask(move_on=True))
        finally:
            side.process.kill()
    return trainings, transcriptions


def compare(setting: Setting, peer_python: str, rounds: int, peak: float) -> list[str]:
    work, description = setting.work, Path(setting.folder, "setting.json")
    description.write_text(json.dumps(asdict(setting)))
    pythons = {"ours": sys.executable, "peers": peer_python}
    if work.is_scored_training:
        trainings, scored = train_and_transcribe(pythons, description)
        pairs, operations = [trainings], 0.0
    else:
        pairs, scored, operations = take_turns(setting, pythons, description, rounds)
    audio = work.epochs * sum(clip.seconds for clip in setting.clips[:: work.timed_every])
    seconds = [median(answer["seconds"] for answer in answers) for answers in zip(*pairs, strict=True)]
    times = f" ({seconds[0]:.0f} s, {seconds[1]:.0f} s)" if work.is_scored_training else ""
    return [
        work.title + ", ours compiled" * setting.compile,
        work.peer,
        ", ".join(f"{audio / own:,.1f}" for own in seconds) + times,
        with_range([theirs["seconds"] / ours["seconds"] for ours, theirs in pairs]),
        ", ".join(f"{answer['bytes'] / 1e9:.2f}" for answer in pairs[-1]),
        f"{operations / seconds[0] / peak:.0%}" if operations else "",
        error_rates(setting, setting.test_clips or setting.clips, [answer["texts"] for answer in scored]),
    ]


def start_up(clip: Clip, exports: dict[str, str], peer_python: str, rounds: int) -> Iterator[list[str]]:
    """Whole processes, from their start to their end. ``exports`` has a CTC model's ONNX folder in each precision."""

    def seconds(command: Sequence[str], status: int = 0) -> float:
        started = time.perf_counter()
        if (done := subprocess.run(command, cwd=ROOT, capture_output=True, text=True)).returncode != status:
            sys.exit(done.stderr)
        return time.perf_counter() - started

    def row(title: str, words: Sequence[str], peer: str, theirs: Sequence[str], status: int = 0) -> list[str]:
        ours = [sys.executable, "-m", "framework", *words]
        _warm_up, *pairs = [(seconds(ours, status), seconds(theirs)) for _ in range(1 + rounds)]
        times = ", ".join(f"{median(side):.2f} s" for side in zip(*pairs, strict=True))
        return [title, peer, f"({times})", with_range([other / own for own, other in pairs]), "", "", ""]

    torch = "importing torch", [sys.executable, "-c", "import torch"]
    for flag, status in (("--help", 0), ("--no_such_flag", 2)):
        yield row(f"`train asr {flag}`", ["train", "asr", flag], *torch, status)
    script = [peer_python, "-m", "tools.benchmarks.whisper_script", WHISPER, clip.path]
    title, transcribe = f"`transcribe` {clip.seconds:.0f} s with", ["transcribe", clip.path, "--model"]
    yield row(f"{title} whisper-base", [*transcribe, WHISPER], "transformers", script)
    for kind, folder in exports.items():
        yield row(f"{title} wav2vec2-base-960h's ONNX folder, {kind}", [*transcribe, folder], *torch)


def print_row(cells: Sequence[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    names = ", ".join(dict.fromkeys([*WORKS["cpu"], "start", *WORKS["cuda"]]))
    text = f"by default all for the device but Whisper's, for which 'whisper' stands: {names}"
    parser.add_argument("works", nargs="*", metavar="WORK", help=text)
    corpora = os.environ.get("SPEECHTASK_CORPORA")
    for flag, (corpus, text) in CORPORA.items():
        default = Path(corpora, corpus) if corpora and corpus else None
        text += f"; by default $SPEECHTASK_CORPORA/{corpus}" if corpus else ""
        parser.add_argument(f"--{flag}", type=Path, default=default, metavar="PATH", help=text)
    parser.add_argument("--language", default="fa", metavar="CODE", help="of --tune_data; by default fa")
    parser.add_argument(TUNED, type=Path, metavar="DIR", help="whisper-base, fine-tuned on --tune_data")
    parser.add_argument("--models_dir", type=Path, metavar="DIR", help="keep exported models here, and use them again")
    parser.add_argument("--prepare", action="store_true", help="only fill --models_dir, and time nothing")
    parser.add_argument("--device", choices=WORKS, default="cpu", help="each has its own works")
    parser.add_argument("--rounds", type=positive_int, default=5, metavar="N", help="timed turns for each side")
    parser.add_argument("--compile", action="store_true", help="train our side with --compile")
    parser.add_argument("--peer_python", help="an interpreter that has the peers; by default they go into .venv-peers")
    args = parser.parse_args()
    available = [*WORKS[args.device], *["start"] * (args.device == "cpu")]
    chosen = args.works or [name for name in available if name not in WHISPER_WORKS]
    args.works = [name for word in chosen for name in (WHISPER_WORKS if word == "whisper" else [word])]
    for name in args.works:
        if name not in available:
            raise UserError(f"--device {args.device} has no work '{name}'. Choose from: {', '.join(available)}.")
        if (work := WORKS[args.device].get(name)) and not getattr(args, work.data_flag):
            raise UserError(f"{name} needs --{work.data_flag}, {CORPORA[work.data_flag][1]}")
        if name == "start" and not args.test_data:
            raise UserError(f"start needs --test_data, {CORPORA['test_data'][1]}")
        if work and work.model == TUNED and not (args.tuned_model and args.tuned_model.is_dir()):
            raise UserError(f"{name} needs {TUNED}, the folder of a fine-tuned Whisper")
    if args.prepare and not args.models_dir:
        raise UserError("--prepare needs --models_dir")
    return args


def build_setting(
    args: argparse.Namespace, work: Work, clips: Sequence[Any], models: Sequence[str], folder: Path
) -> Setting:
    """``clips`` are the utterances to time and to score, and ``models`` ours and the peer's."""
    import torch

    from framework.utils.devices import choose_dtype
    from tools.benchmarks import material

    timed, scored = (
        material.as_flac(utterances, folder / name, as_written=work.is_whisper)
        for utterances, name in zip(clips, ("audio", "test_audio"), strict=True)
    )
    if work.ours in material.PREPARATIONS:
        material.PREPARATIONS[work.ours](timed, folder)
    setting = Setting(work, timed, args.device, str(folder), args.compile, test_clips=scored)
    setting.our_model, setting.peer_model = models
    setting.language = args.language if work.data == "tune_data" else "en"
    setting.bf16 = work.is_scored_training and choose_dtype("fastest", torch.device(args.device)) == torch.bfloat16
    return setting


def main() -> None:
    args = parse_args()
    from framework.utils.devices import choose_device
    from tools.benchmarks import material
    from tools.benchmarks.models import exported, prepare_models

    choose_device(args.device)
    works = {name: work for name, work in WORKS[args.device].items() if name in args.works}
    # All of them first, so that too little data is refused before anything is timed.
    clips = {name: material.choose_clips(work, getattr(args, work.data_flag).resolve()) for name, work in works.items()}
    peer_python = args.peer_python or material.install_peers(ROOT / ".venv-peers")
    with tempfile.TemporaryDirectory() as unkept:
        models, models_dir = {}, Path(args.models_dir or unkept).resolve()
        for name, work in works.items():
            source = str(args.tuned_model.resolve()) if work.model == TUNED else work.model
            models[name] = prepare_models(work, source, models_dir, peer_python)
        kinds = ("fp32", "int8") if "start" in args.works else ()
        exports = {kind: exported(ENGLISH_MODEL, kind, models_dir) for kind in kinds}
        if args.prepare:
            return
        peak = matmul_peak(args.device)
        print(f"Matrix products peak at {peak / 1e9:,.0f} GFLOP/s.\n")
        print_row(COLUMNS)
        print_row(["---"] * len(COLUMNS))
        for name, work in works.items():
            with tempfile.TemporaryDirectory() as scratch:
                setting = build_setting(args, work, clips[name], models[name], Path(scratch))
                print_row(compare(setting, peer_python, args.rounds, peak))
        if exports:
            clip = material.short_clip(args.test_data.resolve(), Path(unkept))
            for row in start_up(clip, exports, peer_python, args.rounds):
                print_row(row)


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        main()
