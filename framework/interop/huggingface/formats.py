"""The architectures of ``transformers`` that are read and written."""

from pathlib import Path
from types import ModuleType

from framework.interop.huggingface import hub, wav2vec2, whisper
from framework.models.storage import StoredModel
from framework.utils.errors import UserError

# By the model_type in config.json. Each has import_config and import_model.
_IMPORTERS = dict.fromkeys(wav2vec2.CLASS_NAMES, wav2vec2) | {"whisper": whisper}
# By our encoder.
_EXPORTERS = {"wav2vec2": wav2vec2.export_model, "whisper": whisper.export_model}


def find_importer(folder: Path, source: object) -> ModuleType:
    kind = str(hub.read_json(folder / hub.CONFIG_FILE).get("model_type"))
    if kind not in _IMPORTERS:
        raise UserError(f"{source} is a '{kind}' model. From Hugging Face, these load: {', '.join(_IMPORTERS)}.")
    return _IMPORTERS[kind]


def export_model(stored: StoredModel, folder: Path) -> None:
    """``stored.config`` has every default filled in."""
    encoder = stored.config.get("encoder")
    if encoder not in _EXPORTERS:
        raise UserError(f"--format hf needs a model with encoder {' or '.join(_EXPORTERS)}, and this one has {encoder}")
    _EXPORTERS[encoder](stored, folder)
