"""A transducer's beam search, frame by frame, which sums over the alignments of each text that it keeps."""

import heapq
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from framework.decoders.greedy import TokenSpan
from framework.decoders.transducer import TransducerDecoder
from framework.inference.beams import Pruning, unroll
from framework.inference.scorers import TokenScorer

_MOST_TOKENS_PER_FRAME = 10
_RECENT_TOKENS = 8  # texts that share so many last tokens will go on nearly alike


class _Prefix(NamedTuple):
    score: float
    key: int  # a hash of its tokens
    recent: tuple[int, ...]  # the last of them
    spans: Any  # all of them, with their frames, as nested pairs
    scorer_state: Any
    prediction: Tensor  # (J,)
    state: Tensor  # the predictor's


class BeamSearch:
    """Searches several clips at once, with all their prefixes in one batch. Their frames may come in parts."""

    def __init__(
        self, decoder: TransducerDecoder, clips: int, size: int, scorer: TokenScorer, pruning: Pruning
    ) -> None:
        self.decoder, self.size, self.scorer, self.pruning = decoder, size, scorer, pruning
        (prediction,), (state,) = decoder.predict([decoder.blank])
        self.beams = [[_Prefix(0.0, 0, (), None, scorer.start, prediction, state)] for _ in range(clips)]
        self.frames_done = 0

    def advance(self, frames: Tensor, lengths: list[int]) -> None:
        """Take each clip's next (B, T, D) encoder frames."""
        for place, projected in enumerate(self.decoder.project(frames).unbind(dim=1)):
            self._advance_frame(projected, [clip for clip, length in enumerate(lengths) if place < length])
            self.frames_done += 1

    def results(self) -> list[list[tuple[float, list[TokenSpan]]]]:
        """Each clip's scores and timed tokens, the best first."""
        finish = self.scorer.finish
        return [
            sorted(
                ((prefix.score + finish(prefix.scorer_state), unroll(prefix.spans)) for prefix in beam), reverse=True
            )
            for beam in self.beams
        ]

    def _advance_frame(self, projected: Tensor, clips: list[int]) -> None:
        """In each round, a prefix either leaves the (B, J) frame by a blank, or writes a token and may stay."""
        left: dict[int, dict[int, _Prefix]] = {clip: {} for clip in clips}
        staying = [(clip, prefix) for clip in clips for prefix in self.beams[clip]]
        for _ in range(_MOST_TOKENS_PER_FRAME + 1):
            if not staying:
                break
            rows, prefixes = zip(*staying, strict=True)
            predictions = torch.stack([prefix.prediction for prefix in prefixes])
            log_probs = self.decoder.log_probs(projected[list(rows)], predictions)
            for (clip, prefix), blank in zip(staying, log_probs[:, self.decoder.blank].tolist(), strict=True):
                _add(left[clip], prefix._replace(score=prefix.score + blank))
            staying = self._predicted(self._continuations(staying, log_probs, left))
            while staying and self.decoder.monotonic:
                clip, prefix = staying.pop()
                _add(left[clip], prefix)
        for clip in clips:
            self.beams[clip] = self._pruned(left[clip])

    def _continuations(
        self, staying: list[tuple[int, _Prefix]], log_probs: Tensor, left: dict[int, dict[int, _Prefix]]
    ) -> list[tuple[int, _Prefix]]:
        """The best prefixes with one more token, which still have their parents' predictions."""
        values, tokens = log_probs.topk(min(self.size + 1, log_probs.shape[1]))
        floors = {clip: self._floor(left[clip]) for clip in dict(staying)}
        longer: dict[int, list[_Prefix]] = {clip: [] for clip in floors}
        for (clip, prefix), row, choices in zip(staying, values.tolist(), tokens.tolist(), strict=True):
            for log_prob, token in zip(row, choices, strict=True):
                if log_prob < row[0] - self.pruning.token:
                    break
                if token == self.decoder.blank:
                    continue
                scorer_state, gain = self.scorer.step(prefix.scorer_state, token)
                score, key = prefix.score + log_prob + gain, hash((prefix.key, token))
                if score > floors[clip] or key in left[clip]:
                    span = TokenSpan(token, self.frames_done, self.frames_done + 1, math.exp(log_prob))
                    recent, spans = (*prefix.recent, token)[-_RECENT_TOKENS:], (prefix.spans, span)
                    longer[clip].append(
                        _Prefix(score, key, recent, spans, scorer_state, prefix.prediction, prefix.state)
                    )
        return [(clip, prefix) for clip in longer for prefix in heapq.nlargest(self.size, longer[clip], key=_score)]

    def _predicted(self, longer: list[tuple[int, _Prefix]]) -> list[tuple[int, _Prefix]]:
        if not longer:
            return []
        states = torch.stack([prefix.state for _, prefix in longer])
        outputs = self.decoder.predict([prefix.recent[-1] for _, prefix in longer], states)
        return [
            (clip, prefix._replace(prediction=prediction, state=state))
            for (clip, prefix), prediction, state in zip(longer, *outputs, strict=True)
        ]

    def _floor(self, prefixes: dict[int, _Prefix]) -> float:
        """The score that another prefix needs to join these in the beam."""
        scores = heapq.nlargest(self.size, map(_score, prefixes.values()))
        return max(scores[0] - self.pruning.prefix, scores[-1] if len(scores) == self.size else -math.inf)

    def _pruned(self, prefixes: dict[int, _Prefix]) -> list[_Prefix]:
        """Merging keeps the beam from filling up with texts that differ only in words long past."""
        best, *others = sorted(prefixes.values(), key=_score, reverse=True)
        kept: dict[object, _Prefix] = {}
        for prefix in (best, *(other for other in others if other.score > best.score - self.pruning.prefix)):
            kept.setdefault((prefix.recent, prefix.scorer_state) if self.pruning.merge else prefix.key, prefix)
        return list(kept.values())[: self.size]


def _score(prefix: _Prefix) -> float:
    return prefix.score


def _add(prefixes: dict[int, _Prefix], new: _Prefix) -> None:
    """Two alignments of one text sum their probabilities, and keep the likelier one's times."""
    if (old := prefixes.get(new.key)) is not None:
        new = max(old, new, key=_score)._replace(score=float(np.logaddexp(old.score, new.score)))
    prefixes[new.key] = new
