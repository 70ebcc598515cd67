"""Decoding for the families that write one token after another: attention alone, and the transducer."""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from framework.data.audio_inputs import Audio
from framework.inference.batching import NOT_FINITE, Batcher, Clip, Piece, finish_each
from framework.inference.beams import Hypothesis, SearchPlan
from framework.inference.decoding import Heard, PieceDecoding, Recognition
from framework.inference.options import NO_DECODER, SearchOptions
from framework.inference.results import Word
from framework.inference.word_times import find_sounds, timed_words
from framework.layers.padding import zero_padding
from framework.utils.errors import ClipError, UserError

_USUAL_BEAM_SIZE = 8


class Found(NamedTuple):
    """A search's result for one stretch of audio."""

    hypotheses: list[Hypothesis]  # the best first
    frames: Sequence[Any]  # where each token of the best lies: a frame, unless the family has its own ``words``
    probabilities: Sequence[float]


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
        clips = self.batcher(audios, self.cut, functools.partial(self._compute, plan), prepare=self.with_sound)
        return finish_each(clips, functools.partial(self._finish, plan))

    def words(self, found: Found, sounds: np.ndarray) -> list[Word]:
        """The best hypothesis's words, given the (N, 2) stretches between pauses, in seconds."""
        texts = self.model.codec.texts(found.hypotheses[0].tokens)
        times = np.array(found.frames) * self.samples_per_frame / self.batcher.rate
        return timed_words(texts, found.probabilities, times, sounds)

    def _compute(self, plan: SearchPlan, pieces: Sequence[Piece]) -> list[Heard | ClipError]:
        frames, lengths = self.model.acoustic(*self.batcher.pad(pieces))
        are_finite = zero_padding(frames, lengths).isfinite().flatten(1).all(dim=1)
        found = iter(self.search(frames[are_finite], lengths[are_finite], plan) if are_finite.any() else ())
        rate = self.batcher.rate
        return [
            self._heard(plan, next(found), find_sounds(piece.samples, rate)) if is_finite else ClipError(NOT_FINITE)
            for piece, is_finite in zip(pieces, are_finite.tolist(), strict=True)
        ]

    def _heard(self, plan: SearchPlan, found: Found, sounds: np.ndarray) -> Heard:
        texts = [(score, plan.codec.decode(tokens)) for score, tokens in plan.best_texts(found.hypotheses)]
        return Heard(texts[0][1], self.words(found, sounds), best_texts=texts)

    def _finish(self, plan: SearchPlan, clip: Clip, pieces: Iterable[Piece]) -> Recognition:
        return self.join(clip, pieces, plan.count)
