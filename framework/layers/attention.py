"""Multi-head attention on PyTorch's fused kernels."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from framework.config.conf import require_positive, require_rate
from framework.layers.dropout import Dropout
from framework.layers.linear import Linear
from framework.layers.positions import rotate


def attend_aligned(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, is_causal: bool
) -> Tensor:
    """A GPU's fused kernels need heads of a multiple of 8 values, and the default Conformer's have 36."""
    size = query.shape[3]
    if size % 8:
        query, key, value = (nn.functional.pad(x, (0, -size % 8)) for x in (query, key, value))
    return scaled_dot_product_attention(query, key, value, mask, dropout, is_causal, scale=size**-0.5)[..., :size]


def within_window(valid: Tensor, window: int) -> Tensor:
    """(B, T) to (B, 1, T, T): the keys at most ``window`` frames from each query. Padding sees at least itself."""
    places = torch.arange(valid.shape[1], device=valid.device)
    distances = (places[:, None] - places).abs()
    return (valid[:, None, None, :] & (distances <= window)) | (distances == 0)


def attend_in_blocks(query: Tensor, key: Tensor, value: Tensor, valid: Tensor, window: int, dropout: Dropout) -> Tensor:
    """Attention under ``within_window``'s mask in linear time: a block of queries meets only the keys around it.

    query, key, value and the result: (B, heads, T, D / heads). valid: (B, T).
    """
    frames, spare = query.shape[2], -query.shape[2] % window

    def blocks_around(x: Tensor) -> Tensor:
        """(B, heads, T, size) to (B, heads, blocks, 3 * window, size)."""
        x = nn.functional.pad(x, (0, 0, window, window + spare)).unflatten(2, (-1, window))
        return torch.cat([x[:, :, :-2], x[:, :, 1:-1], x[:, :, 2:]], dim=3)

    places = torch.arange(3 * window, device=valid.device)
    distances = (places[window:-window, None] - places).abs()
    is_seen = (blocks_around(valid[:, None, :, None]).mT & (distances <= window)) | (distances == 0)
    query = nn.functional.pad(query * query.shape[3] ** -0.5, (0, 0, 0, spare)).unflatten(2, (-1, window))
    scores = query @ blocks_around(key).mT
    scores += torch.where(is_seen, 0.0, -torch.inf).to(scores.dtype)
    return (dropout(scores.softmax(dim=4)) @ blocks_around(value)).flatten(2, 3)[:, :, :frames]


class _Attention(nn.Module):
    """``window`` is how many frames to either side a query sees, or 0 for all."""

    def __init__(self, size: int, heads: int, dropout_rate: float, window: int = 0) -> None:
        super().__init__()
        if window < 0:
            raise ValueError("attention_window cannot be negative")
        require_positive(attention_heads=heads)
        require_rate(attention_dropout_rate=dropout_rate)
        if size % heads:
            raise ValueError(f"the size, {size}, must be a multiple of attention_heads, {heads}")
        self.heads = heads
        self.window = window
        self.weight_dropout = Dropout(dropout_rate)
        self.output = nn.Linear(size, size)

    def split_heads(self, x: Tensor, parts: int) -> tuple[Tensor, ...]:
        """(B, T, parts * D) to ``parts`` tensors of (B, heads, T, D / heads)."""
        return tuple(part.transpose(1, 2) for part in x.unflatten(-1, (parts, self.heads, -1)).unbind(2))

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, valid: Tensor | None, bias: Tensor | None = None
    ) -> Tensor:
        """(B, heads, T, D / heads) each, to (B, T, D). ``bias``, (B, heads, T, T), is added to the scores."""
        is_on_cpu = query.device.type == "cpu"
        mask = None if valid is None else valid[:, None, None, :]
        if self.window and valid is not None:
            # A GPU, and a graph for all lengths, do better with one fused kernel.
            if is_on_cpu and bias is None and not torch.compiler.is_compiling() and self.window < valid.shape[1]:
                context = attend_in_blocks(query, key, value, valid, self.window, self.weight_dropout)
                return self.output(context.transpose(1, 2).flatten(2))
            mask = within_window(valid, self.window)
        if bias is not None and mask is not None:
            mask = bias + torch.where(mask, 0.0, -torch.inf).to(bias.dtype)
        dropout = self.weight_dropout.rate if self.training else 0.0
        with ExitStack() as stack:
            # There the half-precision kernel is slower, but leaving autocast would split a compiled graph.
            if is_on_cpu and query.element_size() < 4 and not torch.compiler.is_compiling():
                stack.enter_context(torch.autocast("cpu", enabled=False))
                query, key, value = query.float(), key.float(), value.float()
                mask = mask if bias is None or mask is None else mask.float()
            if is_on_cpu and self.training and mask is not None and (dropout or bias is not None):
                # The CPU's fused kernel has neither dropout nor a bias's gradient, and what stands in for it is slow.
                scores = (query * query.shape[3] ** -0.5).contiguous() @ key.contiguous().mT
                scores += torch.where(mask, 0.0, -torch.inf) if bias is None else mask
                context = self.weight_dropout(scores.softmax(dim=3)) @ value.contiguous()
            elif is_on_cpu:
                context = scaled_dot_product_attention(query, key, value, mask, dropout, is_causal=valid is None)
            else:
                context = attend_aligned(query, key, value, mask, dropout, is_causal=valid is None)
        return self.output(context.transpose(1, 2).flatten(2))


class SelfAttention(_Attention):
    def __init__(
        self, size: int, heads: int, dropout_rate: float = 0.0, input_size: int | None = None, window: int = 0
    ) -> None:
        super().__init__(size, heads, dropout_rate, window)
        self.query_key_value = Linear(input_size or size, 3 * size)

    def forward(self, x: Tensor, valid: Tensor | None, rotary: Tensor | None = None) -> Tensor:
        """x: (B, T, D). valid: (B, T), or None to attend to earlier positions only."""
        query, key, value = self.split_heads(self.query_key_value(x), 3)
        if rotary is not None:
            query, key = rotate(query, rotary), rotate(key, rotary)
        return self.attend(query, key, value, valid)


class CrossAttention(_Attention):
    def __init__(self, size: int, heads: int, dropout_rate: float = 0.0) -> None:
        super().__init__(size, heads, dropout_rate)
        self.query = nn.Linear(size, size)
        self.key_value = nn.Linear(size, 2 * size)

    def forward(self, x: Tensor, memory: Tensor, valid: Tensor) -> Tensor:
        """x: (B, L, D). memory: (B, T, D). valid: (B, T)."""
        (query,) = self.split_heads(self.query(x), 1)
        key, value = self.split_heads(self.key_value(memory), 2)
        return self.attend(query, key, value, valid)
