"""The exported and converted models that the sides run. Each is made once in a folder, which can be kept."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tools.benchmarks.works import Work

_FORMATS = {"hf": ["--format", "hf"], "fp32": ["--format", "onnx"], "int8": ["--format", "onnx", "--int8"]}


def prepare_models(work: Work, model: str, folder: Path, peer_python: str) -> tuple[str, str]:
    """Our model and the peer's, for a Hugging Face name or a model folder of ours."""
    ours = exported(model, work.export, folder) if work.export else model
    theirs = exported(model, "hf", folder) if Path(model).is_dir() else model
    if work.peer.startswith("faster-whisper"):
        converter = [peer_python, "-m", "ctranslate2.converters.transformers", "--model", theirs]
        copied = ["--copy_files", "tokenizer.json", "preprocessor_config.json"]
        theirs = _made(folder / _fingerprint(model) / "ctranslate2", [*converter, *copied])
    return ours, theirs


def exported(model: str, kind: str, folder: Path) -> str:
    """``kind`` is ``hf``, or ``fp32`` or ``int8`` for ONNX."""
    command = [sys.executable, "-m", "framework", "export", "--model", model, *_FORMATS[kind]]
    return _made(folder / _fingerprint(model) / kind, command)


def _fingerprint(model: str) -> str:
    """It changes when a folder's model is trained again."""
    times = sorted(path.stat().st_mtime_ns for path in Path(model).glob("**/model.safetensors"))
    return hashlib.sha256(f"{model} {times}".encode()).hexdigest()[:12]


def _made(folder: Path, command: Sequence[str]) -> str:
    if not folder.exists():
        shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*command, "--output_dir", partial], check=True, stdout=sys.stderr)
        partial.rename(folder)
    return str(folder)
