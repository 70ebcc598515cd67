"""A small config for everything in the registries. What has none here fails the check, and so its test."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from framework.config.parser import ConfAction
from framework.encoders import encoder_choices
from framework.tasks import ASRTask, task_choices
from tools.gpu_checks.whisper import write_whisper

Settings = dict[str, Any]  # keywords of a task's `train`


@dataclass(frozen=True)
class SmallModel:
    """What to train.

    Args:
        corpus: ``english``, which has ratings too, or ``pinyin``.
        prepare: given an empty folder and the corpus, makes what the settings need, and returns more settings.
    """

    settings: Settings = field(default_factory=dict)
    task: str = "asr"
    corpus: str = "english"
    prepare: Callable[[Path, Path], Settings] | None = None

    def with_settings(self, **more: Any) -> "SmallModel":
        return replace(self, settings=self.settings | more)


_LAYERS = dict(output_size=32, attention_heads=2, linear_units=48, num_blocks=2)
_SUBSAMPLED = _LAYERS | dict(subsampling_channels=4)
_POSITIONS = dict(position_kernel=16, position_groups=4)

ENCODERS: dict[str, Settings] = {
    "conformer": dict(encoder_conf=_SUBSAMPLED),
    "e_branchformer": dict(encoder_conf=_SUBSAMPLED | dict(cgmlp_linear_units=64)),
    "branchformer": dict(encoder_conf=dict(output_size=32, cgmlp_linear_units=64, num_blocks=2)),
    "streaming_conformer": dict(encoder_conf=_SUBSAMPLED),
    "transformer": dict(encoder_conf=_SUBSAMPLED),
    "rnn": dict(encoder_conf=dict(output_size=32, hidden_size=32, num_blocks=2)),
    "sanm": dict(encoder_conf=_LAYERS, frontend="kaldi_fbank", frontend_conf=dict(stack_frames=3, stack_stride=3)),
    "sanm_chunk_opt": dict(encoder_conf=_LAYERS),
    "sensevoice": dict(
        encoder_conf=_LAYERS | dict(tp_blocks=1),
        frontend="kaldi_fbank",
        frontend_conf=dict(stack_frames=3, stack_stride=3),
    ),
    "wav2vec2": dict(encoder_conf=_LAYERS | _POSITIONS | dict(conv_channels=[16] * 7)),
    "mfcca_enc": dict(encoder_conf=_SUBSAMPLED),
    "data2vec_encoder": dict(encoder_conf=_LAYERS | _POSITIONS | dict(conv_channels=[16, 16])),
    "whisper": dict(encoder_conf=_LAYERS),
}
# With the layers that the plain encoder's check does not reach.
_WAVLM = ENCODERS["wav2vec2"]["encoder_conf"] | dict(variant="wavlm", adapter_size=4)


def with_encoder(name: str, **more: Any) -> Settings:
    return dict(encoder=name) | ENCODERS[name] | more


def _frozen_front_end(folder: Path, corpus: Path) -> Settings:
    data = dict(train_data=corpus / "train", valid_data=corpus / "valid", output_dir=folder)
    base = ASRTask.train(**with_encoder("wav2vec2"), **data, max_steps=1, batch_size=2, device="cpu")
    return dict(frontend="pretrained", frontend_conf=dict(model=base, layers=[1, 2]), normalize=None)


def _pretrained_whisper(folder: Path, corpus: Path) -> Settings:
    write_whisper(folder)
    return dict(pretrained=folder, language="en")


# By the task, and the name that its --model takes.
FAMILIES: dict[tuple[str, str | None], SmallModel] = {
    ("asr", "ctc_attention"): SmallModel(
        with_encoder("conformer", decoder="transformer", decoder_conf=dict(num_blocks=1, linear_units=48))
    ),
    ("asr", "transducer"): SmallModel(
        with_encoder("conformer", model_conf=dict(predictor="lstm", predictor_size=16, joint_size=32))
    ),
    ("asr", "paraformer"): SmallModel(
        with_encoder("sanm", decoder_conf=dict(num_blocks=1, linear_units=48), model_conf=dict(timestamp_upsampling=2))
    ),
    ("asr", "sensevoice"): SmallModel(with_encoder("sensevoice")),
    ("asr", "whisper"): SmallModel(prepare=_pretrained_whisper),
    ("ssl", "wav2vec2"): SmallModel(
        with_encoder("wav2vec2", encoder_conf=_WAVLM, model_conf=dict(codebook_entries=16, num_negatives=10))
    ),
    ("ssl", "data2vec"): SmallModel(with_encoder("conformer")),
    ("pronunciation", "ctc"): SmallModel(with_encoder("conformer"), corpus="pinyin"),
    ("pronunciation", "rater"): SmallModel(
        dict(token_type="arpabet", encoder_conf=_LAYERS | dict(input_layer="linear")), prepare=_frozen_front_end
    ),
}


def registered_models() -> dict[str, SmallModel | None]:
    """Each task's model families, and a recogniser with each encoder, by a title. None where a config is lacking."""
    models: dict[str, SmallModel | None] = {}
    for task in task_choices.classes:
        for family in _families_of(task):
            title = f"{task} --model {family}" if family else task
            model = FAMILIES.get((task, family))
            if model is not None and family is not None:
                model = model.with_settings(model=family)
            models[title] = model and replace(model, task=task)
    for encoder in encoder_choices.classes:
        models[f"asr --encoder {encoder}"] = SmallModel(with_encoder(encoder)) if encoder in ENCODERS else None
    return models


def _families_of(task: str) -> list[str | None]:
    for flag in task_choices.get_class(task).get_parser().flags():
        if isinstance(flag, ConfAction) and flag.dest == "model_conf":
            return list(flag.registry.classes)
    return [None]
