"""Kill training at random moments, and let it meet faults. Every run must end as an undisturbed one does.

Runs are forked from this process, which has imported everything, so that each starts at once. It needs Linux.
"""

import argparse
import ctypes
import errno
import multiprocessing
import os
import random
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = "1"

import matplotlib.figure  # noqa: F401
import torch
import torch._dynamo
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

import framework.tasks.training
import framework.train.sharded_checkpoints
import framework.train.sharding  # noqa: F401
from framework.cli.main import main as speechtask
from framework.data.kaldi import read_data_dir
from framework.data.prepare import Sharding, write_data_dirs
from framework.tasks import ASRTask
from framework.train.engine import Engine
from framework.train.trainer import Trainer
from framework.utils.console import progress, show_logs

SPEECH = Path(__file__).parents[1] / "egs/demo/asr/synthetic_speech"
STEPS = 14
FLAGS = [
    *("--encoder_conf", "{output_size: 32, linear_units: 48, num_blocks: 2, layer_drop_rate: 0.2}", "--device", "cpu"),
    *("--frontend_conf", "n_mels=20", "--speed_perturb", "0.9", "1.1", "--batch_size", "3", "--accum_grad", "2"),
    *("--max_steps", str(STEPS), "--valid_interval", "4", "--save_interval", "3", "--keep_nbest_models", "2"),
    *("--use_tensorboard", "false"),
]
SETUPS: dict[str, tuple[Any, ...]] = {
    "one process": (1, "--num_workers", "1"),
    "two DDP ranks": (2,),
    "two FSDP ranks": (2, "--parallel", "fsdp"),
}
PHASES = ("starting", "training", "saving", "validating", "finishing")
PROMPT_SECONDS = 60
FORK = multiprocessing.get_context("fork")
Fault = Callable[[Any], object]  # called in the last rank before a step, with its batches; step 0 is the start


class Run:
    """One start of a training command. Rank 0 shows its phase and step in shared memory."""

    def __init__(self, setup: str, data: Path, exp: Path, fault: Fault | None = None, fault_step: int = 0) -> None:
        self.phase: Any = FORK.RawValue(ctypes.c_int)
        self.step: Any = FORK.RawValue(ctypes.c_int)
        self.log = Path(tempfile.mkstemp(".log", dir=exp.parent)[1])
        port = free_port()
        size, *flags = SETUPS[setup]
        self.ranks = []
        for rank in range(size):
            env = dict(RANK=rank, WORLD_SIZE=size, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
            own_fault = (fault, fault_step) if rank == size - 1 else (None, 0)
            self.ranks.append(FORK.Process(target=self._work, args=(command(data, exp, *flags), env, *own_fault)))
            self.ranks[-1].start()

    def _work(self, words: list[str], env: dict[str, Any], fault: Fault | None, fault_step: int) -> None:
        os.environ.update({name: str(value) for name, value in env.items()})
        sys.stderr = self.log.open("a", buffering=1)
        phase, shown_step = (self.phase, self.step) if env["RANK"] == 0 else (ctypes.c_int(), ctypes.c_int())

        def show(owner: Any, method: str, name: str) -> None:
            real = getattr(owner, method)

            def shown(*args: Any) -> Any:
                if owner is Engine and (step := args[2]):
                    shown_step.value = step
                    if fault and step == fault_step:
                        fault(args[1])
                outer = phase.value
                phase.value = outer if PHASES[outer] == "finishing" else PHASES.index(name)
                result = real(*args)
                phase.value = outer if name == "validating" else phase.value
                return result

            setattr(owner, method, shown)

        show(Engine, "train_step", "training")
        for method, name in (("_validate_and_save", "saving"), ("_evaluate", "validating"), ("_finish", "finishing")):
            show(Trainer, method, name)
        if fault and fault_step == 0:
            fault(None)
        speechtask(words)

    def is_alive(self) -> bool:
        return all(rank.is_alive() for rank in self.ranks)

    def end(self, statuses: Sequence[int], *phrases: str) -> str:
        """Wait for every rank, and check how they ended."""
        # A rank's sentinel closes only when its loader workers have ended too.
        seconds = PROMPT_SECONDS * (10 if statuses == [0] else 1)
        if not all(wait([rank.sentinel], seconds) for rank in self.ranks):
            for rank in self.ranks:
                rank.kill()
            require(False, f"a process did not end, after this log:\n{self.log.read_text()}")
        for rank in self.ranks:
            rank.join()
        codes, text = [rank.exitcode for rank in self.ranks], self.log.read_text()
        is_clear = "Traceback" not in text and all(phrase in text for phrase in phrases)
        require(is_clear and set(codes) <= set(statuses), f"exit statuses {codes}, and this log:\n{text}")
        return text


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def be_node(port: int, is_host: bool, log: Path, work: Callable[[], None]) -> None:
    """Run torchrun's agent for one of two nodes, with one rank, which it forks."""
    sys.stderr = log.open("a", buffering=1)
    os.setsid()  # so that a node which hangs can be ended with its rank
    config = LaunchConfig(
        min_nodes=2,
        max_nodes=2,
        nproc_per_node=1,
        run_id="campaign",
        rdzv_backend="c10d",
        rdzv_endpoint=f"127.0.0.1:{port}",
        rdzv_configs={"is_host": is_host},
        local_addr="127.0.0.1",
        max_restarts=1,
        start_method="fork",
    )
    elastic_launch(config, work)()


def command(data: Path, exp: Path, *flags: Any) -> list[str]:
    places = ["--train_data", data / "train", "--valid_data", data / "valid", "--output_dir", exp]
    return [str(word) for word in ("train", "asr", *places, *FLAGS, *flags)]


def require(condition: object, problem: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {problem}")


class Campaign:
    def __init__(self, root: Path, seed: int) -> None:
        self.root, self.random, self.data = root, random.Random(seed), root / "data"
        sets = {self.data / name: read_data_dir(SPEECH / name)[:count] for name, count in (("train", 25), ("valid", 7))}
        write_data_dirs(sets, sharding=Sharding(10, 0, lambda clip, error: require(False, str(error))))
        self.expected: dict[str, bytes] = {}

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.root))

    def require_same_end(self, setup: str, exp: Path, data: Path | None = None) -> str:
        """Finish the run, and return the log of that."""
        if setup not in self.expected:
            Run(setup, self.data, undisturbed := self.new_folder()).end([0])
            self.expected[setup] = (undisturbed / "model/model.safetensors").read_bytes()
        text = Run(setup, data or self.data, exp).end([0])
        require("damaged" not in text, "a checkpoint was damaged")
        require((exp / "model/model.safetensors").read_bytes() == self.expected[setup], f"other weights: {setup}")
        return text

    def kill_once(self, setup: str, exp: Path) -> tuple[str, str] | None:
        """The signal and the phase that it met, or None if the run ended first."""
        number, run = self.random.choice([signal.SIGKILL, signal.SIGTERM]), Run(setup, self.data, exp)
        aim = self.random.choices(range(len(PHASES)), weights=[1, 3, 3, 3, 1])[0]
        while run.is_alive() and run.phase.value != aim:
            time.sleep(0.001)
        time.sleep(self.random.uniform(0, 0.25 if PHASES[aim] in ("starting", "training") else 0.03))
        phase, step = PHASES[run.phase.value], run.step.value
        if not run.is_alive():
            run.end([0])
            return None
        victims = self.random.choice([run.ranks, [self.random.choice(run.ranks)]])
        # Before the ranks have met, one cannot know that the other is gone. There torchrun ends it.
        for rank in run.ranks if phase == "starting" else victims:
            os.kill(rank.pid or 0, number)
        text = run.end([0, 1, 130, -number])
        if number == signal.SIGTERM and phase in ("training", "saving", "validating"):
            saved = max(int(path.stem.removeprefix("step_")) for path in exp.glob("checkpoints/step_*"))
            require(saved >= step, f"SIGTERM at step {step} left step {saved}:\n{text}")
        return number.name, phase

    def kills(self, count: int) -> None:
        seen, runs = Counter[tuple[str, ...]](), 0
        with progress(None, "Kills", total=count) as bar:
            while seen.total() < count:
                setup, exp = list(SETUPS)[runs % len(SETUPS)], self.new_folder()
                for _ in range(min(5, -(-count // len(SETUPS)), count - seen.total())):
                    if not (kill := self.kill_once(setup, exp)):
                        break
                    seen[(setup, *kill)] += 1
                    bar.update()
                self.require_same_end(setup, exp)
                runs += 1
        print(f"{seen.total()} kills in {runs} runs; each run ended with the undisturbed run's weights, bit for bit")
        for column in range(3):
            totals = Counter(key[column] for key in seen.elements())
            print("  " + ", ".join(f"{name}: {total}" for name, total in sorted(totals.items())))

    def some_step(self) -> int:
        return self.random.randint(5, STEPS - 5)

    def full_disk(self) -> None:
        def fill(_: Any) -> None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

        for setup in ("one process", "two FSDP ranks"):
            Run(setup, self.data, exp := self.new_folder(), fill, self.some_step()).end([2], "error: cannot write")
            self.require_same_end(setup, exp)

    def unreadable_shard(self) -> None:
        data, exp = shutil.copytree(self.data, self.new_folder() / "data"), self.new_folder()
        shard = self.random.choice(sorted(data.glob("train/*.tar")))
        run = Run("two DDP ranks", data, exp, lambda _: os.truncate(shard, 1000), self.some_step() - 2)
        run.end([1], f"{shard} is truncated")
        shutil.copy(self.data / "train" / shard.name, shard)
        self.require_same_end("two DDP ranks", exp, data)

    def unreadable_clip(self) -> None:
        data = shutil.copytree(self.data, self.new_folder() / "data")
        clip = self.random.choice(read_data_dir(data / "train"))

        def spoil(_: Any) -> None:
            assert clip.audio.member
            with open(clip.audio.location, "rb+") as file:
                os.pwrite(file.fileno(), bytes(clip.audio.member.size), clip.audio.member.offset)

        Run("one process", data, self.new_folder(), spoil, 2).end([0], f"dropped {clip.id}: not an audio file")

    def nan_on_one_rank(self) -> None:
        for setup in ("two DDP ranks", "two FSDP ranks"):
            step = self.random.choice([6, 7, 8])  # in which the last rank has clips
            run = Run(
                setup, self.data, self.new_folder(), lambda batches: batches[0].inputs["speech"].fill_(1e30), step
            )
            require(run.end([0], f"step {step} was skipped").count("was skipped") == 1, "more steps were skipped")

    def two_runs_in_one_folder(self) -> None:
        exp, second_has_ended = self.new_folder(), FORK.Event()
        first = Run("one process", self.data, exp, lambda _: second_has_ended.wait(), self.some_step())
        while first.is_alive() and not first.step.value:
            time.sleep(0.01)
        Run("one process", self.data, exp).end([2], "another run is training")
        second_has_ended.set()
        first.end([0])
        self.require_same_end("one process", exp)

    def dead_rank_under_torchrun(self) -> None:
        exp = self.new_folder()
        launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--max-restarts=1"]
        launcher += ["--local_addr=127.0.0.1", "--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "-m", "framework"]
        with subprocess.Popen([*launcher, *command(self.data, exp)], stderr=subprocess.PIPE, text=True) as job:
            assert job.stderr
            next(line for line in job.stderr if "step 4 valid" in line)
            ranks = [
                int(pid)
                for path in Path(f"/proc/{job.pid}/task").glob("*/children")
                for pid in path.read_text().split()
            ]
            os.kill(self.random.choice(ranks), signal.SIGKILL)
            text = job.stderr.read()
        require(job.returncode == 0 and "Resuming after step" in text, text)
        self.require_same_end("two DDP ranks", exp)

    def dead_rank_while_the_other_node_is_busy(self) -> None:
        """The busy node is restarted without a failure of its own, so the two nodes' restart counts differ."""
        exp, port, fault_step = self.new_folder(), free_port(), self.some_step()
        log, is_busy, dying_rank = exp.with_suffix(".log"), FORK.Event(), self.random.randrange(2)

        def work() -> None:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # in place of the agent's handler
            is_first_start, real_step = not is_busy.is_set(), Engine.train_step
            print(f"restart count {os.environ['TORCHELASTIC_RESTART_COUNT']}", file=sys.stderr)

            def train_step(engine: Engine, batches: Any, step: int, *rest: Any) -> Any:
                if is_first_start and step == fault_step:
                    if engine.world.rank == dying_rank:
                        is_busy.wait()
                        os.kill(os.getpid(), signal.SIGKILL)
                    signal.signal(signal.SIGTERM, signal.SIG_DFL)
                    is_busy.set()
                    signal.pause()
                return real_step(engine, batches, step, *rest)

            Engine.train_step = train_step  # type: ignore[assignment, method-assign]
            ASRTask.main(cmd=command(self.data, exp)[2:])

        nodes = [FORK.Process(target=be_node, args=(port, is_host, log, work)) for is_host in (True, False)]
        for node in nodes:
            node.start()
        have_ended = all(wait([node.sentinel], 5 * PROMPT_SECONDS) for node in nodes)
        for node in nodes:
            if not have_ended and node.is_alive():
                os.killpg(node.pid or 0, signal.SIGKILL)
            node.join()
        text = log.read_text()
        require(all(node.exitcode == 0 for node in nodes) and "Resuming after step" in text, text)
        require((text.count("restart count 0"), text.count("restart count 1")) == (3, 1), text)
        self.require_same_end("two DDP ranks", exp)

    def resume_that_fails_on_one_rank(self) -> None:
        def fail_to_read(*_: Any, **__: Any) -> None:
            raise OSError(errno.EIO, os.strerror(errno.EIO))

        for setup in ("two DDP ranks", "two FSDP ranks"):
            exp, step = self.new_folder(), self.some_step()
            Run(setup, self.data, exp, lambda _: signal.raise_signal(signal.SIGTERM), step).end([130])
            saved = sorted(exp.glob("checkpoints/*"))
            run = Run(setup, self.data, exp, lambda _: setattr(torch, "load", fail_to_read))
            text = run.end([1], "cannot resume", "rank 1", os.strerror(errno.EIO))
            require("damaged" not in text and sorted(exp.glob("checkpoints/*")) == saved, f"it rolled back:\n{text}")
            require(f"Resuming after step {step}." in self.require_same_end(setup, exp), "it rolled back")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the signals, delays and faults")
    args = parser.parse_args()
    show_logs()
    with tempfile.TemporaryDirectory() as root:
        campaign = Campaign(Path(root), args.seed)
        campaign.kills(args.kills)
        faults = [
            campaign.full_disk,
            campaign.unreadable_shard,
            campaign.unreadable_clip,
            campaign.nan_on_one_rank,
            campaign.two_runs_in_one_folder,
            campaign.dead_rank_under_torchrun,
            campaign.dead_rank_while_the_other_node_is_busy,
            campaign.resume_that_fails_on_one_rank,
        ]
        for fault in faults:
            fault()
            print(f"{fault.__name__.replace('_', ' ')}: as it should be", flush=True)


if __name__ == "__main__":
    main()
