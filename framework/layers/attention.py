"""Multi-head attention on PyTorch's fused kernels."""

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from framework.config.conf import require_positive, require_rate
from framework.layers.dropout import Dropout
from framework.layers.positions import rotate

_MOST_KEYS_FOR_PRODUCTS = 512  # their memory grows with the square of the length


def attend_aligned(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float, is_causal: bool
) -> Tensor:
    """Fused attention on heads padded to a multiple of 8 values, as a GPU's kernels need.

    The default Conformer's heads have 36. query, key, value and the result: (B, heads, T, D / heads).
    """
    size = query.shape[3]
    if size % 8:
        query, key, value = (nn.functional.pad(x, (0, -size % 8)) for x in (query, key, value))
    return scaled_dot_product_attention(query, key, value, mask, dropout, is_causal, scale=size**-0.5)[..., :size]


def within_window(valid: Tensor, window: int, ahead: Tensor | None = None) -> Tensor:
    """(B, T) to (B, 1, T, T): the keys at most ``window`` frames from each query. Padding sees at least itself.

    ahead: (B or 1, T), a further limit on the later keys of each query.
    """
    places = torch.arange(valid.shape[1], device=valid.device)
    limits = None if ahead is None else ahead[:, None, :, None]
    return _is_seen(valid[:, None, None, :], places - places[:, None], window, limits)


def _is_seen(valid_keys: Tensor, offsets: Tensor, window: int, ahead: Tensor | None) -> Tensor:
    """offsets: how many frames each key lies after each query. The tensors broadcast."""
    is_seen = valid_keys & (offsets.abs() <= window)
    return (is_seen if ahead is None else is_seen & (offsets <= ahead)) | (offsets == 0)


def attend_in_blocks(
    query: Tensor, key: Tensor, value: Tensor, valid: Tensor, window: int, dropout: Dropout, ahead: Tensor | None = None
) -> Tensor:
    """Attention under ``within_window``'s mask in linear time: a block of queries meets only the keys around it.

    query, key, value and the result: (B, heads, T, D / heads). valid: (B, T). ahead: (B or 1, T).
    """
    frames = query.shape[2]
    spare = -frames % window  # to fill the last block

    def blocks_around(x: Tensor) -> Tensor:
        """(B, heads, T, size) to (B, heads, blocks, 3 * window, size)."""
        x = nn.functional.pad(x, (0, 0, window, window + spare)).unflatten(2, (-1, window))
        return torch.cat([x[:, :, :-2], x[:, :, 1:-1], x[:, :, 2:]], dim=3)

    places = torch.arange(3 * window, device=valid.device)
    limits = None if ahead is None else nn.functional.pad(ahead, (0, spare)).view(len(ahead), 1, -1, window, 1)
    is_seen = _is_seen(blocks_around(valid[:, None, :, None]).mT, places - places[window:-window, None], window, limits)
    query = nn.functional.pad(query * query.shape[3] ** -0.5, (0, 0, 0, spare)).unflatten(2, (-1, window))
    scores = query @ blocks_around(key).mT
    scores += _additive(is_seen).to(scores.dtype)
    context = dropout(scores.softmax(dim=4)) @ blocks_around(value)
    return context.flatten(2, 3)[:, :, :frames]


class _Attention(nn.Module):
    """What all kinds of attention share: the heads, the masks and the output layer.

    Args:
        window: how many frames to either side a query sees, or 0 for all.
    """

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
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        valid: Tensor | None = None,
        bias: Tensor | None = None,
        *,
        causal: bool = False,
        ahead: Tensor | None = None,
    ) -> Tensor:
        """Queries (B, heads, L, D / heads), and keys and values (B, heads, T, D / heads), to (B, L, D).

        Args:
            valid: (B, T), True on the keys that are not padding, or None where none is. Where there is no window,
                it may instead hold floats: the log of the number of keys that each one stands for.
            bias: (B, heads, L, T), added to the scores.
            causal: no query sees a later key. It needs L = T, and goes with no ``valid``, ``bias`` or window.
            ahead: (B or 1, T), the most later keys that each query sees within its window.
        """
        assert not causal or (valid is None and bias is None and not self.window)
        keys = key.shape[2]
        mask = None if valid is None else valid[:, None, None, :]
        if self.window:
            if valid is None:
                valid = torch.ones(1, keys, dtype=torch.bool, device=key.device)
            # A GPU, and a graph for all lengths, do better with one fused kernel.
            is_eager_on_a_cpu = query.device.type == "cpu" and not torch.compiler.is_compiling()
            if is_eager_on_a_cpu and bias is None and self.window < keys:
                context = attend_in_blocks(query, key, value, valid, self.window, self.weight_dropout, ahead)
                return self._join_heads(context)
            mask = within_window(valid, self.window, ahead)
        if bias is not None:
            mask = bias if mask is None else bias + _additive(mask).to(bias.dtype)

        if query.device.type == "cpu":
            return self._join_heads(self._attend_on_a_cpu(query, key, value, mask, causal))
        return self._join_heads(attend_aligned(query, key, value, mask, self._dropout_rate(), causal))

    def _attend_on_a_cpu(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, is_causal: bool
    ) -> Tensor:
        has_bias = mask is not None and mask.is_floating_point()
        is_half = query.element_size() < 4 and not torch.compiler.is_compiling()  # leaving autocast splits a graph
        # In half precision, the fused kernel is slower than in fp32, and plain products take under half as long.
        prefers_products = is_half and not has_bias and key.shape[2] <= _MOST_KEYS_FOR_PRODUCTS
        if is_half and not (prefers_products and self.training and not is_causal):
            mask = mask.float() if mask is not None and has_bias else mask
            with torch.autocast("cpu", enabled=False):
                return self._attend_on_a_cpu(query.float(), key.float(), value.float(), mask, is_causal)
        learns_bias = mask is not None and mask.requires_grad
        if self.training and not is_causal and (is_half or self._dropout_rate() or learns_bias):
            # The fused kernel has neither dropout nor a bias's gradient, and what stands in for it is slow.
            scores = (query * query.shape[3] ** -0.5).contiguous() @ key.contiguous().mT
            if mask is not None:
                scores += mask if has_bias else _additive(mask)
            return self.weight_dropout(scores.softmax(dim=3)) @ value.contiguous()
        return scaled_dot_product_attention(query, key, value, mask, self._dropout_rate(), is_causal=is_causal)

    def _dropout_rate(self) -> float:
        return self.weight_dropout.rate if self.weight_dropout.training else 0.0

    def _join_heads(self, context: Tensor) -> Tensor:
        """(B, heads, L, D / heads) to (B, L, D), through the output layer."""
        return self.output(context.transpose(1, 2).flatten(2))


def _additive(mask: Tensor) -> Tensor:
    """A mask that is True on what is seen, as numbers to add to the scores."""
    return torch.where(mask, 0.0, -torch.inf)


class SelfAttention(_Attention):
    """Attention of a sequence to itself."""

    def __init__(
        self, size: int, heads: int, dropout_rate: float = 0.0, input_size: int | None = None, window: int = 0
    ) -> None:
        super().__init__(size, heads, dropout_rate, window)
        self.query_key_value = nn.Linear(input_size or size, 3 * size)

    def forward(
        self,
        x: Tensor,
        valid: Tensor | None = None,
        rotary: Tensor | None = None,
        *,
        causal: bool = False,
        ahead: Tensor | None = None,
    ) -> Tensor:
        """(B, T, input_size) to (B, T, D). ``valid``, ``causal`` and ``ahead`` are as in ``attend``."""
        query, key, value = self.split_heads(self.query_key_value(x), 3)
        if rotary is not None:
            query, key = rotate(query, rotary), rotate(key, rotary)
        return self.attend(query, key, value, valid, causal=causal, ahead=ahead)


class CrossAttention(_Attention):
    """Attention of one sequence to another, its memory."""

    def __init__(self, size: int, heads: int, dropout_rate: float = 0.0) -> None:
        super().__init__(size, heads, dropout_rate)
        self.query = nn.Linear(size, size)
        self.key_value = nn.Linear(size, 2 * size)

    def forward(self, x: Tensor, memory: Tensor, valid: Tensor | None = None) -> Tensor:
        """x: (B, L, D). memory: (B, T, D). valid: (B, T), or None where the memory has no padding."""
        (query,) = self.split_heads(self.query(x), 1)
        return self.attend(query, *self.project(memory), valid)

    def project(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, D) to its keys and values, each (B, heads, T, D / heads)."""
        key, value = self.split_heads(self.key_value(memory), 2)
        return key, value
