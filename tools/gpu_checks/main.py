"""Train, resume and run every task, model family and encoder on a GPU, compare with the CPU, and write a report."""

import argparse
import importlib
import logging
import os
import re
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from framework.config.argument_types import positive_float, positive_int
from framework.utils.console import printable, show_logs
from framework.utils.errors import UserError, exit_on_error
from framework.utils.outputs import Outputs
from framework.utils.process import cores_per_rank, tune_for_training
from tools.gpu_checks.isolation import PASSED, Check, Outcome, run_checks

logger = logging.getLogger("framework.gpu_check")

_SPARE_SECONDS = 20  # for starting Python, stopping what hangs, and the report
# Shares of the whole time. The works are timed last and alone, and also get what the other checks have left.
_SHARE_BEFORE_TIMING, _SHARE_OF_ONE_CHECK = 0.6, 0.25
_MOST_JOBS, _GIBIBYTES_FOR_A_JOB = 8, 2
_LOG_LINES_SHOWN = 100


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/gpu_check", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="WORD", help="run only the checks with one of these in their title")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu runs it small, to try the tool")
    parser.add_argument(
        "--report", type=Path, default=Path("gpu_check.md"), metavar="FILE", help="default: %(default)s"
    )
    parser.add_argument("--minutes", type=positive_float, default=8.0, metavar="N", help="the time limit; default: 8")
    parser.add_argument("--jobs", type=positive_int, metavar="N", help=f"checks at once; by default up to {_MOST_JOBS}")
    parser.add_argument("--peer_python", help="an interpreter that has the peers; by default .venv-peers's or this one")
    return parser.parse_args()


def import_ahead(device: str) -> None:
    """What every check would import for itself. None of it starts CUDA."""
    modules = ["framework.tasks.training", "framework.api.loading", "tools.gpu_checks.checks"]
    if device == "cpu":  # these may ask the driver for its devices
        modules += ["torch._dynamo", "framework.train.sharding", "framework.train.sharded_checkpoints"]
    for module in modules:
        importlib.import_module(module)
    # Drawing a run's curves takes longer than these runs do.
    importlib.import_module("framework.train.reporting").draw_curves = lambda records, path: path.touch()  # type: ignore[attr-defined]


def set_up(device: str, folder: Path) -> dict[str, Any]:
    from tools.gpu_checks.checks import describe_machine
    from tools.gpu_checks.material import write_corpora

    machine = describe_machine(device)
    clips = dict(train_clips=64, valid_clips=8) if device == "cuda" else dict(train_clips=4, valid_clips=2)
    write_corpora(folder, **clips)
    return machine | {"corpora": str(folder)}


def correctness_checks(device: str, machine: dict[str, Any], seconds: float) -> list[Check]:
    """The slowest first, so that the others run beside them."""
    from tools.gpu_checks.checks import Setup, check_compiled, check_model, check_ranks
    from tools.gpu_checks.models import FAMILIES, SmallModel, registered_models, with_encoder

    steps, batch_size = (20, 8) if device == "cuda" else (2, 2)
    setup = Setup(device, Path(machine["corpora"]), steps, batch_size, machine["ranks"], machine["half_precision"])
    conformer = SmallModel(with_encoder("conformer"))
    for_a_while = dict(freeze_param="encoder.layers.0", unfreeze_step=steps // 2, gradient_checkpointing=True)
    checks = [Check("--compile", partial(check_compiled, conformer, setup), 2 * seconds)]
    for parallel in ("ddp", "fsdp"):
        # Fewer clips would be joined on several ranks than on the CPU.
        model = conformer.with_settings(parallel=parallel, join_seconds=0, **for_a_while)
        checks.append(Check(f"--parallel {parallel}", partial(check_ranks, model, setup), seconds))
    models = registered_models()
    models["--precision fp16"] = conformer.with_settings(precision="fp16", accum_grad=2)
    models["--lora_rank"] = FAMILIES["asr", "whisper"].with_settings(lora_rank=4)
    models["attention alone"] = FAMILIES["asr", "ctc_attention"].with_settings(model_conf=dict(ctc_weight=0))
    if device == "cuda":
        models["the default model, with loader workers"] = SmallModel(dict(num_workers=None))
    return checks + [Check(title, partial(check_model, model, setup), seconds) for title, model in models.items()]


def timing_checks(args: argparse.Namespace, machine: dict[str, Any], seconds: float) -> list[Check]:
    from tools.gpu_checks.speed import default_peer_python, shortened_works, time_work

    settings = args.device, args.peer_python or default_peer_python(), machine["half_precision"]
    works = shortened_works(args.device, machine["gibibytes"])
    return [Check(f"speed: {work.title}", partial(time_work, work, *settings), seconds) for work in works]


def on_one_thread(check: Check) -> Check:
    """For checks that share the cores."""

    def work(folder: Path) -> Any:
        import torch

        torch.set_num_threads(1)
        return check.work(folder)

    return Check(check.title, work, check.seconds)


def run_all(args: argparse.Namespace, scratch: Path, started: float) -> Iterator[Outcome]:
    seconds = max(60 * args.minutes - _SPARE_SECONDS, 0)
    one_check, deadline = _SHARE_OF_ONE_CHECK * seconds, started + seconds
    import_ahead(args.device)
    (start,) = run_checks([Check("set-up", partial(set_up, args.device), one_check)], scratch, 1, deadline)
    if start.status != PASSED:
        yield start
        return
    machine = start.result

    def chosen(checks: list[Check]) -> list[Check]:
        return [check for check in checks if not args.only or any(word in check.title for word in args.only)]

    checks = chosen(correctness_checks(args.device, machine, one_check))
    timings = chosen(timing_checks(args, machine, 2 * one_check))
    if not (checks or timings):
        raise UserError(f"no check has {' or '.join(args.only)} in its title")
    yield Outcome(start.title, PASSED, machine["description"], start.seconds)
    room = int(machine["gibibytes"] // _GIBIBYTES_FOR_A_JOB) if args.device == "cuda" else _MOST_JOBS
    jobs = args.jobs or max(min(cores_per_rank(), room, _MOST_JOBS), 1)
    checks_end = started + _SHARE_BEFORE_TIMING * seconds if timings and args.device == "cuda" else deadline
    yield from run_checks([on_one_thread(check) for check in checks], scratch, jobs, checks_end)
    yield from run_checks(timings, scratch, 1, deadline)


def report(outcomes: Sequence[Outcome], seconds: float, is_complete: bool) -> str:
    failures = [outcome for outcome in outcomes if outcome.status != PASSED]
    summary = f"{len(outcomes) - len(failures)} of {len(outcomes)} checks passed in {seconds:.0f} s."
    lines = ["# GPU check", "", summary if is_complete else f"Interrupted. {summary}", ""]
    lines += ["| Check | Status | Seconds | Result |", "|---|---|---|---|"]
    for outcome in outcomes:
        result = re.sub(r"([|<])", r"\\\1", outcome.result)
        lines.append(f"| {outcome.title} | {outcome.status} | {outcome.seconds:.0f} | {result} |")
    for outcome in failures:
        if end_of_log := outcome.log.splitlines()[-_LOG_LINES_SHOWN:]:
            lines += ["", f"## {outcome.title}", "", *(f"    {line}" for line in end_of_log)]
    return printable("\n".join(lines)) + "\n"


def main() -> int:
    """The status is 0 if every check has passed."""
    started, args = time.monotonic(), parse_args()
    tune_for_training()
    for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID"):  # a cluster's shell may have set them
        os.environ.pop(name, None)
    outputs = Outputs(args.report.parent, "gpu_check", advice="Move it, or choose another --report.")
    outputs.check([args.report])
    outcomes, is_complete = list[Outcome](), False
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, suppress(KeyboardInterrupt):
        for outcome in run_all(args, Path(scratch), started):
            outcomes.append(outcome)
            logger.info("%s: %s. %s", outcome.title, outcome.status, outcome.result)
        is_complete = True
    outputs.write(args.report, report(outcomes, time.monotonic() - started, is_complete))
    logger.info("Wrote %s.", args.report)
    return 0 if is_complete and all(outcome.status == PASSED for outcome in outcomes) else 1


if __name__ == "__main__":
    show_logs()
    with exit_on_error():
        sys.exit(main())
