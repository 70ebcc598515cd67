"""What a recognition family supplies to turn recordings into timed words."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from framework.data.audio_inputs import Audio
from framework.inference.batching import Batcher, Clip, Piece, finish_each
from framework.inference.beams import BestTexts
from framework.inference.ctc.emissions import Emitter
from framework.inference.options import SearchOptions
from framework.inference.pauses import cut_at_pauses
from framework.inference.results import Alternative, Word
from framework.inference.vad import Span
from framework.text.scripts import join_texts, join_words
from framework.utils.errors import ClipError, UserError

if TYPE_CHECKING:
    from torch import Tensor

_SHORTEST_TRIMMED_WORD = 0.02  # seconds


@dataclass
class Recognition:
    """What a family makes of one recording. Times are seconds in the original audio."""

    clip: Clip
    text: str
    words: list[Word]
    nbest: list[Alternative] = field(default_factory=list)
    language: str | None = None  # where it was given or told from the speech; otherwise it is the model's own
    tags: dict[str, str | None] = field(default_factory=dict)  # further keys of the transcript


@dataclass
class Heard:
    """What a family makes of one piece of a recording. Times are seconds from the piece's start."""

    text: str
    words: list[Word]
    language: str | None = None
    best_texts: Sequence[tuple[float, str]] = ()  # with their scores, from a search that ranks texts


class LiveDecoder(Protocol):
    """Decodes one recording as it comes."""

    def push(self, samples: np.ndarray, is_last: bool) -> list[int]:
        """Take the next (samples,) at the model's rate, and return the tokens that they add."""


class AbsDecoding(ABC):
    """A family's search, long audio and word times. A model names its class in ``decoding_choices``."""

    # The fields of SearchOptions that this family follows. Any other that a user sets is refused.
    settings: tuple[str, ...] = ()
    # Whether a few clips are done sooner as one batch on all of a CPU's threads than shared out among workers.
    prefers_one_batch = False

    def __init__(self, model: Any, batcher: Batcher) -> None:
        self.model = model
        self.batcher = batcher

    @abstractmethod
    def transcribe(self, audios: Iterable[Audio], options: SearchOptions) -> Iterator[Recognition | ClipError]:
        """One result for each recording, in order. It must not depend on the other recordings."""

    @property
    def takes_language(self) -> bool:
        """Whether the model can be told which language is spoken."""
        return "language" in self.settings

    def ctc_emitter(self) -> Emitter | None:
        """What runs the model's CTC layer, if it has one. Without it, ``align`` goes by the model's transcript."""
        return None

    def open_stream(self) -> LiveDecoder:
        raise UserError("this model cannot stream: its decoding needs whole utterances")


class PieceDecoding(AbsDecoding):
    """For a family that takes speech in pieces of at most a window, which are cut at its pauses."""

    def __init__(self, model: Any, batcher: Batcher) -> None:
        super().__init__(model, batcher)
        self.window_seconds = batcher.window_seconds  # a model with a limit of its own lowers this

    def cut(self, blocks: Iterator[np.ndarray]) -> Iterator[tuple[int, np.ndarray, list[Span]]]:
        """Pieces of at most the window that begin and end in pauses. A recording with no speech has none."""
        rate = self.batcher.rate
        return cut_at_pauses(blocks, round(self.window_seconds * rate), rate, self.batcher.vad)

    def with_sound(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        return (piece for piece in pieces if not piece.is_silent)

    def join(self, clip: Clip, pieces: Iterable[Piece], nbest: int = 1) -> Recognition:
        """A recording's result, from pieces whose results are ``Heard``."""
        texts, words, language, best = [], [], None, BestTexts(nbest)
        for piece in pieces:
            heard: Heard = piece.result
            texts.append(heard.text)
            clip.tell(texts)
            words += [(piece.start, self._in_speech(word, piece)) for word in heard.words]
            language = heard.language if heard.words else language
            best.extend(heard.best_texts)
        timed = [self._in_clip(word, start, clip) for start, word in words]
        return Recognition(clip, join_texts(texts), timed, best.alternatives(join_texts), language)

    def _in_speech(self, word: Word, piece: Piece) -> Word:
        """The word, timed from the piece's start, without any pause that it took in."""
        rate = self.batcher.rate
        spans = piece.speech or ()
        parts = [(max(word["start"], span.start / rate), min(word["end"], span.end / rate)) for span in spans]
        start, end = max(parts, key=lambda part: part[1] - part[0], default=(0.0, 0.0))
        return word | {"start": start, "end": end} if end - start >= _SHORTEST_TRIMMED_WORD else word

    def _in_clip(self, word: Word, piece_start: int, clip: Clip) -> Word:
        """The word with its times in the whole recording, once that has been read."""
        start = self.batcher.seconds(piece_start + word["start"] * self.batcher.rate, clip)
        end = self.batcher.seconds(piece_start + word["end"] * self.batcher.rate, clip)
        return word | {"start": start, "end": end}


class UtteranceDecoding(PieceDecoding):
    """For a family that decodes a batch of utterances. Audio is cut at its pauses, and only speech is decoded."""

    @abstractmethod
    def decode(self, speech: "Tensor", lengths: "Tensor", options: SearchOptions) -> list[list[Word]]:
        """(B, samples) and (B,) lengths to each utterance's words, timed in seconds from its own start."""

    def transcribe(self, audios: Iterable[Audio], options: SearchOptions) -> Iterator[Recognition | ClipError]:
        def compute(pieces: Sequence[Piece]) -> list[Heard]:
            utterances = self.decode(*self.batcher.pad(pieces), options)
            return [Heard(join_words([word["word"] for word in words]), words) for words in utterances]

        return finish_each(self.batcher(audios, self.cut, compute, prepare=self.with_sound), self.join)
