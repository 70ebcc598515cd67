"""Paraformer's decoding: one pass, with times from its predictor."""

import heapq
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from framework.inference.batching import Piece
from framework.inference.beams import Hypothesis, SearchPlan, unroll
from framework.inference.decoding import Heard
from framework.inference.results import Word
from framework.inference.token_decoding import Found, TokenDecoding
from framework.inference.word_times import split_words
from framework.layers.onednn import onednn_products
from framework.models.asr.paraformer import ParaformerModel
from framework.utils.errors import ClipError

_FEWEST_CANDIDATES = 32  # at each place; a hotword's character may rank below all its homophones
_HEARD = 3  # times the probability that label smoothing alone gives a token
_EDGE = 0.15  # of a token's weight at either end, which pauses may hold
_NEARLY = 1 - 1e-4  # a running total may stop just short of a whole number
_FIRING_DELAY, _LONGEST_TOKEN = 2, 12  # frames of the weights


class ParaformerDecoding(TokenDecoding):
    """One pass gives every token's probabilities. A beam search only weighs them against hotwords or an n-gram."""

    settings = SearchPlan.SETTINGS
    model: ParaformerModel

    def _compute(self, plan: SearchPlan, pieces: Sequence[Piece]) -> list[Heard | ClipError]:
        with onednn_products():
            return super()._compute(plan, pieces)

    def search(self, frames: Tensor, lengths: Tensor, plan: SearchPlan) -> list[Found]:
        model = self.model
        logits, counts, weights = model.recognize(frames, lengths)
        upsampling = model.timestamps.upsampling if model.timestamps else 1
        weights = (model.timestamp_weights(frames, lengths) if model.timestamps else weights).cpu()
        found = []
        for row, (count, length) in enumerate(zip(counts.tolist(), lengths.tolist(), strict=True)):
            log_probs = logits[row, :count].log_softmax(dim=1)
            hypotheses = _search_places(log_probs, plan, model.lsm_weight)
            best, predicts_end = hypotheses[0].tokens, model.end_id is not None
            lacks_end = predicts_end and best[-1:] != [model.end_id]  # its weight is there all the same
            spans = token_spans(weights[row, : length * upsampling].numpy(), count + lacks_end, predicts_end)
            probabilities = log_probs[list(range(count)), best].exp().tolist()
            found.append(Found(hypotheses, (spans / upsampling).tolist(), probabilities))
        return found

    def words(self, found: Found, sounds: np.ndarray) -> list[Word]:
        spans = np.array(found.frames) * self.samples_per_frame / self.batcher.rate
        words = []
        for word in split_words(self.model.codec.texts(found.hypotheses[0].tokens)):
            start, end = float(spans[word.tokens[0], 0]), float(spans[word.tokens[-1], 1])
            confidence = sum(found.probabilities[token] for token in word.tokens) / len(word.tokens)
            words.append(Word(word=word.text, start=start, end=end, confidence=round(confidence, 3)))
        return words


def token_spans(weights: np.ndarray, count: int, predicts_end: bool) -> np.ndarray:
    """(T,) weights to the (count, 2) start and end of each token, in fractional frames.

    A token lasts while its weight builds up. But the published models, which predict an end token too, fire as a
    token begins. There it lasts until the next one fires.
    """
    totals = np.concatenate([[0], np.cumsum(weights, dtype=np.float64)])
    totals *= count / max(totals[-1], 1e-8)

    def reaching(levels: np.ndarray) -> np.ndarray:
        return np.interp(levels, totals, np.arange(len(totals)))

    tokens = np.arange(count)
    if not predicts_end:
        return np.stack([reaching(tokens + _EDGE), reaching(tokens + 1 - _EDGE)], axis=1)
    starts = (reaching((tokens + 1) * _NEARLY) - _FIRING_DELAY).clip(min=0)
    return np.stack([starts, np.minimum(np.append(starts[1:], len(weights)), starts + _LONGEST_TOKEN)], axis=1)


def _search_places(log_probs: Tensor, plan: SearchPlan, smoothing: float = 0.0) -> list[Hypothesis]:
    """The best texts with one token for each row of (L, tokens), the best first."""
    if plan.beam_size is None:
        scores, tokens = log_probs.max(dim=1)
        return [Hypothesis(float(scores.sum()), tokens.tolist())]
    scorer, pruning = plan.scorer, plan.pruning
    scores, tokens = log_probs.topk(min(max(plan.beam_size, _FEWEST_CANDIDATES), log_probs.shape[1]), dim=1)
    # Label smoothing gives every token a share whatever was said, from which a hotword's reward could lift it.
    least = math.log(_HEARD * smoothing / log_probs.shape[1]) if smoothing and scorer.is_active else -math.inf
    beam: list[tuple[float, Any, Any]] = [(0.0, scorer.start, None)]  # a score, the scorer's state, nested tokens
    for own_scores, own_tokens in zip(scores.tolist(), tokens.tolist(), strict=True):
        longer: list[tuple[float, Any, Any]] = []
        for token, token_score in zip(own_tokens, own_scores, strict=True):
            if token_score < own_scores[0] - pruning.token or longer and token_score < least:
                break
            for score, state, earlier in beam:
                following, gain = scorer.step(state, token)
                longer.append((score + token_score + gain, following, (earlier, token)))
        if pruning.merge:  # of those in one state, only the best stays
            longer = list({entry[1]: entry for entry in sorted(longer, key=_score)}.values())
        beam = heapq.nlargest(plan.beam_size, longer, key=_score)
    return sorted((Hypothesis(score + scorer.finish(state), unroll(text)) for score, state, text in beam), reverse=True)


def _score(entry: tuple[float, Any, Any]) -> float:
    return entry[0]
