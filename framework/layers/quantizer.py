"""wav2vec 2.0's product quantiser."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from framework.config.conf import require_positive


class Quantized(NamedTuple):
    vectors: Tensor  # (B, T, size)
    codes: Tensor  # (B, T, groups): the entries that the vectors are made of
    logits: Tensor  # (B, T, groups, entries), without noise


class GumbelQuantizer(nn.Module):
    """Picks one entry from each of several codebooks: at random in training, with a straight-through gradient."""

    def __init__(self, input_size: int, groups: int, entries: int, size: int) -> None:
        super().__init__()
        require_positive(codebook_groups=groups, codebook_entries=entries, codebook_size=size)
        if size % groups:
            raise ValueError(f"codebook_size must be a multiple of codebook_groups, {groups}")
        self.groups, self.entries = groups, entries
        self.scores = nn.Linear(input_size, groups * entries)
        # Large weights, so that from the first step the input decides the entry and the noise does not.
        nn.init.normal_(self.scores.weight)
        nn.init.zeros_(self.scores.bias)
        self.codebook = nn.Parameter(torch.empty(1, groups * entries, size // groups))
        nn.init.uniform_(self.codebook)

    def forward(self, x: Tensor, temperature: Tensor) -> Quantized:
        logits = self.scores(x).float().unflatten(-1, (self.groups, self.entries))
        if self.training:
            choice = nn.functional.gumbel_softmax(logits, temperature, hard=True)  # type: ignore[arg-type]
        else:
            choice = torch.zeros_like(logits).scatter_(-1, logits.argmax(dim=-1, keepdim=True), 1.0)
        vectors = torch.einsum("btge,ged->btgd", choice, self.codebook.view(self.groups, self.entries, -1))
        return Quantized(vectors.flatten(2), choice.argmax(dim=-1), logits)


def perplexity(shares: Tensor) -> Tensor:
    """(groups, entries) shares of use to the number of entries in effect, summed over the groups."""
    return torch.exp(-(shares * shares.clamp(min=1e-20).log()).sum(dim=-1)).sum()
