"""Greedy search, sampling and beam search over a batch of clips, which leave it as they finish.

It is here, and not with the rest of Whisper's inference, because validation searches too.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from framework.decoders.whisper_cache import CachingDecoder, KeyValueCache
from framework.decoders.whisper_guess import GuessingDecoder
from framework.text.whisper import WhisperCodec

# It changes the (rows, vocab_size) logits in place, given how many tokens each row has written.
LogitFilter = Callable[[Tensor, int], None]
# Whether to give a clip up, given its best tokens so far.
StopRule = Callable[[Sequence[int]], bool]

_NO_QUERIES = torch.empty(0)


class SuppressTokens:
    """Never write these tokens, or with ``only_first``, never begin with them."""

    def __init__(self, ids: Iterable[int], only_first: bool = False) -> None:
        self.ids, self.only_first = torch.tensor(sorted(ids), dtype=torch.long), only_first

    def __call__(self, logits: Tensor, written: int) -> None:
        if not (self.only_first and written):
            self.ids = self.ids.to(logits.device)
            logits.index_fill_(1, self.ids, -torch.inf)


@dataclass(frozen=True)
class Hypothesis:
    tokens: tuple[int, ...] = ()  # text only
    log_probs: tuple[float, ...] = ()  # of each token, and then of the end if it has one
    # (alignment heads, tokens + 1, D / heads): what the decoder asked of the audio to write each token, and the next.
    # Only a finished hypothesis has them.
    queries: Tensor = _NO_QUERIES

    @property
    def has_ended(self) -> bool:
        return len(self.log_probs) > len(self.tokens)

    @property
    def mean_log_prob(self) -> float:
        return sum(self.log_probs) / max(len(self.log_probs), 1)


@dataclass
class SearchResult:
    best: Hypothesis
    no_speech_prob: float


@dataclass
class _ClipSearch:
    """One clip's beam. ``parents`` are the rows of the cache that its hypotheses continue."""

    should_stop: StopRule
    beam: list[Hypothesis] = field(default_factory=lambda: [Hypothesis()])
    parents: list[int] = field(default_factory=list)
    finished: list[Hypothesis] = field(default_factory=list)
    draws: random.Random = field(default_factory=random.Random)  # its own, so that no other clip changes them


class Search:
    """With a ``temperature`` above 0 it samples, the same way on every run. Otherwise a beam of 1 is greedy."""

    def __init__(
        self,
        decoder: CachingDecoder,
        codec: WhisperCodec,
        filters: Sequence[LogitFilter],
        beam_size: int = 1,
        temperature: float = 0.0,
    ) -> None:
        self.decoder, self.codec, self.filters, self.temperature = decoder, codec, filters, temperature
        self.beam_size = 1 if temperature else beam_size

    def __call__(
        self, cache: KeyValueCache, prefixes: list[list[int]], stop_rules: Sequence[StopRule], guess: Sequence[int] = ()
    ) -> list[SearchResult]:
        """Decode each clip of an empty cache, which is used up. The prefixes are all of one length.

        ``guess`` is text tokens that a lone clip may well have. The nearer it is, the sooner a greedy search ends.
        """
        codec, device = self.codec, cache.past.device
        can_guess = guess and len(prefixes) == self.beam_size == 1
        decoder = GuessingDecoder(self.decoder, guess) if can_guess else self.decoder
        states = decoder.advance(torch.tensor(prefixes, device=device), cache)
        at_start = decoder.logits(states[:, prefixes[0].index(codec.start_id)]).float()
        no_speech_probs = at_start.softmax(dim=1)[:, codec.no_speech_id].tolist()

        clips = [_ClipSearch(rule, draws=random.Random(self.temperature)) for rule in stop_rules]
        active = list(clips)
        while True:
            self._step(active, decoder.logits(states[:, -1]).float(), cache)
            places = _compacted([place for place, clip in enumerate(active) if clip.beam])
            if not places:
                break
            active = [active[place] for place in places]
            cache.keep_clips(places)
            cache.keep_rows([row for clip in active for row in clip.parents])
            newest = [hypothesis.tokens[-1:] for clip in active for hypothesis in clip.beam]
            states = decoder.advance(torch.tensor(newest, device=device), cache)
        best = [max(clip.finished, key=lambda hypothesis: hypothesis.mean_log_prob) for clip in clips]
        return [SearchResult(*fields) for fields in zip(best, no_speech_probs, strict=True)]

    def _step(self, clips: list[_ClipSearch], logits: Tensor, cache: KeyValueCache) -> None:
        """Give each hypothesis its next token, from their (rows, vocab_size) logits."""
        written = len(clips[0].beam[0].tokens)
        for logit_filter in self.filters:
            logit_filter(logits, written)
        tokens = self._candidates(clips, logits)
        log_probs = logits.log_softmax(dim=1).gather(1, tokens)
        candidates = [list(zip(*row, strict=True)) for row in zip(tokens.tolist(), log_probs.tolist(), strict=True)]
        rows = len(clips[0].beam)
        for place, clip in enumerate(clips):
            self._extend(clip, place * rows, candidates, cache)

    def _candidates(self, clips: list[_ClipSearch], logits: Tensor) -> Tensor:
        """(rows, vocab_size) to each row's (rows, N) tokens to try."""
        if self.temperature:
            totals = (logits / self.temperature).softmax(dim=1).cumsum(dim=1)
            draws = totals.new_tensor([[1 - clip.draws.random()] for clip in clips]) * totals[:, -1:]
            return torch.searchsorted(totals, draws).clamp(max=logits.shape[1] - 1)
        # With one to spare, the beam stays full though a row ends.
        return logits.topk(self.beam_size + (self.beam_size > 1), dim=1).indices

    def _extend(
        self, clip: _ClipSearch, first_row: int, candidates: list[list[tuple[int, float]]], cache: KeyValueCache
    ) -> None:
        """Replace the clip's beam by the best continuations, or by nothing once it has finished."""
        ranked = []
        for row, old in enumerate(clip.beam, start=first_row):
            score = sum(old.log_probs)
            ranked += [(score + log_prob, row, old, token, log_prob) for token, log_prob in candidates[row]]
        ranked.sort(key=lambda candidate: -candidate[0])
        is_stuck = cache.length >= self.decoder.max_length or clip.should_stop(clip.beam[0].tokens)
        clip.beam, clip.parents = [], []
        for _, row, old, token, log_prob in ranked:
            if token == self.codec.end_id:
                clip.finished.append(_with_queries(replace(old, log_probs=(*old.log_probs, log_prob)), row, cache))
            elif is_stuck:
                clip.finished = clip.finished or [_with_queries(old, row, cache)]
            else:
                clip.beam.append(Hypothesis((*old.tokens, token), (*old.log_probs, log_prob)))
                clip.parents.append(row)
            if is_stuck or len(clip.finished) >= self.beam_size:
                clip.beam = []
                return
            if len(clip.beam) == self.beam_size:
                return


def _with_queries(hypothesis: Hypothesis, row: int, cache: KeyValueCache) -> Hypothesis:
    first = cache.length - len(hypothesis.tokens) - 1
    return replace(hypothesis, queries=cache.queries[row, :, first : cache.length].clone())


def _compacted(places: list[int]) -> list[int]:
    """These ascending places, with the last ones moved into the gaps, so that few rows of a cache are copied."""
    staying, movers = set(places), reversed(places)
    return [place if place in staying else next(movers) for place in range(len(places))]
