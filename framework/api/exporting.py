"""Writing a model in another toolkit's format."""

from pathlib import Path

from framework.api.loading import restore, task_of
from framework.interop.huggingface import wav2vec2 as hf_wav2vec2
from framework.interop.sources import open_model
from framework.tasks import SSLTask


def export_hf(name_or_dir: str, folder: Path) -> None:
    stored = open_model(name_or_dir)
    task = task_of(stored, name_or_dir)
    config = task.model_config(task.stored_args(stored, name_or_dir))
    if task is SSLTask:
        hf_wav2vec2.export_model(config, stored.weights, None, folder)
    else:
        model = restore(stored, name_or_dir)
        hf_wav2vec2.export_model(config, model.state_dict(), model.codec.vocabulary, folder)
