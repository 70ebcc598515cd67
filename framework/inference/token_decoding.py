"""Decoding for the families that write one token after another: attention alone, and the transducer."""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from framework.data.audio_inputs import Audio
from framework.inference.batching import NOT_FINITE, Batcher, Clip, Piece
from framework.inference.beams import BestTexts, Hypothesis, SearchPlan
from framework.inference.decoding import PieceDecoding, Recognition
from framework.inference.options import NO_DECODER, SearchOptions
from framework.inference.results import Word
from framework.inference.word_times import find_sounds, timed_words
from framework.layers.padding import zero_padding
from framework.text.scripts import join_texts
from framework.utils.errors import ClipError, UserError

_USUAL_BEAM_SIZE = 8


class Found(NamedTuple):
    """A search's result for one stretch of audio."""

    hypotheses: list[Hypothesis]  # the best first
    frames: Sequence[Any]  # where each token of the best lies: a frame, unless the family has its own ``words``
    probabilities: Sequence[float]


class Passage(NamedTuple):
    start: int  # samples, as a piece's
    hypotheses: list[Hypothesis]
    words: list[Word]  # timed from the start


class TokenDecoding(PieceDecoding):
    """Searches the pieces between a recording's pauses, and joins their words and their n best texts."""

    def __init__(self, model: Any, batcher: Batcher) -> None:
        super().__init__(model, batcher)
        self.samples_per_frame: int = model.acoustic.samples_per_frame()

    @abstractmethod
    def search(self, frames: Tensor, lengths: Tensor, plan: SearchPlan) -> list[Found]:
        """Search each clip of the encoder's (B, T, D) frames, which have (B,) lengths."""

    def transcribe(self, audios: Iterable[Audio], options: SearchOptions) -> Iterator[Recognition | ClipError]:
        if options.needs_decoder:
            raise UserError(f"the model {NO_DECODER}")
        plan = SearchPlan(self.model.codec, options, _USUAL_BEAM_SIZE)
        for clip, pieces in self.batcher(audios, self.cut, functools.partial(self._compute, plan)):
            try:
                passages = list(self.passages(clip, pieces, plan))
            except ClipError as error:
                yield error
            else:
                yield self._joined(clip, passages, plan)

    def passages(self, clip: Clip, pieces: Iterator[Piece], plan: SearchPlan) -> Iterator[Passage]:
        texts = []
        for piece in pieces:
            if not piece.is_silent:
                texts.append(plan.codec.decode(piece.result.hypotheses[0].tokens))
                clip.tell(texts)
                words = self.words(piece.result, find_sounds(piece.samples, self.batcher.rate))
                yield Passage(piece.start, piece.result.hypotheses, [self.in_speech(word, piece) for word in words])

    def words(self, found: Found, sounds: np.ndarray) -> list[Word]:
        """The best hypothesis's words, given the (N, 2) stretches between pauses, in seconds."""
        texts = self.model.codec.texts(found.hypotheses[0].tokens)
        times = np.array(found.frames) * self.samples_per_frame / self.batcher.rate
        return timed_words(texts, found.probabilities, times, sounds)

    def _compute(self, plan: SearchPlan, pieces: Sequence[Piece]) -> list[Found | ClipError]:
        frames, lengths = self.model.acoustic(*self.batcher.pad(pieces))
        are_finite = zero_padding(frames, lengths).isfinite().flatten(1).all(dim=1)
        found = iter(self.search(frames[are_finite], lengths[are_finite], plan) if are_finite.any() else ())
        return [next(found) if is_finite else ClipError(NOT_FINITE) for is_finite in are_finite.tolist()]

    def _joined(self, clip: Clip, passages: list[Passage], plan: SearchPlan) -> Recognition:
        best = BestTexts(plan.count)
        for passage in passages:
            best.extend([(score, plan.codec.decode(ids)) for score, ids in plan.best_texts(passage.hypotheses)])
        alternatives = best.alternatives(join_texts)
        words = [self.in_clip(word, passage.start, clip) for passage in passages for word in passage.words]
        return Recognition(clip, alternatives[0]["text"], words, alternatives)
