"""The searches that ask CTC and the attention decoder. Both maximise w * CTC + (1 - w) * decoder + the scorer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from framework.decoders.abs_decoder import AbsDecoder
from framework.inference.beams import Hypothesis
from framework.inference.ctc.emissions import Emissions
from framework.inference.scorers import TokenScorer
from framework.text.vocabulary import Vocabulary

_LOWEST = -1e4  # running sums of log-probabilities must stay finite
_TRIED_PER_PLACE = 4  # continuations shown to the scorer, for each place in the beam
_SCORER_SLACK = 10.0  # without a scorer scores only fall; with one, a prefix this far behind may still win
_RESCORED_AT_ONCE = 16


class AttentionSearch:
    def __init__(self, decoder: AbsDecoder, vocabulary: Vocabulary, ctc_weight: float) -> None:
        self.decoder = decoder
        self.blank, self.edge = vocabulary.blank_id, vocabulary.edge_id
        self.ctc_weight = ctc_weight
        self.device = next(decoder.parameters()).device

    @torch.inference_mode()
    def rescore(self, found: Sequence[Hypothesis], emissions: Emissions, scorer: TokenScorer) -> list[Hypothesis]:
        """Rank the CTC search's results again."""
        memory, rescored = torch.tensor(emissions.frames, device=self.device)[None], []
        for start in range(0, len(found), _RESCORED_AT_ONCE):
            group = found[start : start + _RESCORED_AT_ONCE]
            rows = [torch.tensor([self.edge, *tokens, self.edge], device=self.device) for _, tokens in group]
            text = pad_sequence(rows, batch_first=True)
            lengths = torch.full((len(rows),), len(emissions), device=self.device)
            log_probs = self.decoder(memory.expand(len(rows), -1, -1), lengths, text[:, :-1]).float().log_softmax(-1)
            sums = log_probs.gather(2, text[:, 1:, None])[..., 0].double().cumsum(dim=1).tolist()
            for (score, tokens), attention in zip(group, sums, strict=True):
                gain = scorer.total(tokens)
                mixed = self.ctc_weight * (score - gain) + (1 - self.ctc_weight) * attention[len(tokens)]
                rescored.append(Hypothesis(mixed + gain, tokens))
        return sorted(rescored, reverse=True)

    @torch.inference_mode()
    def joint(self, emissions: Emissions, scorer: TokenScorer, beam_size: int, count: int) -> list[Hypothesis]:
        """Grow texts token by token until none can enter the best ``count``."""
        memory = torch.tensor(emissions.frames, device=self.device)[None]
        ctc = _PrefixScorer(emissions.log_probs, self.blank)
        text, parents, cache = torch.tensor([[self.edge]]), torch.tensor([0]), None
        attention = torch.zeros(1, dtype=torch.float64)
        scored = [(scorer.start, 0.0)]  # each prefix's scorer state and score
        finished: list[Hypothesis] = []
        for _ in range(len(emissions) + 1):  # CTC has room for a token a frame
            logits, cache = self.decoder.step(memory, text.to(self.device), parents.to(self.device), cache)
            following = attention[:, None] + logits.float().log_softmax(dim=-1).cpu()
            ends = self._mix(ctc.whole(), following[:, self.edge]).tolist()
            for end, (state, gain), tokens in zip(ends, scored, text[:, 1:].tolist(), strict=True):
                finished.append(Hypothesis(end + gain + scorer.finish(state), tokens))
            finished = sorted(finished, reverse=True)[:count]

            scores = self._mix(ctc.continuations(), following) + torch.tensor([gain for _, gain in scored])[:, None]
            scores[:, [self.blank, self.edge]] = -torch.inf
            best = _best_continuations(scores, scored, scorer, beam_size)
            needed = finished[-1].score - _SCORER_SLACK * scorer.is_active if len(finished) == count else -np.inf
            if not (best := [entry for entry in best if entry.score > needed]):
                break
            parents, chosen = torch.tensor([(entry.prefix, entry.token) for entry in best]).unbind(dim=1)
            scored = [(entry.scorer_state, entry.scorer_gain) for entry in best]
            text, attention = torch.cat([text[parents], chosen[:, None]], dim=1), following[parents, chosen]
            ctc.advance(parents, chosen)
        return finished

    def _mix(self, ctc: Tensor, attention: Tensor) -> Tensor:
        """What CTC rules out stays out at any weight, so every result can be timed."""
        return torch.where(ctc.isfinite(), self.ctc_weight * ctc + (1 - self.ctc_weight) * attention, -torch.inf)


class _Continuation(NamedTuple):
    score: float
    prefix: int
    token: int
    scorer_state: Any
    scorer_gain: float  # the scorer's part of the score


def _best_continuations(
    scores: Tensor, scored: list[tuple[Any, float]], scorer: TokenScorer, size: int
) -> list[_Continuation]:
    """The best of (prefixes, tokens) scores, once the scorer has added its own."""
    values, places = scores.flatten().topk(min(_TRIED_PER_PLACE * size, scores.numel()))
    entries = []
    for value, place in zip(values.tolist(), places.tolist(), strict=True):
        row, token = divmod(place, scores.shape[1])
        state, earlier_gain = scored[row]
        state, gain = scorer.step(state, token)
        entries.append(_Continuation(value + gain, row, token, state, earlier_gain + gain))
    return sorted(entries, key=lambda entry: -entry.score)[:size]


class _PrefixScorer:
    """CTC's log-probability that the text begins with a prefix, for a beam of prefixes, with no loop over frames."""

    def __init__(self, log_probs: np.ndarray, blank: int) -> None:
        frames = torch.tensor(log_probs.T, dtype=torch.float64).clamp(min=_LOWEST)
        self.probabilities = frames.exp()
        self.sums = torch.nn.functional.pad(frames.cumsum(dim=1), (1, 0))  # (tokens, frames + 1)
        self.blank = blank
        self.last = torch.tensor([blank])
        # (prefixes, frames + 1): the first t frames give the prefix and end in a blank, or end in anything.
        self.ended = self.either = self.sums[blank, None]

    def whole(self) -> Tensor:
        """(prefixes,): the prefix is the whole text."""
        return self.either[:, -1]

    def continuations(self) -> Tensor:
        """(prefixes, tokens): the text begins with the prefix and then the token."""
        peak = self.either.amax(dim=1, keepdim=True)
        totals = (self.either[:, :-1] - peak).exp() @ self.probabilities.T
        repeats = ((self.ended[:, :-1] - peak).exp() * self.probabilities[self.last]).sum(dim=1, keepdim=True)
        return totals.scatter(1, self.last[:, None], repeats).log() + peak

    def advance(self, parents: Tensor, tokens: Tensor) -> None:
        before = torch.where((tokens == self.last[parents])[:, None], self.ended[parents], self.either[parents])
        in_token = _held(before, self.sums[tokens])
        self.ended = _held(in_token, self.sums[self.blank, None])
        self.either, self.last = torch.logaddexp(in_token, self.ended), tokens


def _held(entering: Tensor, sums: Tensor) -> Tensor:
    """Solve p[t] = (p[t - 1] + entering[t - 1]) * frame[t], in logarithms, given the frames' running sums."""
    held = (entering - sums)[:, :-1].logcumsumexp(dim=1) + sums[:, 1:]
    return torch.nn.functional.pad(held, (1, 0), value=-torch.inf)
