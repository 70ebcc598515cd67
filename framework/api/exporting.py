"""Writing a model in another toolkit's format."""

from pathlib import Path

from framework.api.loading import open_for_export
from framework.interop.huggingface.formats import export_model
from framework.models.storage import StoredModel


def export_hf(name_or_dir: str, folder: Path, language: str | None = None) -> None:
    task, stored = open_for_export(name_or_dir, language)
    task.restore_for_inference(stored, name_or_dir)  # which holds the weights to the config
    config = task.model_config(task.stored_args(stored, name_or_dir))
    export_model(StoredModel(config, stored.weights), folder)
