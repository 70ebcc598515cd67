"""Random span masks, as wav2vec 2.0 uses over time and over channels."""

import torch
from torch import Tensor


def random_span_mask(lengths: Tensor, size: int, share: float, span: int, min_spans: int = 0) -> Tensor:
    """(B, size), True on spans that would cover ``share`` of each clip if none overlapped.

    Spans start at distinct positions and lie wholly inside their clip; a clip shorter than one span gets none.
    """
    places = (lengths - span + 1).clamp(min=0)
    counts = (share * lengths / span + torch.rand(len(lengths), device=lengths.device)).long()
    counts = counts.clamp(min=min_spans).minimum(lengths // span)
    draws = torch.rand(len(lengths), size, device=lengths.device)
    draws = draws.masked_fill(torch.arange(size, device=lengths.device) >= places[:, None], 2)
    ranks = draws.argsort(dim=1).argsort(dim=1)
    is_start = ranks < counts[:, None]
    # A position is covered if more spans have started by then than had started one span's length before it.
    started = torch.nn.functional.pad(is_start.cumsum(dim=1), (span, 0))
    return started[:, span:] > started[:, :size]
