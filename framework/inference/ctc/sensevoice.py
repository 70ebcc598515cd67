"""SenseVoice's decoding: CTC's, with queries that choose the language and the text's form, and tags for each clip."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from framework.data.audio_inputs import Audio
from framework.encoders.sensevoice import LANGUAGE_QUERIES, queries_for
from framework.inference.batching import Batcher, Clip, Piece
from framework.inference.ctc.decoding import CTCDecoding
from framework.inference.ctc.emissions import Emitter
from framework.inference.decoding import Recognition
from framework.inference.options import DEFAULT_MODEL, DETECT_LANGUAGE, SearchOptions
from framework.models.asr.sensevoice import SenseVoiceModel
from framework.text.languages import primary_language
from framework.text.vocabulary import tag_token
from framework.utils.errors import ClipError, UserError

# The tags that may answer each of the first queries, with what a result says for them.
_EMOTIONS = ("HAPPY", "SAD", "ANGRY", "NEUTRAL", "FEARFUL", "DISGUSTED", "SURPRISED")
_EVENTS = ("Speech", "BGM", "Applause", "Laughter", "Cry", "Sneeze", "Breath", "Cough")
_ANSWERS: dict[str, dict[str, str | None]] = {
    "language": {code: code for code in LANGUAGE_QUERIES} | {"nospeech": None},
    "emotion": {name: name.lower() for name in _EMOTIONS} | {"EMO_UNKNOWN": None},
    "event": {name: name.lower() for name in _EVENTS} | {"Event_UNK": None},
}


class TaggingEmitter(Emitter):
    """Also keeps each window's tags."""

    model: SenseVoiceModel

    def __init__(self, model: SenseVoiceModel, batcher: Batcher) -> None:
        super().__init__(model, batcher)
        find = model.codec.vocabulary.find
        self._answers = [
            {index: said for name, said in tags.items() if (index := find(tag_token(name))) is not None}
            for tags in _ANSWERS.values()
        ]
        self._queries: list[int] | None = None
        self._windows: dict[Clip, list[tuple[int, int, list[str | None]]]] = {}  # their start, length and tags

    def asking(self, queries: list[int]) -> "TaggingEmitter":
        """One for a single call, since several calls may run at once."""
        emitter = copy.copy(self)
        emitter._queries, emitter._windows = queries, defaultdict(list)
        return emitter

    def encode(self, pieces: Sequence[Piece]) -> tuple[Tensor, Tensor]:
        if self._queries is None:
            return super().encode(pieces)
        queries = torch.tensor([self._queries], device=self.batcher.device)
        logits, frames, lengths = self.model.answer(*self.batcher.pad(pieces), queries)
        for piece, rows in zip(pieces, logits.cpu(), strict=True):
            if not piece.is_silent:
                tags = [
                    answers[list(answers)[int(row[list(answers)].argmax())]] if answers else None
                    for answers, row in zip(self._answers, rows, strict=False)
                ]
                self._windows[piece.clip].append((piece.start, len(piece.samples), tags))
        return frames, lengths

    def take_tags(self, clip: Clip) -> dict[str, str | None]:
        """For each question that the model has tags for, the answer that it gave to most of the clip, if any."""
        votes: list[Counter[str]] = [Counter() for _ in _ANSWERS]
        for _, length, tags in sorted(self._windows.pop(clip, [])):  # so that a tie does not depend on the batches
            for counter, tag in zip(votes, tags, strict=True):
                counter.update({tag: length} if tag else {})
        asked = zip(_ANSWERS, self._answers, votes, strict=True)
        return {key: max(counter, key=counter.__getitem__, default=None) for key, answers, counter in asked if answers}


class SenseVoiceDecoding(CTCDecoding):
    settings = (*CTCDecoding.settings, "language", "use_itn")
    emitter_class = TaggingEmitter
    model: SenseVoiceModel
    emitter: TaggingEmitter

    def transcribe(self, audios: Iterable[Audio], options: SearchOptions) -> Iterator[Recognition | ClipError]:
        language = self._language(options)
        emitter = self.emitter.asking(queries_for(language, options.use_itn or self.model.use_itn))
        for result in self.search(emitter, audios, options):
            if not isinstance(result, ClipError):
                result.tags = emitter.take_tags(result.clip)
                heard = result.tags.pop("language", None)
                result.language = language or (heard if result.words else None)
            yield result

    def _language(self, options: SearchOptions) -> str | None:
        """The one to decode in, or None if it is to be told from the speech."""
        own, asked = self.model.codec.cleaner.language, primary_language(options.language)
        if asked is None or asked == DETECT_LANGUAGE:
            return own if asked is None else None
        if (asked := "zh" if asked == "cmn" else asked) not in (known := dict.fromkeys([*LANGUAGE_QUERIES, own])):
            names = ", ".join(filter(None, known))
            raise UserError(f"this model transcribes {names}. For '{asked}', use one such as {DEFAULT_MODEL}.")
        return asked
