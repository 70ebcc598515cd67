"""The checks. Each runs in a process of its own, and returns what it measured, or raises an error."""

import json
import os
import platform
import socket
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
import torch

from framework import __version__, load
from framework.data.kaldi import read_data_dir
from framework.tasks import task_choices
from framework.train.reporting import LOG_FILE
from framework.utils.devices import choose_device, choose_dtype
from tools.gpu_checks.models import Settings, SmallModel

# Dropout and masks are drawn differently on each device and rank, so two runs agree only roughly.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE = 0.1, 0.3
# Of the encoder's output, as a share of its norm. In fp32, a GPU's convolutions round to TF32.
_OUTPUT_TOLERANCES = {"fp32": 0.02, "fp16": 0.03, "bf16": 0.08}
_PRECISION_NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16"}


class CheckFailed(Exception):
    """A result is wrong."""


@dataclass(frozen=True)
class Setup:
    device: str
    corpora: Path
    steps: int
    batch_size: int
    ranks: int = 2
    half_precision: str = "bf16"


def describe_machine(device_name: str) -> dict[str, Any]:
    device = choose_device(device_name)
    software = f"speechtask {__version__}, Python {platform.python_version()}, torch {torch.__version__}"
    if device.type == "cpu":
        hardware = f"a CPU ({torch.backends.cpu.get_cpu_capability()}), so this says nothing about a GPU"
        return dict(description=f"{software}, on {hardware}", ranks=2, half_precision="bf16", gibibytes=0)
    count, gibibytes = torch.cuda.device_count(), torch.cuda.get_device_properties(device).total_memory / 2**30
    hardware = f"{count} x {torch.cuda.get_device_name(device)} ({gibibytes:.0f} GiB), CUDA {torch.version.cuda}"
    half_precision = _PRECISION_NAMES[choose_dtype("auto", device)]
    return dict(
        description=f"{software}, on {hardware}",
        ranks=min(count, 2),
        half_precision=half_precision,
        gibibytes=gibibytes,
    )


class Training:
    """A small model's runs in one folder: one on the device, in two halves, and one on the CPU in fp32."""

    def __init__(self, model: SmallModel, setup: Setup, folder: Path) -> None:
        self.setup, self.task = setup, task_choices.get_class(model.task)
        self.corpus, self.exp, self.reference = setup.corpora / model.corpus, folder / "exp", folder / "on_cpu"
        self.settings: Settings = dict(
            train_data=self.corpus / "train",
            valid_data=self.corpus / "valid",
            device=setup.device,
            precision=setup.half_precision,
            batch_size=setup.batch_size,
            num_workers=0,
            scheduler=None,  # so that the first half does not depend on the run's length
            log_interval=1,
            valid_interval=setup.steps,
            keep_nbest_models=1,
            use_tensorboard=False,
        )
        self.settings |= model.settings
        if model.prepare:
            self.settings |= model.prepare(folder / "prepared", self.corpus)

    def train_and_resume(self) -> None:
        self.task.train(**self.settings, output_dir=self.exp, max_steps=self.setup.steps // 2)
        first_half = _training_records(self.exp)
        self.task.train(**self.settings, output_dir=self.exp, max_steps=self.setup.steps)
        # Each record holds a measured speed, which a step that was done again would not repeat.
        if _training_records(self.exp)[: len(first_half)] != first_half:
            raise CheckFailed("the run started again, and did not resume")

    def compare_losses(self) -> str:
        on_cpu = dict(device="cpu", precision="fp32", parallel="ddp", compile=False, num_workers=0)
        self.task.train(**self.settings | on_cpu, output_dir=self.reference, max_steps=self.setup.steps)
        records, expected = _training_records(self.exp), _training_records(self.reference)
        if len(records) != self.setup.steps or any(record["loss"] is None for record in records):
            raise CheckFailed("a training loss is missing or not finite")
        # fp16 overflows on purpose while it finds its scale.
        allowed_skips = self.setup.steps // 2 if self.settings["precision"] == "fp16" else 0
        if (skipped := sum("grad_norm" not in record for record in records)) > allowed_skips:
            raise CheckFailed(f"{skipped} of {len(records)} steps had a gradient that is not finite")
        half = self.setup.steps // 2
        loss, cpu_loss = (mean(record["loss"] for record in run[half:]) for run in (records, expected))
        finding = f"loss {loss:.4g} in {self.settings['precision']}, {cpu_loss:.4g} on the CPU"
        if not abs(loss - cpu_loss) <= _LOSS_TOLERANCE * abs(cpu_loss):
            raise CheckFailed(f"after the resume, {finding}")
        taken = [step for step, record in enumerate(records) if "grad_norm" in record]
        norm, cpu_norm = (median(run[step]["grad_norm"] for step in taken) for run in (records, expected))
        finding += f"; gradient norm {norm:.3g} and {cpu_norm:.3g}"
        if not abs(norm - cpu_norm) <= _GRADIENT_TOLERANCE * cpu_norm:
            raise CheckFailed(finding)
        return finding

    def compare_outputs(self) -> str:
        """Use the model in each precision, on clips of several lengths at once."""
        clips = read_data_dir(self.corpus / "valid")[:4]
        audio = [clip.audio for clip in clips]
        expected = np.concatenate(load(self.exp, "cpu", precision="fp32").encode(audio))
        on_gpu = self.setup.device == "cuda"
        precisions = dict.fromkeys([self.setup.half_precision, *(["fp16", "fp32"] if on_gpu else [])])
        findings = []
        for precision in precisions:
            model = load(self.exp, self.setup.device, precision=precision)
            frames = np.concatenate(model.encode(audio))
            error = np.linalg.norm(frames - expected) / np.linalg.norm(expected)
            findings.append(f"{error:.2%} in {precision}")
            if not error <= _OUTPUT_TOLERANCES[precision]:
                raise CheckFailed(f"the encoder's output differs from the CPU's by {findings[-1]}")
            _use(model, audio, clips[0].text or "")
        return f"output within {', '.join(findings)}"


def _training_records(exp: Path) -> list[dict[str, Any]]:
    records = map(json.loads, (exp / LOG_FILE).read_text().splitlines())
    return [record for record in records if record["phase"] == "train"]


def _use(model: Any, audio: list[Any], first_text: str) -> None:
    """Call whatever the model offers. It has hardly learnt, so only a number that is not finite is sure to be wrong."""
    results = []
    if hasattr(model, "transcribe"):
        results.append(model.transcribe(audio))
    if hasattr(model, "assess"):
        results.append(model.assess(audio[0], first_text))
    if model.model.defines_predict:
        results.append(model.predict(audio))
    json.dumps(results, allow_nan=False)


def check_model(model: SmallModel | None, setup: Setup, folder: Path) -> str:
    if model is None:
        raise CheckFailed("it has no small config. Add one to tools/gpu_checks/models.py.")
    training = Training(model, setup, folder)
    training.train_and_resume()
    return f"{training.compare_losses()}; {training.compare_outputs()}"


def check_compiled(model: SmallModel, setup: Setup, folder: Path) -> str:
    from torch._dynamo.utils import counters

    if setup.device == "cpu":  # tracing alone, since a C++ compiler would take minutes
        torch.compiler.set_stance(force_backend="eager")
    training = Training(model.with_settings(compile=True), setup, folder)
    training.train_and_resume()
    if not (graphs := counters["stats"]["unique_graphs"]):
        raise CheckFailed("nothing was compiled")
    return f"{graphs} graphs; {training.compare_losses()}"


def check_ranks(model: SmallModel, setup: Setup, folder: Path) -> str:
    """The ranks are forked, and set up as torchrun would. CUDA must not have started in this process before that."""
    if model.settings["parallel"] == "fsdp" and setup.half_precision == "fp16":
        model = model.with_settings(precision="fp32")
    training = Training(model, setup, folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def be_rank(rank: int) -> None:
        # After a fork PyTorch rebuilds its thread pool on first use, and aborts if two threads get there together.
        torch.set_num_threads(torch.get_num_threads())
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(setup.ranks))
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), TORCHELASTIC_RUN_ID="gpu_check")
        training.train_and_resume()

    torch.multiprocessing.start_processes(be_rank, nprocs=setup.ranks, start_method="fork")
    backend = "NCCL" if setup.device == "cuda" else "gloo"
    return f"{backend}, world size {setup.ranks}; {training.compare_losses()}"
