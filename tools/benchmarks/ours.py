"""Our side: the trainer and the recogniser as the commands run them, with the peers' optimiser and augmentation."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from framework.utils.process import tune_for_training
from tools.benchmarks.works import BEAM, LETTERS, MASKS, RATE, TRANSDUCER, WHISPER_LR, Setting

tune_for_training()

# Each side's function sets a work up, and yields what does one round of it and returns any transcripts.
Rounds = Iterator[Callable[[], list[str] | None]]
SPECAUG = dict(num_freq_mask=MASKS["count"], num_time_mask=MASKS["count"])
SPECAUG |= dict(max_freq_mask_width=MASKS["bands"], max_time_mask_width=MASKS["frames"], band_gain=0)


def _open_run(setting: Setting, task_name: str, config: dict[str, Any]) -> AbstractContextManager[Any]:
    from framework.tasks import task_choices
    from framework.tasks.training import open_run

    folder = Path(setting.folder)
    (folder / "wav.scp").write_text("".join(f"{n:05d} {clip.path}\n" for n, clip in enumerate(setting.clips)))
    (folder / "text").write_text("".join(f"{n:05d} {clip.text}\n" for n, clip in enumerate(setting.clips)), "utf-8")
    config = config | dict(train_data=[setting.folder], valid_data=[setting.folder], output_dir=str(folder / "exp"))
    config["allow_valid_in_train"] = True  # it never validates
    config |= dict(batch_size=setting.work.batch_size, num_workers=setting.workers)
    config |= dict(device=setting.device, compile=setting.compile)
    (folder / "train.yaml").write_text(json.dumps(config))
    task = task_choices.get_class(task_name)
    args = task.parse_args(["--config", folder / "train.yaml"])
    task.tune_for_model(args)
    return open_run(task, args)


def _training(setting: Setting, task_name: str, **config: Any) -> Rounds:
    from framework.layers.output_cache import caching_outputs

    folder, work = Path(setting.folder), setting.work
    (folder / "tokens").write_text("\n".join(LETTERS))
    config |= dict(optim="adamw", precision="auto", max_epoch=1000)
    config |= dict(speed_perturb=[], gain_db_range=[0, 0], regularization_warmup=0)
    config |= dict(join_seconds=0, token_list=str(folder / "tokens")) if task_name == "asr" else {}
    with _open_run(setting, task_name, config) as trainer:
        steps = trainer.train.steps(0, accumulation=1)

        def train() -> None:
            # Each round is a run of its own, whose first epoch finds no output of a frozen CNN.
            with caching_outputs(trainer.model, folder / "outputs", ranks=1):
                for _ in range(work.epochs * trainer.steps_per_epoch):
                    trainer.step(steps)

        yield train


def _as_published(setting: Setting, encoder: str, more: dict[str, Any], **config: Any) -> Rounds:
    conf = setting.work.shape | dict(classic=True, positions="relative") | more
    conf["subsampling_channels"] = conf["output_size"]
    features = dict(frontend_conf=dict(dynamic_range=None), normalize="utterance_mvn", specaug_conf=SPECAUG)
    return _training(setting, "asr", encoder=encoder, encoder_conf=conf, **features, **config)


def classic(setting: Setting, **config: Any) -> Rounds:
    return _as_published(setting, "conformer", dict(cnn_module_norm="batch"), **config)


def transducer(setting: Setting) -> Rounds:
    return classic(setting, model="transducer", model_conf=TRANSDUCER | dict(predictor="lstm", monotonic=False))


def e_branchformer(setting: Setting) -> Rounds:
    return _as_published(setting, "e_branchformer", {})


def sanm(setting: Setting) -> Rounds:
    frontend = dict(frontend="kaldi_fbank", frontend_conf=dict(stack_frames=7, stack_stride=6))
    return _training(
        setting,
        "asr",
        encoder="sanm",
        encoder_conf=setting.work.shape,
        specaug_conf=dict(stack_frames=7, band_gain=0),
        **frontend,
    )


def _wav2vec2(setting: Setting, **more: Any) -> dict[str, Any]:
    """The peer's architecture and dropout, through our importer."""
    from framework.interop.huggingface.wav2vec2 import import_config

    (Path(setting.folder) / "config.json").write_text(json.dumps(setting.work.shape | {"model_type": "wav2vec2"}))
    config = import_config(Path(setting.folder), "the benchmark", is_recognizer=bool(more))
    config["encoder_conf"] |= more
    return {key: value for key, value in config.items() if key != "task"} | dict(optim_conf=dict(lr=1e-5))


def finetune(setting: Setting) -> Rounds:
    return _training(setting, "asr", **_wav2vec2(setting, freeze_feature_encoder=True))


def pretrain(setting: Setting) -> Rounds:
    return _training(setting, "ssl", **_wav2vec2(setting))


def whisper_tuning(setting: Setting) -> Rounds:
    """With the defaults of ``--pretrained``, augmentation included."""
    from framework.inference.batching import Batcher
    from framework.inference.options import InferenceOptions
    from framework.inference.recognizer import Recognizer

    config: dict[str, Any] = dict(pretrained=setting.our_model, language=setting.language)
    config |= dict(max_epoch=setting.work.epochs, optim_conf=dict(lr=WHISPER_LR))
    with _open_run(setting, "asr", config) as trainer:
        steps = trainer.train.steps(0, accumulation=1)

        def train() -> None:
            for _ in range(trainer.total_steps):
                trainer.step(steps)

        yield train
        recognizer = Recognizer(trainer.model.eval(), Batcher(RATE, InferenceOptions(setting.device, vad=True)))
        yield lambda: [result["text"] for result in recognizer.transcribe([clip.path for clip in setting.test_clips])]


def transcribe(setting: Setting) -> Rounds:
    from framework import load

    recognizer = load(setting.our_model, setting.device)

    def texts() -> list[str]:
        results = recognizer.transcribe([clip.path for clip in setting.clips], language=setting.language)
        return [result["text"] for result in results]

    yield texts


def paraformer(setting: Setting) -> Rounds:
    from framework.inference.options import InferenceOptions
    from framework.interop.sources import open_config
    from framework.models.storage import StoredModel
    from framework.tasks import ASRTask
    from tools.benchmarks.paraformer import fire_steadily

    stored = StoredModel(open_config(setting.folder), {})
    stored.weights = ASRTask.build_model(ASRTask.stored_args(stored, setting.folder)).state_dict()
    recognizer = ASRTask.load_predictor(stored, setting.folder, InferenceOptions(setting.device, vad=True))
    fire_steadily(recognizer.model.predictor.output)
    del stored

    def transcribe() -> None:
        recognizer.transcribe([clip.path for clip in setting.clips])

    yield transcribe


def beam(setting: Setting) -> Rounds:
    import numpy as np

    from framework.inference.ctc.emissions import Emissions
    from framework.inference.ctc.search import Search
    from framework.inference.options import SearchOptions
    from framework.text.codec import TextCodec

    codec = TextCodec(json.loads(Path(setting.folder, "tokens.json").read_text()))
    search = Search(codec, SearchOptions.from_keywords(dict(search="beam", beam_size=BEAM)))
    emissions = [Emissions(np.load(f"{clip.path}.npy")) for clip in setting.clips]
    yield lambda: [codec.decode(list(search.hypotheses(frames)[0].tokens)) for frames in emissions]
