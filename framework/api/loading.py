"""``framework.load``."""

import os
from pathlib import Path
from typing import Any

from framework.api.onnx_folder import is_exported, open_exported
from framework.inference.ctc.emissions import Emitter
from framework.inference.ctc.frame_stream import why_not_streamable
from framework.inference.recognizer import Recognizer
from framework.inference.streaming import StreamEmitter
from framework.interop.sources import open_model
from framework.models.asr.ctc_attention import ASRModel
from framework.models.pronunciation.ctc import PronunciationModel
from framework.models.pronunciation.rater import Rater
from framework.models.storage import StoredModel
from framework.pronunciation.assessor import Assessor
from framework.pronunciation.rating_assessor import RatingAssessor
from framework.tasks import task_choices
from framework.text.english import English, read_lexicon
from framework.utils.devices import choose_device
from framework.utils.errors import UserError

# A model does best on the lengths that it was trained on, so its window is its longest training clip, within these.
_WINDOW_RANGE = (6.0, 30.0)


def load(
    name_or_dir: str | os.PathLike[str],
    device: str = "auto",
    batch_size: int = 8,
    window_seconds: float | None = None,
    pad_seconds: float = 0.0,
) -> Any:
    """Open an experiment folder, a model or ONNX folder, a bundled model, or a Hugging Face name or folder.

    The result has ``transcribe`` and ``align``, and for a pronunciation model ``assess``.

    Args:
        device: ``auto``, ``cpu``, ``cuda`` or ``cuda:N``.
        batch_size: the most clips or windows to run at once. It changes speed and memory, never a result.
        window_seconds: longer audio is run in overlapping windows of this length.
        pad_seconds: silence to add at both ends of each clip, for models that were trained with it.
    """
    target = choose_device(device)
    stored = open_model(name_or_dir)
    if not is_exported(stored):
        model = restore(stored, name_or_dir).to(target)
    elif str(device).startswith("cuda"):
        raise UserError(f"{name_or_dir} is an ONNX export, which runs on the CPU. Leave out --device.")
    else:
        model = open_exported(stored, Path(stored.config["token_list"]).parent)
    return wrap(model, stored.config, batch_size, window_seconds, pad_seconds)


def wrap(
    model: ASRModel,
    config: dict[str, Any],
    batch_size: int = 8,
    window_seconds: float | None = None,
    pad_seconds: float = 0.0,
) -> Recognizer:
    if window_seconds is None:
        shortest, longest = _WINDOW_RANGE
        window_seconds = min(max(config.get("longest_training_clip", longest), shortest), longest)
    emitter_class = Emitter if why_not_streamable(model) else StreamEmitter
    emitter = emitter_class(model, window_seconds, pad_seconds, batch_size)
    if isinstance(model, Rater):
        return RatingAssessor(model, emitter)
    return Assessor(model, emitter) if isinstance(model, PronunciationModel) else Recognizer(model, emitter)


def load_assessor(name_or_dir: str, device: str, lexicon: Path | None) -> Assessor:
    assessor = load(name_or_dir, device)
    if not isinstance(assessor, Assessor):
        raise UserError(
            f"{name_or_dir} is a recogniser. To assess, use mandarin-tutor, english-scorer or a model like them."
        )
    if lexicon is not None:
        if not isinstance(assessor.model.phonology, English):
            raise UserError("--lexicon is for English. Give a Mandarin reading in the text: 行[hang2].")
        assessor.model.phonology.lexicon = read_lexicon(lexicon)
    return assessor


def restore(stored: StoredModel, source: object) -> ASRModel:
    task = task_of(stored, source)
    if stored.config.get("token_list") is None:
        raise UserError(f"{source} is only an encoder, with no tokens to output. Fine-tune it with --pretrained.")
    return task.restore_model(stored, source)


def task_of(stored: StoredModel, source: object) -> Any:
    if is_exported(stored):
        raise UserError(f"{source} is an ONNX export. Give the model that it was exported from.")
    name = stored.config.get("task")
    if name not in task_choices.choices():
        raise UserError(f"{source} was trained by the task {name}. Open it with that class's load_model.")
    return task_choices.get_class(name)
