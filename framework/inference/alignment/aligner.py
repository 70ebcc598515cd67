"""From recordings and their texts to timed words, with a model of any family."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from framework.data.audio_inputs import Audio
from framework.inference.alignment import letters
from framework.inference.alignment.matching import match
from framework.inference.alignment.spelling import SpelledWord, spell
from framework.inference.alignment.timing import Timeline
from framework.inference.batching import Clip
from framework.inference.ctc.emissions import Emissions, Emitter
from framework.inference.decoding import AbsDecoding, Recognition
from framework.inference.options import SearchOptions
from framework.inference.results import Span, Unit
from framework.inference.windows import Windows
from framework.text.phonology import Phonology
from framework.utils.errors import ClipError, UserError

MAX_CHARACTERS = 2_000_000  # some thirty hours of English


@dataclass
class Alignment(Recognition):
    skipped: list[Span] = field(default_factory=list)


def check_text(text: str, error: type[UserError] = UserError) -> None:
    if len(text) > MAX_CHARACTERS:
        raise error(f"the text has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. Align it in parts.")
    if not any(map(str.isalnum, text)):
        raise error("the text has no words to align")


class Aligner:
    """Matches texts with the frames of a model's CTC layer, or else with the letters of its transcript."""

    def __init__(self, decoding: AbsDecoding, language: str | None, verbatim: bool) -> None:
        self.decoding, self.language, self.verbatim = decoding, language, verbatim

    def __call__(self, audios: Iterable[Audio], texts: Iterable[str]) -> Iterator[Alignment | ClipError]:
        if emitter := copy.copy(self.decoding.ctc_emitter()):
            # The text is known, so the least overlap between windows is enough.
            batcher = emitter.batcher
            emitter.windows = Windows(batcher.window_seconds, batcher.rate, emitter.windows.stride, shared=0)
        results = emitter(audios) if emitter else self.decoding.transcribe(audios, self._search_options())
        for heard, text in zip(results, texts, strict=True):
            try:
                if isinstance(heard, ClipError):
                    raise heard
                check_text(text, ClipError)
                if isinstance(heard, Recognition):
                    yield self._by_transcript(heard, text)
                elif emitter:
                    yield self._by_frames(emitter, *heard, text)
            except ClipError as error:
                yield error

    def _search_options(self) -> SearchOptions:
        return SearchOptions(language=self.language if self.decoding.takes_language else None)

    def _by_frames(self, emitter: Emitter, clip: Clip, emissions: Iterable[Emissions], text: str) -> Alignment:
        codec, batcher = emitter.model.codec, emitter.batcher
        tokens, words = spell(text, codec, self.language)
        if not any(word.is_known for word in words):
            raise ClipError(
                "the model can spell no word of the text. Give --language for numbers, or use another model."
            )
        blocks = _with_sound(clip, (run.log_probs for run in emissions))
        matching = match(blocks, tokens, words, emitter.model.blank_id, self.verbatim)
        step, added = emitter.windows.stride / batcher.rate, len(batcher.padding) / batcher.rate
        timeline = Timeline(matching, step, -added, clip.meter.levels(), clip.duration)
        result = Alignment(clip, text, timeline.words(words), skipped=timeline.skipped)
        if isinstance(codec.tokenizer, Phonology):
            names = [codec.vocabulary.tokens[token] for token in tokens]
            for word, timed in zip(words, result.words, strict=True):
                timed[codec.tokenizer.units] = _units(word, names, timeline) if timed["aligned"] else []
        return result

    def _by_transcript(self, heard: Recognition, text: str) -> Alignment:
        clip = heard.clip
        speller = letters.Letters(self.language or heard.language or self.decoding.model.codec.cleaner.code)
        tokens, words = speller.spell(text)
        blocks = _with_sound(clip, speller.emissions(heard.words, clip.duration))
        matching = match(blocks, tokens, words, letters.BLANK, self.verbatim)
        timeline = Timeline(matching, letters.FRAME_SECONDS, 0.0, clip.meter.levels(), clip.duration)
        return Alignment(clip, text, timeline.words(words), skipped=timeline.skipped)


def _with_sound(clip: Clip, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """The blocks, and then an error if the clip has turned out to be silent."""
    yield from blocks
    if not clip.has_sound:
        raise ClipError("the audio is silent or too short")


def _units(word: SpelledWord, names: Sequence[str], timeline: Timeline) -> list[Unit]:
    own = slice(word.first, word.end)
    spans = timeline.tokens[own].tolist()
    return [Unit(unit=name, start=start, end=end) for name, (start, end) in zip(names[own], spans, strict=True)]
