"""Rules for the next token, each a small filter over the logits."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from framework.models.asr.whisper import WhisperModel

# It changes the (rows, vocab_size) logits in place, given how many tokens each row has written.
LogitFilter = Callable[[Tensor, int], None]


class SuppressTokens:
    """Never write these tokens, or with ``only_first``, never begin with them."""

    def __init__(self, ids: Iterable[int], device: torch.device, only_first: bool = False) -> None:
        self.ids = torch.tensor(sorted(ids), dtype=torch.long, device=device)
        self.only_first = only_first

    def __call__(self, logits: Tensor, written: int) -> None:
        if not (self.only_first and written):
            logits.index_fill_(1, self.ids, -torch.inf)


def text_filters(model: WhisperModel, device: torch.device) -> list[LogitFilter]:
    """Leave only text and its end, less what the model's own settings rule out."""
    never, never_first = model.unwritten_tokens, model.begin_suppress_tokens
    return [SuppressTokens(never, device), SuppressTokens(never_first, device, only_first=True)]
