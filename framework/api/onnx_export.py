"""Exporting to ONNX: trace, quantise, check, measure and write."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx import ModelProto

from framework.api.loading import restore, wrap
from framework.api.onnx_folder import around_graph, beside_graph, reads_frames, write_exported
from framework.data.utterance import Utterance
from framework.inference.recognizer import Recognizer
from framework.interop.onnx.check import GraphCheck
from framework.interop.onnx.graph import OneClip, parameter_names, trace
from framework.interop.onnx.int8 import compute_in_int8
from framework.interop.onnx.runtime import OnnxAcoustic
from framework.interop.sources import open_model
from framework.models.asr.ctc_attention import ASRModel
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

    def __init__(self, model: ASRModel) -> None:
        logger.info("Tracing the model.")
        module = OneClip(model, with_frames=reads_frames(model))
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
    stored = open_model(name_or_dir)
    model = restore(stored, name_or_dir)
    traced, rest = TracedModel(model), beside_graph(stored, model)
    del stored, model
    rows = []
    for precision in ("fp32", "int8") if int8 or clips else ("fp32",):
        is_int8 = precision == "int8"
        graph = compute_in_int8(traced.graph, traced.parameters) if is_int8 else traced.graph
        content, acoustic = traced.checked(graph)
        recognizer = wrap(around_graph(rest, acoustic, name_or_dir), rest.config)
        if clips:
            rows.append(_measure(recognizer, clips, precision, len(content)))
        if is_int8 == int8:
            chosen = content
    write_exported(folder, chosen, rest)
    if rows:
        _warn_of_int8(*rows)
    elif int8:
        logger.info("int8 can cost accuracy. To measure that, export with --data DIR.")
    return rows


def _measure(recognizer: Recognizer, clips: Sequence[Utterance], precision: str, size: int) -> Measured:
    started, model = time.perf_counter(), recognizer.model
    heard = recognizer.transcribe_each([(clip.id, clip.audio) for clip in clips])
    results = list(progress(heard, f"Measuring {precision}", total=len(clips), unit="clip"))
    elapsed = time.perf_counter() - started

    metric, errors, units, seconds, failures = "", 0, 0, 0.0, 0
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
        metric = "ter" if "ter" in rates else model.default_criterion
        errors, units = errors + rates[metric][0], units + rates[metric][1]
    if not units:
        raise UserError("--data has no clip with both readable audio and a transcript")
    return Measured(precision, size / 1e6, metric, errors / units, seconds / elapsed, failures)


def _warn_of_int8(fp32: Measured, int8: Measured) -> None:
    if (loss := int8.error_rate - fp32.error_rate) > _NOTABLE_LOSS:
        logger.warning("int8 raises the error rate by %.1f points", 100 * loss)
    if int8.speed < fp32.speed:
        logger.warning("int8 is slower than fp32 on this machine")
