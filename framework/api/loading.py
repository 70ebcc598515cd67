"""``framework.load``."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from framework.inference.options import DETECT_LANGUAGE, InferenceOptions
from framework.inference.recognizer import Recognizer
from framework.interop.onnx.folder import open_graph
from framework.models.storage import WEIGHTS_FILE, StoredModel, find_model_folder, read_model_folder
from framework.tasks import AbsTask
from framework.tasks.finding import find_task
from framework.text.languages import check_language
from framework.utils.errors import UserError


def load(
    name_or_dir: str | os.PathLike[str],
    device: str = "auto",
    batch_size: int | None = None,
    window_seconds: float | None = None,
    pad_seconds: float = 0.0,
    precision: str = "auto",
    vad: bool | None = None,
    latency: float | None = None,
    language: str | None = None,
) -> Any:
    """Open an experiment folder, a model or ONNX folder, a bundled model, or a Hugging Face name or folder.

    The result has ``encode``. A recogniser also has ``transcribe`` and ``align``, a pronunciation model ``assess``,
    and a model that defines it ``predict``.

    Args:
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        batch_size: the most clips or windows to run at once; by default 8 or more, or what fills a GPU.
        window_seconds: longer audio is run in overlapping windows of this length.
        pad_seconds: silence to add at both ends of each clip, for models that were trained with it.
        precision: ``fp32``, ``bf16`` or ``fp16``. ``auto`` is half precision on a GPU, and fp32 on a CPU.
        vad: whether ``transcribe`` writes nothing where it detects no speech; by default, for a model of speech.
        latency: for a model that streams, the most seconds that a frame may wait. It then runs in chunks, on files too.
        language: for Whisper and SenseVoice, that of the calls that name none. For MMS, whose adapters to load.
    """
    options = InferenceOptions(str(device), batch_size, window_seconds, pad_seconds, precision, vad, latency)
    task, stored = find_task(_open(name_or_dir, language), name_or_dir)
    if not stored.is_exported:
        predictor = task.load_predictor(stored, name_or_dir, options)
    elif options.device.startswith("cuda") or precision not in ("auto", "fp32"):
        raise UserError(
            f"{name_or_dir} is an ONNX export, which runs on the CPU as it is. Leave out --device and --precision."
        )
    else:
        options = replace(options, device="cpu", precision="auto")
        predictor = task.load_predictor(stored, name_or_dir, options, open_graph(stored))
    if isinstance(predictor, Recognizer) and predictor.decoding.takes_language and language != DETECT_LANGUAGE:
        predictor.language = language
    return predictor


def _open(name_or_dir: str | os.PathLike[str], language: str | None) -> StoredModel:
    language = None if language == DETECT_LANGUAGE else language
    check_language(language)
    if (folder := find_model_folder(Path(name_or_dir).expanduser())) and (folder / WEIGHTS_FILE).exists():
        return read_model_folder(folder)
    from framework.interop.sources import open_model  # whose importers need PyTorch, which an export may not

    return open_model(name_or_dir, language)


def open_for_export(name_or_dir: str, language: str | None = None) -> tuple[type[AbsTask], StoredModel]:
    stored = _open(name_or_dir, language)
    if stored.is_exported:
        raise UserError(f"{name_or_dir} is an ONNX export. Give the model that it was exported from.")
    return find_task(stored, name_or_dir)
