"""Finding the clips of a data directory whose labels do not fit their audio."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from framework.data.utterance import Utterance
from framework.inference.recognizer import Recognizer
from framework.inference.results import Transcript
from framework.metrics.label_fit import Verdict, fit, judge_labels
from framework.text.cleaner import TextCleaner, without_readings
from framework.text.languages import primary_language
from framework.utils.console import clip_progress
from framework.utils.errors import ClipError, UserError

logger = logging.getLogger(__name__)

# Typical fits: below the first, nothing can be told; below the second, many wrong labels look like the model's errors.
_USELESS_FIT, _WEAK_FIT = 0.15, 0.6
_HAN, _KANA = re.compile("[\u3400-\u9fff]"), re.compile("[\u3040-\u30ff]")


class JudgedClip(NamedTuple):
    clip: Utterance
    heard: str
    verdict: Verdict


class _Heard(NamedTuple):
    text: str
    language: str | None


def check_labels(
    recognizer: Recognizer, clips: Sequence[Utterance], cleaner: TextCleaner
) -> tuple[list[JudgedClip], dict[str, str]]:
    """The clips, with the worst label first; and by id, a message for each that the model could not transcribe."""
    # For a model that cannot be told a language, that of the cleaner only says how to compare.
    takes_language = recognizer.decoding.takes_language
    heard, failures = {}, {}
    for clip, result in _transcribe(recognizer, clips, language=cleaner.code if takes_language else None):
        if isinstance(result, ClipError):
            failures[clip.id] = f"{clip.origin}: {result}"
        else:
            heard[clip.id] = _Heard(result["text"], result.get("language"))
    if not (clips := [clip for clip in clips if clip.id in heard]):
        return [], failures

    def cleaned(clip: Utterance, own: _Heard) -> tuple[str, str]:
        language = cleaner.code or own.language
        clean = TextCleaner("default" if cleaner.enabled else None, language, cleaner.symbols).for_scoring
        texts = clean(without_readings(clip.text or "")), clean(own.text)
        is_chinese = _HAN.search("".join(texts)) and not (
            primary_language(language) == "ja" or _KANA.search("".join(texts))
        )
        # Most of a model's errors in Chinese are homophones, which say nothing against a label.
        return (_as_pinyin(texts[0]), _as_pinyin(texts[1])) if is_chinese else texts

    if takes_language and not cleaner.code:
        # The language of a short clip is easily mistaken, so an odd one out is also heard in the set's commonest.
        ((usual, _),) = Counter(own.language for own in heard.values()).most_common(1)
        odd = [clip for clip in clips if usual and heard[clip.id].text and heard[clip.id].language != usual]
        for clip, result in _transcribe(recognizer, odd, language=usual):
            if isinstance(result, ClipError):
                continue
            again = _Heard(result["text"], usual)
            if fit(*cleaned(clip, again)) > fit(*cleaned(clip, heard[clip.id])):
                heard[clip.id] = again

    verdicts, typical = judge_labels(*zip(*(cleaned(clip, heard[clip.id]) for clip in clips), strict=True))
    if typical < _USELESS_FIT:
        raise UserError(
            "the model's transcripts are unrelated to most labels, so it cannot tell which are wrong. "
            f"For {clips[0].id}, it heard '{heard[clips[0].id].text[:80]}', and the label is "
            f"'{(clips[0].text or '')[:80]}'. Does the model know this language and script? Are the labels shuffled?"
        )
    if typical < _WEAK_FIT:
        logger.warning("the model makes many errors on this set, so it will miss some wrong labels")
    judged = [JudgedClip(clip, heard[clip.id].text, verdict) for clip, verdict in zip(clips, verdicts, strict=True)]
    return sorted(judged, key=lambda row: -row.verdict.misfit), failures


def _as_pinyin(text: str) -> str:
    from pypinyin import lazy_pinyin

    return " ".join(lazy_pinyin(text))


def _transcribe(
    recognizer: Recognizer, clips: Sequence[Utterance], **settings: Any
) -> Iterator[tuple[Utterance, Transcript | ClipError]]:
    results = recognizer.transcribe_each(((clip.id, clip.audio) for clip in clips), **settings)
    return zip(clips, clip_progress(results, "Transcribing", len(clips)), strict=True)
