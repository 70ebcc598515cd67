"""From stretches of audio that fit Whisper's window to their text and words, with retries where the model fails."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from framework.decoders.whisper_cache import KeyValueCache
from framework.decoders.whisper_search import Search, SearchResult
from framework.inference.decoding import Heard
from framework.inference.results import Word
from framework.inference.vad import Span
from framework.inference.whisper.language import in_one_script, language_probs
from framework.inference.whisper.loops import Repetition, find_loop, has_run_away
from framework.inference.whisper.prompts import is_confirmed, shared_run
from framework.inference.word_times import FRAME_SECONDS, attended_frames, find_sounds, timed_words
from framework.models.asr.whisper import WhisperModel
from framework.text.scripts import join_texts

_TEMPERATURES = (0.2, 0.4, 0.6)
_CLEARLY_SPEECH, _NO_SPEECH = 0.2, 0.6  # the model's own probability that nobody speaks
_GUESSED, _UNSURE, _SURE, _VERY_SURE = -1.5, -1.0, -0.7, -0.5  # the mean log-probability of a text's tokens
_SKIPPED_SECONDS = 1.2  # so much speech after the last word is decoded again
_SKIPPED_PHRASE_SECONDS = 2.0  # and so much certain speech between words; it is no stray sound or error of timing
_MOST_ROUNDS = 4
_TELLING_RUN = 5  # bytes
_SQUEEZED, _ENDING_WORDS = 0.7, 4
_SENTENCE_ENDS = tuple(".?!。？！؟।")


@dataclass
class Passage:
    """At most a window of audio."""

    samples: np.ndarray
    speech: list[Span]
    language: str | None = None  # None until it has been told from the speech
    frames: Tensor | None = None  # (T, D), once it has been encoded
    is_doubtful: bool = False  # it may well hold no words, so its text must be sure
    guess: str = ""  # see GuessedAudio


@dataclass
class _Draft:
    """One attempt at a passage."""

    result: SearchResult
    text: str
    keys: Tensor  # (alignment heads, T, D / heads): what the result's queries meet
    times: np.ndarray  # (tokens + 1,) seconds
    loop: Repetition | None


class _Skipped(NamedTuple):
    """A stretch of a passage, in seconds, that has speech and no words."""

    start: float
    end: float | None  # None if it is all the rest
    is_doubtful: bool


class PassageReader:
    """Transcribes batches of passages. None of them changes another's result.

    Args:
        encode: from clips' samples to each one's (T, D) frames.
        prompt: the tokens before the control tokens.
        vad: whether the passages' speech was detected, and not just assumed.
    """

    def __init__(
        self,
        model: WhisperModel,
        encode: Callable[[list[np.ndarray]], list[Tensor]],
        prompt: list[int],
        translate: bool,
        beam_size: int,
        vad: bool,
    ) -> None:
        self.model, self.encode, self.vad = model, encode, vad
        self.prompt, self.translate, self.beam_size = prompt, translate, beam_size
        self.rate = model.acoustic.sample_rate
        self.filters = model.text_filters()

    def __call__(self, passages: Sequence[Passage], rounds: int = _MOST_ROUNDS) -> list[Heard | None]:
        """None where the model's output is not finite. Speech that it passes over takes another round."""
        results: list[Heard | None] = []
        skipped: list[tuple[int, _Skipped]] = []
        for row, (passage, draft) in enumerate(zip(passages, self._best_drafts(passages), strict=True)):
            if not math.isfinite(draft.result.best.mean_log_prob):
                results.append(None)
                continue
            sounds = find_sounds(passage.samples, self.rate)
            results.append(heard := self._heard(passage, draft, sounds))
            if rounds > 1 and heard.words:
                skipped += [(row, stretch) for stretch in self._skipped(passage, draft, heard.words, sounds)]
        if skipped:
            parts = [self._part(passages[row], stretch) for row, stretch in skipped]
            for (row, stretch), more in zip(skipped, self(parts, rounds - 1), strict=True):
                if (before := results[row]) and more and more.words:
                    results[row] = (_continued if stretch.end is None else _filled)(before, more, stretch)
        return results

    def seconds_by_language(self, passage: Passage) -> dict[str, float]:
        """A passage's speech, shared out by each language's probability. It keeps its frames for its transcription."""
        (probs,) = language_probs(self.model, self._cache([passage])).tolist()
        seconds = sum(span.end - span.start for span in passage.speech) / self.rate
        return {code: prob * seconds for code, prob in zip(self.model.codec.language_ids, probs, strict=True)}

    def _best_drafts(self, passages: Sequence[Passage]) -> list[_Draft]:
        drafts = self._drafts(passages, self.prompt)

        def retry(rows: list[int], temperature: float) -> list[tuple[int, _Draft]]:
            again = self._drafts([passages[row] for row in rows], [], temperature) if rows else []
            return list(zip(rows, again, strict=True))

        if self.prompt:
            prompt = self.model.codec.decode(self.prompt)
            suspect = [
                row
                for row, (passage, draft) in enumerate(zip(passages, drafts, strict=True))
                if draft.loop or not _is_sure(draft) or not _has_speech(passage) or shared_run(draft.text, prompt)
            ]
            for row, plain in retry(suspect, 0.0):
                is_said = self._holds_words(passages[row], plain) and is_confirmed(drafts[row].text, plain.text, prompt)
                if drafts[row].loop or not is_said:
                    drafts[row] = plain
        for temperature in _TEMPERATURES:
            looping = [row for row, draft in enumerate(drafts) if draft.loop and _has_speech(passages[row])]
            for row, sampled in retry(looping, temperature):
                if not sampled.loop and sampled.result.best.mean_log_prob > _UNSURE:
                    drafts[row] = sampled
        return drafts

    def _drafts(self, passages: Sequence[Passage], prompt: list[int], temperature: float = 0.0) -> list[_Draft]:
        cache = self._cache(passages)
        if any(passage.language is None for passage in passages):
            codes = list(self.model.codec.language_ids)
            for passage, best in zip(passages, language_probs(self.model, cache).argmax(dim=1).tolist(), strict=True):
                passage.language = passage.language or codes[best]
        prefixes = [prompt + self.model.prefix(passage.language, self.translate) for passage in passages]
        seconds = [len(passage.samples) / self.rate for passage in passages]
        stop_rules = [functools.partial(has_run_away, seconds=length) for length in seconds]
        search = Search(self.model.decoder, self.model.codec, self.filters, self.beam_size, temperature)
        watched_keys, drafts = cache.watched_keys(), []
        results = search(cache, prefixes, stop_rules, self.model.codec.encode(passages[0].guess))
        for result, keys, length in zip(results, watched_keys, seconds, strict=True):
            best = result.best
            times = _token_times(best.queries, keys, length)
            loop = find_loop(best.tokens, times, best.has_ended)
            drafts.append(_Draft(result, self.model.codec.decode(best.tokens), keys, times, loop))
        return drafts

    def _cache(self, passages: Sequence[Passage]) -> KeyValueCache:
        if new := [passage for passage in passages if passage.frames is None]:
            for passage, encoded in zip(new, self.encode([passage.samples for passage in new]), strict=True):
                passage.frames = encoded
        frames = [passage.frames for passage in passages if passage.frames is not None]
        lengths = torch.tensor([len(each) for each in frames], device=frames[0].device)
        return self.model.decoder.new_cache(pad_sequence(frames, batch_first=True), lengths, self.model.alignment_heads)

    def _holds_words(self, passage: Passage, draft: _Draft) -> bool:
        """The model writes something for any sound. The less sure the speech is, the surer its text has to be."""
        no_speech, log_prob = draft.result.no_speech_prob, draft.result.best.mean_log_prob
        if passage.is_doubtful:
            return _is_sure(draft) and not draft.loop
        if not _has_speech(passage):
            return no_speech < (_NO_SPEECH if log_prob > _VERY_SURE else _CLEARLY_SPEECH) and not draft.loop
        return no_speech < _NO_SPEECH or (log_prob > (_GUESSED if self.vad else _UNSURE) and not draft.loop)

    def _heard(self, passage: Passage, draft: _Draft, sounds: np.ndarray) -> Heard:
        assert passage.language is not None
        if not self._holds_words(passage, draft):
            return Heard("", [], passage.language)
        best, times = draft.result.best, draft.times
        tokens = best.tokens
        if draft.loop:  # what comes before it stands, with one of its repeats
            tokens = tokens[: draft.loop.start + draft.loop.period]
            seconds = len(passage.samples) / self.rate
            times = _token_times(best.queries[:, : len(tokens) + 1], draft.keys, seconds)
        texts = in_one_script(self.model.codec.texts(tokens), "en" if self.translate else passage.language)
        words = timed_words(texts, [math.exp(log_prob) for log_prob in best.log_probs], times, sounds)
        return Heard(" ".join("".join(texts).split()) if words else "", words, passage.language)

    def _skipped(self, passage: Passage, draft: _Draft, words: list[Word], sounds: np.ndarray) -> list[_Skipped]:
        """The end of a passage if the text stops short of it, and before that any phrase that the text leaves out."""
        certain = [span for span in passage.speech if span.is_certain and self.vad]

        def said(speech: list[Span], start: float, end: float = math.inf) -> float:
            spans = (np.array([span[:2] for span in speech]).reshape(-1, 1, 2) / self.rate).clip(start, end)
            overlaps = np.minimum(spans[..., 1], sounds[:, 1]) - np.maximum(spans[..., 0], sounds[:, 0])
            return float(overlaps.clip(min=0).sum())

        skipped, last, resumption = [], words[-1]["end"], math.inf
        has_ended = draft.result.best.has_ended
        if not (has_ended or draft.loop) or said(passage.speech, last) >= _SKIPPED_SECONDS:
            resumption = _resumption(words)
            is_doubtful = has_ended and not draft.loop and said(certain, last) < _SKIPPED_PHRASE_SECONDS
            if said(passage.speech, resumption):
                skipped.append(_Skipped(resumption, None, is_doubtful))
        if not self.translate:  # a translation's words do not follow the audio
            gaps = zip([0.0, *(word["end"] for word in words)], (word["start"] for word in words), strict=False)
            skipped += [
                _Skipped(start, end, is_doubtful=False)
                for start, end in gaps
                if start + _SKIPPED_PHRASE_SECONDS <= end <= resumption
                and said(certain, start, end) >= _SKIPPED_PHRASE_SECONDS
            ]
        return skipped

    def _part(self, passage: Passage, stretch: _Skipped) -> Passage:
        start = round(stretch.start * self.rate)
        end = len(passage.samples) if stretch.end is None else round(stretch.end * self.rate)
        speech = [
            span._replace(start=max(span.start - start, 0), end=min(span.end, end) - start)
            for span in passage.speech
            if span.end > start and span.start < end
        ]
        return Passage(passage.samples[start:end], speech, passage.language, is_doubtful=stretch.is_doubtful)


def _token_times(queries: Tensor, keys: Tensor, seconds: float) -> np.ndarray:
    """The (L,) seconds at which the alignment heads' (heads, L, size) queries meet (heads, T, size) keys.

    The weights are not normalised for each frame, which would spread the text over any speech that it leaves out.
    """
    frames = max(math.ceil(seconds / FRAME_SECONDS), 1)
    scale = keys.shape[2] ** -0.5
    heads = zip(queries.float(), keys[:, :frames].float(), strict=True)
    total = queries.new_zeros(queries.shape[1], min(frames, keys.shape[1]), dtype=torch.float32)
    for query, key in heads:  # one at a time, since a model that names none has hundreds
        total += (query @ key.T * scale).float().softmax(dim=1)
    return attended_frames(total.cpu().numpy()) * FRAME_SECONDS


def _has_speech(passage: Passage) -> bool:
    return not passage.is_doubtful and any(span.is_certain for span in passage.speech)


def _is_sure(draft: _Draft) -> bool:
    return draft.result.no_speech_prob < _NO_SPEECH and draft.result.best.mean_log_prob > _SURE


def _resumption(words: list[Word]) -> float:
    """Where to go on from: a sentence's end, or else the last pause, since a cut next to a word may lose it."""
    if len(words) == 1 or words[-1]["word"].endswith(_SENTENCE_ENDS):
        return words[-1]["end"]
    gaps = [(before["end"], after["start"]) for before, after in itertools.pairwise(words)]
    return next(((end + start) / 2 for end, start in reversed(gaps) if start > end), words[-1]["start"])


def _moved(words: list[Word], offset: float) -> list[Word]:
    return [word | {"start": word["start"] + offset, "end": word["end"] + offset} for word in words]


def _filled(heard: Heard, more: Heard, gap: _Skipped) -> Heard:
    """A passage's text with that of a gap between its words, unless it has that text already, at a wrong time."""
    assert gap.end is not None
    moved = _moved(more.words, gap.start)
    if moved[-1]["start"] >= gap.end or _is_within(more.text, heard.text):
        return heard
    moved[-1]["end"] = min(moved[-1]["end"], gap.end)
    count, place = sum(word["start"] < gap.start for word in heard.words), 0
    for word in heard.words[:count]:
        place = heard.text.index(word["word"], place) + len(word["word"])
    text = join_texts([heard.text[:place], more.text, heard.text[place:].lstrip()])
    return replace(heard, text=text, words=[*heard.words[:count], *moved, *heard.words[count:]])


def _is_within(text: str, other: str) -> bool:
    """Whether half of a text stands in the other, in runs that are too long for chance."""
    # In bytes, as a few Chinese characters say as much as many letters.
    ours, theirs = text.lower().encode(), other.lower().encode()
    runs = SequenceMatcher(None, ours, theirs, autojunk=False).get_matching_blocks()
    return 2 * sum(run.size for run in runs if run.size >= _TELLING_RUN) >= len(ours)


def _continued(heard: Heard, more: Heard, rest: _Skipped) -> Heard:
    """A passage's text up to the rest's start, and from there on the rest's text, if that goes further."""
    moved = _moved(more.words, rest.start)
    if _was_timed_early(heard.words, more.words) or moved[-1]["end"] <= heard.words[-1]["end"]:
        return heard
    text, words = heard.text, list(heard.words)
    while words and words[-1]["end"] > rest.start + FRAME_SECONDS / 2:
        text = text.removesuffix(words.pop()["word"]).rstrip()
    return replace(heard, text=join_texts([text, more.text]), words=words + moved)


def _was_timed_early(words: list[Word], later: list[Word]) -> bool:
    """Whether a text already ends as the later one does, with its words squeezed into too short a time."""
    before, now = (each[-1]["end"] - each[0]["start"] for each in (words[-len(later) :], later))
    endings = ("".join(word["word"] for word in each[-_ENDING_WORDS:]) for each in (later, words))
    return before < _SQUEEZED * now and bool(shared_run(*endings))
