"""Telling the language from speech, and writing Chinese in one script."""

import functools

import opencc
import torch
from torch import Tensor

from framework.decoders.whisper_cache import KeyValueCache
from framework.models.asr.whisper import WhisperModel
from framework.text.languages import is_traditional_chinese, primary_language


def language_probs(model: WhisperModel, cache: KeyValueCache) -> Tensor:
    """(B, languages), for each clip of an empty cache, which stays empty. A row sums to the probability of speech."""
    codec = model.codec
    start = torch.full((len(cache.queries), 1), codec.start_id, device=cache.queries.device)
    logits = model.decoder.logits(model.decoder.advance(start, cache)[:, 0]).float()
    cache.length = 0
    speech_probs = 1 - logits.softmax(dim=1)[:, codec.no_speech_id, None]
    return (logits[:, list(codec.language_ids.values())].softmax(dim=1) * speech_probs.clamp(min=1e-6)).cpu()


def in_one_script(texts: list[str], language: str) -> list[str]:
    """The tokens' texts, with Chinese in simplified characters, or traditional ones for a code such as ``zh-TW``."""
    if primary_language(language) not in ("zh", "cmn"):
        return texts
    convert = _traditional if is_traditional_chinese(language) else _converter("t2s").convert
    whole = convert("".join(texts))  # the right character may depend on its neighbours
    if len(whole) != sum(map(len, texts)):
        return [convert(text) for text in texts]
    letters = iter(whole)
    return ["".join(next(letters) for _ in text) for text in texts]


def _traditional(text: str) -> str:
    """OpenCC knows words only in simplified characters, and would turn 干擾 into 幹擾. What is traditional stays."""
    simplified = _converter("t2s").convert(text)
    converted = _converter("s2tw").convert(simplified)
    if not len(text) == len(simplified) == len(converted):
        return converted
    return "".join(new if own == plain else own for own, plain, new in zip(text, simplified, converted, strict=True))


@functools.cache
def _converter(name: str) -> opencc.OpenCC:
    return opencc.OpenCC(name)
