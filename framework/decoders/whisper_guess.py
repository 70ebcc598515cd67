"""Speculative decoding: a guess at the text is checked many tokens at a time, which changes only the speed."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor

from framework.decoders.whisper_cache import CachingDecoder, KeyValueCache

_MOST_AHEAD = 15  # tokens; a step's time goes on reading the weights, so these add little to it


class GuessingDecoder:
    """Stands in for the decoder in one search of one row.

    With each token it also runs those that follow it in the guess. As long as the search then chooses them, their
    states and logits are ready, and the cache already holds them past its length.
    """

    def __init__(self, decoder: CachingDecoder, guess: Sequence[int]) -> None:
        self.decoder, self.guess, self.max_length = decoder, list(guess), decoder.max_length
        self._written: list[int] = []
        self._ready: deque[tuple[int, Tensor, Tensor]] = deque()  # each token, its (D,) state and (vocab_size,) logits
        self._logits: Tensor | None = None  # after the newest token

    def advance(self, tokens: Tensor, cache: KeyValueCache) -> Tensor:
        """The (1, L) prefix, and after that one (1, 1) token a call, to their (1, L, D) states."""
        if not cache.length:
            return self.decoder.advance(tokens, cache)
        self._written.append(token := int(tokens))
        length = cache.length + 1
        if not (self._ready and self._ready[0][0] == token):
            run = [token, *self._continuation()[: self.max_length - length]]
            states = self.decoder.advance(torch.tensor([run], device=tokens.device), cache)[0]
            self._ready = deque(zip(run, states, self.decoder.logits(states), strict=True))
        cache.length = length
        _, state, self._logits = self._ready.popleft()
        return state[None, None]

    def logits(self, states: Tensor) -> Tensor:
        """(1, D) states from the latest call of ``advance`` to their (1, vocab_size) logits."""
        return self.decoder.logits(states) if self._logits is None else self._logits[None]

    def _continuation(self) -> list[int]:
        """What follows the newest token in the guess: where the one before matches too, or else nearest by."""
        written, guess = self._written, self.guess
        ends = [place + 1 for place, token in enumerate(guess) if token == written[-1]]
        if not ends:
            return []
        end = min(ends, key=lambda end: (guess[max(end - 2, 0) : end] != written[-2:], abs(end - len(written))))
        return guess[end : end + _MOST_AHEAD]
