"""Writing a model in another toolkit's format."""

from pathlib import Path

from framework.api.loading import restore, task_of
from framework.interop import hf_wav2vec2
from framework.interop.sources import open_model
from framework.utils.errors import UserError


def export_hf(name_or_dir: str, folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty. Choose another --output_dir.")
    stored = open_model(name_or_dir)
    model, task = restore(stored, name_or_dir), task_of(stored, name_or_dir)
    config = task.model_config(task.stored_args(stored, name_or_dir))
    hf_wav2vec2.export_model(config, model.state_dict(), model.codec.vocabulary, folder)
