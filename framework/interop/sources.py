"""Whatever names a model, as a config and weights in our own terms."""

import os
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from framework.interop.espnet import experiment as espnet_experiment
from framework.interop.funasr import folder as funasr
from framework.interop.huggingface import hub
from framework.interop.huggingface.formats import find_importer
from framework.interop.huggingface.language_adapters import in_language
from framework.models.storage import StoredModel, find_model_folder, read_model_config, read_model_folder
from framework.utils.errors import UserError, suggest

BUNDLED = Path(__file__).parents[1] / "bundled"
# As openai-whisper and faster-whisper name their models.
_WHISPER_SIZE = re.compile(r"(?:whisper-)?((?:tiny|base|small|medium)(?:\.en)?|large(?:-v[23]|-v3-turbo)?|turbo)")
_SMALLEST_SPEECH_MODEL = 10_000_000  # weights


def open_model(name: str | os.PathLike[str], language: str | None = None, to_learn: bool = False) -> StoredModel:
    """``language`` chooses among a model's adapters. With ``to_learn``, it may be one that the model lacks."""
    if (file := espnet_experiment.find_weights(Path(name).expanduser())) is not None:
        stored = espnet_experiment.import_model(file)
        return _with_speech_note(StoredModel(_with_bpe_model(stored.config, file), stored.weights))
    folder = _locate(name, with_weights=True)
    if funasr.is_model_folder(folder):
        return _with_speech_note(funasr.import_model(folder, name))
    if importer := _importer(folder, name):
        stored = importer.import_model(folder, hub.read_checkpoint(folder), name)
        return _with_speech_note(in_language(stored, folder, os.fspath(name), language, to_learn))
    return read_model_folder(folder)


def open_config(name: str | os.PathLike[str], language: str | None = None) -> dict[str, Any]:
    """The architecture and the tokens, which need no weights to be fetched."""
    if (file := espnet_experiment.find_weights(Path(name).expanduser())) is not None:
        return _with_bpe_model(espnet_experiment.import_config(file), file)
    folder = _locate(name, with_weights=False)
    if funasr.is_model_folder(folder):
        return funasr.import_config(folder)
    if importer := _importer(folder, name):
        stored = StoredModel(importer.import_config(folder, name), {})
        return in_language(stored, folder, os.fspath(name), language, to_learn=True).config
    return read_model_config(folder)


def _with_speech_note(stored: StoredModel) -> StoredModel:
    """Other toolkits do not record what a model heard. Published ones are large, and a small one may be of anything."""
    if sum(tensor.numel() for tensor in stored.weights.values()) >= _SMALLEST_SPEECH_MODEL:
        stored.config.setdefault("trained_on_speech", True)
    return stored


def _with_bpe_model(config: dict[str, Any], espnet_weights: Path) -> dict[str, Any]:
    if config["token_type"] != "bpe":
        return config
    return config | {"bpemodel": espnet_experiment.find_bpe_model(espnet_weights)}


def _locate(name: str | os.PathLike[str], with_weights: bool) -> Path:
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    bundled = sorted(folder.parent.name for folder in BUNDLED.glob("*/config.yaml"))
    if name in bundled:
        return BUNDLED / path
    if path.exists():
        raise UserError(f"{name} is a file; a model is a folder, such as {path.parent}")
    repository = funasr.HUB_NAMES.get(os.fspath(name), os.fspath(name))
    if size := _WHISPER_SIZE.fullmatch(repository):
        meant = "large-v3-turbo" if size[1] == "turbo" else size[1]
        raise UserError(f"'{name}' is not a folder. Did you mean 'openai/whisper-{meant}'?")
    if not hub.is_hub_name(repository):
        raise UserError(
            f"'{name}' is neither a folder nor a Hugging Face name such as facebook/wav2vec2-base-960h. "
            f"The bundled models are {' and '.join(bundled)}."
        )
    try:
        return hub.download(repository, with_weights, (hub.TRANSFORMERS, funasr.HUB_LAYOUT))
    except UserError:
        # exp/frist has the form of a hub name too.
        if len(path.parts) > 1 and (beside := [str(other) for other in path.parent.glob("*") if other.is_dir()]):
            raise UserError(
                f"there is no folder {name}, nor such a model on the hub. {suggest(str(path), beside)}"
            ) from None
        raise


def _importer(folder: Path, name: object) -> ModuleType | None:
    if find_model_folder(folder) or not (folder / hub.CONFIG_FILE).exists():
        return None
    return find_importer(folder, name)
