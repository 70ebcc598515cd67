"""The peers' side of Whisper's works. They are told the language, search greedily, and never decode a window twice."""

from collections.abc import Iterable
from typing import Any

import torch
import transformers

from tools.benchmarks.peers import Batch, Rounds, padded, read_clips, training
from tools.benchmarks.works import RATE, WHISPER_LR, Clip, Setting

_BATCH_SIZE = 16
_MOST_NEW_TOKENS = 100  # so that a barely trained model's loops end about where ours are stopped


def _faster_whisper(setting: Setting) -> Any:
    from faster_whisper import WhisperModel

    return WhisperModel(setting.peer_model, "cpu", compute_type="int8", cpu_threads=torch.get_num_threads())


def _transcripts(model: Any, setting: Setting, **options: Any) -> list[str]:
    options |= dict(language=setting.language, beam_size=1, temperature=0, without_timestamps=True)
    return [_joined(model.transcribe(samples, **options)[0]) for samples in read_clips(setting.clips)]


def _joined(segments: Iterable[Any]) -> str:
    return " ".join(segment.text.strip() for segment in segments)


def faster_whisper_clips(setting: Setting) -> Rounds:
    model = _faster_whisper(setting)
    yield lambda: _transcripts(model, setting, condition_on_previous_text=False)


def faster_whisper_batched(setting: Setting) -> Rounds:
    from faster_whisper import BatchedInferencePipeline

    pipeline = BatchedInferencePipeline(_faster_whisper(setting))
    yield lambda: _transcripts(pipeline, setting, batch_size=_BATCH_SIZE)


def _transformers(setting: Setting) -> tuple[Any, Any]:
    name = setting.peer_model
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name, attn_implementation="sdpa")
    return model, transformers.AutoProcessor.from_pretrained(name)


def transformers_long(setting: Setting) -> Rounds:
    """Its sequential long-form decoding."""
    model, processor = _transformers(setting)
    whole = dict(truncation=False, padding="longest", return_attention_mask=True)

    def text_of(clip: Clip) -> str:
        inputs = processor(read_clips([clip]), sampling_rate=RATE, return_tensors="pt", **whole)
        tokens = model.generate(**inputs, language=setting.language, return_timestamps=True)
        return processor.batch_decode(tokens, skip_special_tokens=True)[0]

    yield lambda: [text_of(clip) for clip in setting.clips]


def transformers_tuning(setting: Setting) -> Rounds:
    """With our learning rate, precision and frozen embedding."""
    model, processor = _transformers(setting)
    processor.tokenizer.set_prefix_tokens(language=setting.language, task="transcribe", predict_timestamps=False)
    model.get_input_embeddings().requires_grad_(False)
    model.generation_config.update(suppress_tokens=None, begin_suppress_tokens=None)  # as in a fine-tune of ours

    def features(clips: list[Clip]) -> Batch:
        return dict(processor(read_clips(clips), sampling_rate=RATE, return_tensors="pt"))

    def collate(clips: list[Clip]) -> Batch:
        labels = [processor.tokenizer(clip.text).input_ids[1:] for clip in clips]  # the model adds the start token
        return features(clips) | {"labels": padded(labels, "labels", -100)["labels"]}

    def transcribe() -> list[str]:
        model.eval()
        texts, clips = [], setting.test_clips
        for start in range(0, len(clips), _BATCH_SIZE):
            inputs = features(clips[start : start + _BATCH_SIZE])
            with torch.autocast("cpu", torch.bfloat16, enabled=setting.bf16):
                tokens = model.generate(**inputs, language=setting.language, max_new_tokens=_MOST_NEW_TOKENS)
            texts += processor.batch_decode(tokens, skip_special_tokens=True)
        return texts

    yield from training(setting, model, collate, lambda batch: model(**batch, use_cache=False).loss, WHISPER_LR)
    yield transcribe
