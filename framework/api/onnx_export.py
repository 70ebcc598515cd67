"""Exporting to ONNX: trace, quantise, check, measure and write."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from framework.api.loading import open_for_export
from framework.data.utterance import Utterance
from framework.inference.options import InferenceOptions
from framework.inference.predictor import Predictor
from framework.inference.recognizer import Recognizer
from framework.interop.onnx.check import ExportError, GraphCheck, babble
from framework.interop.onnx.folder import write_exported
from framework.interop.onnx.graph import OneClip, parameter_names, trace
from framework.interop.onnx.int8 import compute_in_int8
from framework.interop.onnx.runtime import OnnxAcoustic
from framework.models.abs_model import AbsModel
from framework.tasks.finding import find_task
from framework.utils.console import progress
from framework.utils.errors import ClipError, UserError

logger = logging.getLogger(__name__)

_NOTABLE_LOSS = 0.005  # of error rate


@dataclass
class Measured:
    precision: str
    megabytes: float
    metric: str
    error_rate: float
    speed: float  # seconds of audio a second
    failures: int


class TracedModel:
    """A model's fp32 graph, and the means to check it and whatever is made from it."""

    def __init__(self, model: AbsModel) -> None:
        logger.info("Tracing the model.")
        module = OneClip(model)
        self.graph, self.parameters = trace(module), parameter_names(module)
        self._check = GraphCheck(module)

    def checked(self, graph: ModelProto) -> tuple[bytes, OnnxAcoustic]:
        """The file's content, and that content running."""
        content, is_int8 = graph.SerializeToString(), graph is not self.graph
        acoustic = OnnxAcoustic(content, "the new graph")
        difference = self._check(acoustic, is_int8)
        logger.info("The %s graph is within %.1e of PyTorch.", "int8" if is_int8 else "fp32", difference)
        return content, acoustic


def export_onnx(name_or_dir: str, folder: Path, int8: bool, clips: Sequence[Utterance] = ()) -> list[Measured]:
    """With clips, both precisions are measured on them, whichever is written."""
    task, stored = open_for_export(name_or_dir)
    model = task.restore_for_inference(stored, name_or_dir)
    if clips and not model.decoding:
        raise UserError("--data measures an error rate, and this model does not transcribe. Leave it out.")
    traced = TracedModel(model)
    task, rest = find_task(task.non_graph_state(stored, model), name_or_dir)
    del stored, model
    rows = []
    for precision in ("fp32", "int8") if int8 or clips else ("fp32",):
        is_int8 = precision == "int8"
        graph = compute_in_int8(traced.graph, traced.parameters) if is_int8 else traced.graph
        content, acoustic = traced.checked(graph)
        predictor = task.load_predictor(rest, name_or_dir, InferenceOptions("cpu"), acoustic)
        _try_predicting(predictor)
        if clips:
            rows.append(_measure(predictor, clips, precision, len(content)))
        if is_int8 == int8:
            chosen = content
    write_exported(folder, chosen, rest)
    if rows:
        _warn_of_int8(*rows)
    elif int8 and predictor.model.decoding:
        logger.info("int8 can cost accuracy. To measure that, export with --data DIR.")
    return rows


def _try_predicting(predictor: Predictor) -> None:
    """A graph gives only the encoder's output, and a model's own code may reach for more."""
    if predictor.model.defines_predict:
        try:
            predictor.predict((babble(1, predictor.batcher.rate), predictor.batcher.rate))
        except AttributeError as error:
            raise ExportError(f"predict may only call self.acoustic, and not use its parts: {error}") from None


def _measure(recognizer: Recognizer, clips: Sequence[Utterance], precision: str, size: int) -> Measured:
    started, model = time.perf_counter(), recognizer.model
    heard = recognizer.transcribe_each([(clip.id, clip.audio) for clip in clips])
    results = list(progress(heard, f"Measuring {precision}", total=len(clips), unit="clip"))
    elapsed = time.perf_counter() - started

    metric, errors, units, seconds, failures = model.error_rate_name, 0, 0, 0.0, 0
    for clip, result in zip(clips, results, strict=True):
        if isinstance(result, ClipError):
            logger.error("%s", result)
            failures += 1
            continue
        seconds += result["duration"]
        try:
            rates = model.error_rates([clip.text or ""], [result["text"]])
        except ClipError as error:  # a word with no known pronunciation
            logger.warning("%s is left out of the error rate: %s", clip.id, error)
            continue
        errors, units = errors + rates[metric][0], units + rates[metric][1]
    if not units:
        raise UserError("--data has no clip with both readable audio and a transcript")
    return Measured(precision, size / 1e6, metric, errors / units, seconds / elapsed, failures)


def _warn_of_int8(fp32: Measured, int8: Measured) -> None:
    if (loss := int8.error_rate - fp32.error_rate) > _NOTABLE_LOSS:
        logger.warning("int8 raises the error rate by %.1f points", 100 * loss)
    if int8.speed < fp32.speed:
        logger.warning("int8 is slower than fp32 on this machine")
