"""Exporting to ONNX: trace, quantise, check, measure and write."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnx import ModelProto

from framework.api.loading import open_for_export
from framework.data.utterance import Utterance
from framework.inference.options import InferenceOptions
from framework.inference.predictor import Predictor
from framework.inference.recognizer import Recognizer
from framework.interop.onnx.check import ExportError, GraphCheck, babble, babble_cases
from framework.interop.onnx.folder import MAIN_GRAPH, write_exported
from framework.interop.onnx.graph import OneClip, Part, parameter_names, trace, trace_part
from framework.interop.onnx.graph_file import GraphFile, serialize
from framework.interop.onnx.int8 import compute_in_int8
from framework.interop.onnx.modules import OnnxAcoustic, OnnxGraph
from framework.layers.subgraph import Subgraph
from framework.models.abs_model import AbsModel
from framework.tasks.finding import find_task
from framework.utils.console import clip_progress
from framework.utils.errors import ClipError, UserError

logger = logging.getLogger(__name__)

_NOTABLE_LOSS = 0.005  # of error rate
_TYPICAL_SECONDS = 3  # any sound shows how the values in a model are spread


@dataclass
class Measured:
    precision: str
    megabytes: float
    metric: str
    error_rate: float
    speed: float  # seconds of audio a second
    failures: int


class Traced:
    """An fp32 graph, and the means to check it and whatever is made from it."""

    name: str
    graph: ModelProto
    parameters: set[str]
    _runner: type[OnnxGraph]
    _check: GraphCheck
    _typical_inputs: list[np.ndarray]

    def in_int8(self) -> ModelProto:
        return compute_in_int8(self.graph, self.parameters, self._typical_inputs)

    def checked(self, graph: ModelProto) -> tuple[GraphFile, Any]:
        """The file's content, and that content running."""
        content, is_int8 = serialize(graph, self.name), graph is not self.graph
        running = self._runner(content, "the new graph")
        difference = self._check(running, is_int8)
        logger.info("In %s, %s.onnx is within %.1e of PyTorch.", "int8" if is_int8 else "fp32", self.name, difference)
        return content, running


class TracedPart(Traced):
    _runner = OnnxGraph

    def __init__(self, name: str, subgraph: Subgraph) -> None:
        module, examples = Part(subgraph), subgraph.examples
        self.name, self.graph, self.parameters = name, trace_part(module, examples, name), parameter_names(module)
        cases = {f"example {number} of {name}": list(inputs.values()) for number, inputs in enumerate(examples, 1)}
        self._check = GraphCheck(module, cases)
        self._typical_inputs = [tensor.numpy() for tensor in examples[0].values()]


class TracedAcoustic(Traced):
    """The graph from the waveform on."""

    name, _runner = MAIN_GRAPH, OnnxAcoustic

    def __init__(self, module: OneClip, subgraph_names: Sequence[str]) -> None:
        self.graph, self.parameters = trace(module, subgraph_names), parameter_names(module)
        self._check = GraphCheck(module, babble_cases(module.sample_rate))
        self._typical_inputs = [babble(_TYPICAL_SECONDS, module.sample_rate)[None]]


class TracedModel(TracedAcoustic):
    """The same, with the model's subgraphs, and any other forms that it has for int8."""

    def __init__(self, model: AbsModel) -> None:
        logger.info("Tracing the model.")
        module = OneClip(model)
        speech = torch.from_numpy(babble(_TYPICAL_SECONDS, module.sample_rate))
        with torch.no_grad():
            frames, _ = model.acoustic(speech[None], torch.tensor([len(speech)]))
            self._model, self._subgraphs = model, model.subgraphs(frames)
        super().__init__(module, list(self._subgraphs))
        self._parts = {name: TracedPart(name, subgraph) for name, subgraph in self._subgraphs.items()}

    def all_checked(self, is_int8: bool) -> tuple[dict[str, GraphFile], OnnxAcoustic]:
        """Each graph's content by its name, and the main graph running with its subgraphs."""
        contents, running = {}, {}
        window = self._model.int8_window() if is_int8 else None
        main = TracedAcoustic(OneClip(self._model, window), list(self._parts)) if window else self
        for traced in (main, *(self._part(name, is_int8) for name in self._parts)):
            contents[traced.name], running[traced.name] = traced.checked(traced.in_int8() if is_int8 else traced.graph)
        acoustic = running.pop(self.name)
        acoustic.subgraphs = running
        return contents, acoustic

    def _part(self, name: str, is_int8: bool) -> TracedPart:
        other_form = self._subgraphs[name].for_int8
        return TracedPart(name, other_form) if is_int8 and other_form else self._parts[name]


def export_onnx(
    name_or_dir: str, folder: Path, int8: bool, clips: Sequence[Utterance] = (), language: str | None = None
) -> list[Measured]:
    """With clips, both precisions are measured on them, whichever is written."""
    task, stored = open_for_export(name_or_dir, language)
    model = task.restore_for_inference(stored, name_or_dir)
    if clips and not model.decoding:
        raise UserError("--data measures an error rate, and this model does not transcribe. Leave it out.")
    traced = TracedModel(model)
    contents, acoustic = traced.all_checked(is_int8=False)
    if acoustic.subgraphs:
        model.use_subgraphs(acoustic.subgraphs)  # so that the weights which they hold are not stored twice
    task, rest = find_task(task.non_graph_state(stored, model), name_or_dir)
    del stored
    rows = []
    for precision in ("fp32", "int8") if int8 or clips else ("fp32",):
        is_int8 = precision == "int8"
        if is_int8:
            contents, acoustic = traced.all_checked(is_int8=True)
        predictor = task.load_predictor(rest, name_or_dir, InferenceOptions("cpu"), acoustic)
        _try_predicting(predictor)
        if clips:
            rows.append(_measure(predictor, model, clips, precision, sum(map(len, contents.values()))))
        if is_int8 == int8:
            chosen = contents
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


def _measure(recognizer: Recognizer, model: Any, clips: Sequence[Utterance], precision: str, size: int) -> Measured:
    """``model`` is the one that was exported, which knows how its errors are counted."""
    started = time.perf_counter()
    heard = recognizer.transcribe_each([(clip.id, clip.audio) for clip in clips])
    results = list(clip_progress(heard, f"Measuring {precision}", len(clips)))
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
