"""The exported folder: a model folder whose acoustic part is model.onnx."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import nn

from framework.config.options import read_options
from framework.decoders import ctc_choices
from framework.models import pronunciation_model_choices
from framework.models.asr.ctc_attention import ASRModel
from framework.models.pronunciation.ctc import PronunciationModel
from framework.models.pronunciation.rater import Rater
from framework.models.storage import STORED_FILES, StoredModel, load_weights, write_model_folder
from framework.tasks import ASRTask, PronunciationTask
from framework.tasks.acoustic import ACOUSTIC_CHOICES
from framework.tasks.text import TextOptions
from framework.text.codec import TextCodec
from framework.utils.errors import UserError
from framework.utils.files import write_file
from framework.utils.lazy import require_extra

GRAPH_FILE = "model.onnx"
_MARK = "exported_as"


def is_exported(stored: StoredModel) -> bool:
    return _MARK in stored.config


def reads_frames(model: ASRModel) -> bool:
    """A rater's small heads depend on the text, so they stay in PyTorch and read the encoder's frames."""
    return isinstance(model, Rater)


def beside_graph(stored: StoredModel, model: ASRModel) -> StoredModel:
    """What the graph does not hold. It names no encoder, so a plug-in's export runs without the plug-in."""
    parts = [*(choices.name for choices in ACOUSTIC_CHOICES), "decoder", *([] if reads_frames(model) else ["ctc"])]
    inside = {*parts, *([] if isinstance(model, PronunciationModel) else ["model"])}
    config = {key: value for key, value in stored.config.items() if key.removesuffix("_conf") not in inside}
    weights = {name: value for name, value in stored.weights.items() if name.split(".")[0] not in {"acoustic", *parts}}
    return StoredModel(config | {_MARK: "onnx"}, weights if isinstance(model, PronunciationModel) else {})


def write_exported(folder: Path, graph: bytes, rest: StoredModel) -> None:
    write_file(folder / GRAPH_FILE, graph)
    config = dict(rest.config)
    for key, name in STORED_FILES.items():
        if isinstance(lines := config.get(key), list):  # an imported model's, which has no file yet
            config[key] = folder / name
            write_file(folder / name, "".join(f"{line}\n" for line in lines))
    write_model_folder(folder, StoredModel(config, rest.weights))


def open_exported(stored: StoredModel, folder: Path) -> ASRModel:
    require_extra("onnxruntime")
    from framework.interop.onnx.runtime import OnnxAcoustic

    if not (path := folder / GRAPH_FILE).is_file():
        raise UserError(f"{path} does not exist. Export the model again.")
    return around_graph(stored, OnnxAcoustic(path.read_bytes(), path), folder)


def around_graph(stored: StoredModel, acoustic: Any, source: object) -> ASRModel:
    """The ordinary model, so that searching, aligning and assessing are the same code in both runtimes."""
    flags = StoredModel({key: value for key, value in stored.config.items() if key != _MARK}, {})
    ctc: Any = nn.Identity()
    if stored.config.get("task") == PronunciationTask.name:
        args = PronunciationTask.stored_args(flags, source)
        codec = TextCodec(args.token_list, args.token_type, cleaner=None)
        if "ctc" in stored.config:
            ctc = ctc_choices.build(args, vocabulary=codec.vocabulary, encoder_output_size=acoustic.output_size())
        model = pronunciation_model_choices.build(args, acoustic=acoustic, codec=codec, ctc=ctc)
    else:
        codec = TextCodec(**asdict(read_options(TextOptions, ASRTask.stored_args(flags, source))))
        model = ASRModel(acoustic, codec, ctc)
    if (outputs := acoustic.session.get_outputs()[0].shape[2]) != len(codec.vocabulary):
        raise UserError(f"{source}: the graph has {outputs} outputs and the token list {len(codec.vocabulary)} tokens")
    load_weights(model, stored.weights | acoustic.state_dict(prefix="acoustic."), source)
    return model.eval()
