"""Recurrent layers as ONNX's own operators, where tracing would unroll them for a single length.

A graph takes one clip, which has no padding. So a packed sequence is that clip's (T, D) frames, and its batch sizes,
which would depend on the length, need say only that there is one clip.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor


class _Operator(NamedTuple):
    name: str
    gate_order: list[int]  # PyTorch's number for each of ONNX's gates
    attributes: dict[str, Any]


def _recurrent(operator: _Operator, x: Tensor, *arguments: Any) -> tuple[Tensor, ...] | None:
    """In place of ``torch.lstm`` or ``torch.gru``: the output, and the last states of all layers and directions."""
    is_packed = x.ndim == 2
    if is_packed:
        _, state, weights, has_biases, layers, _, _, is_bidirectional = arguments
        x, batch_first = x.unsqueeze(1), False
    else:
        state, weights, has_biases, layers, _, _, is_bidirectional, batch_first = arguments
    directions = 2 if is_bidirectional else 1
    weights_per_direction = 4 if has_biases else 2
    if len(weights) != layers * directions * weights_per_direction:  # ONNX has no LSTM with projections
        return None

    first_states = [state] if isinstance(state, Tensor) else list(state)
    by_direction = _in_groups(weights, weights_per_direction)
    x = x.transpose(0, 1) if batch_first else x
    last_states = []
    for index, layer_weights in enumerate(_in_groups(by_direction, directions)):
        layer_states = [part[index * directions : (index + 1) * directions] for part in first_states]
        x, layer_states = _one_layer(operator, x, layer_states, layer_weights)
        last_states.append(layer_states)
    if is_packed:
        x = x.squeeze(1)
    elif batch_first:
        x = x.transpose(0, 1)
    return x, *(torch.cat(parts) for parts in zip(*last_states, strict=True))


def _one_layer(
    operator: _Operator, x: Tensor, states: list[Tensor], by_direction: Sequence[Sequence[Tensor]]
) -> tuple[Tensor, list[Tensor]]:
    """(T, B, D) to (T, B, directions * size), with the last states, each (directions, B, size)."""
    directions, size = len(by_direction), states[0].shape[2]

    def in_onnx_order(weight: Tensor) -> Tensor:
        return torch.cat([weight[gate * size : (gate + 1) * size] for gate in operator.gate_order])

    input_weights, hidden_weights, *biases = (
        torch.stack([in_onnx_order(weight) for weight in alike]) for alike in zip(*by_direction, strict=True)
    )
    out, *last_states = torch.onnx.ops.symbolic_multi_out(
        operator.name,
        [x, input_weights, hidden_weights, torch.cat(biases, dim=1) if biases else None, None, *states],
        {"hidden_size": size, "direction": "bidirectional" if directions == 2 else "forward", **operator.attributes},
        dtypes=[x.dtype] * (1 + len(states)),
        shapes=[(x.shape[0], directions, x.shape[1], size), *(state.shape for state in states)],
    )
    return out.transpose(1, 2).flatten(2), last_states


def _in_groups(items: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor] | None:
    """One clip's frames and batch sizes. A trace can read the value of a constant that has one element."""
    batch_axis = 0 if batch_first else 1
    if not isinstance(x.shape[batch_axis], int) or x.shape[batch_axis] != 1:
        return None
    return x.squeeze(batch_axis), torch.tensor([1])


def _unpack(frames: Tensor, batch_sizes: Tensor, batch_first: bool, *_: Any) -> tuple[Tensor, Tensor]:
    return frames.unsqueeze(0 if batch_first else 1), torch.full((1,), frames.shape[0])


RECURRENT_REWRITES: dict[Any, Callable[..., Any]] = {
    torch.lstm: partial(_recurrent, _Operator("LSTM", [0, 3, 1, 2], {})),
    torch.gru: partial(_recurrent, _Operator("GRU", [1, 0, 2], {"linear_before_reset": 1})),
    torch._pack_padded_sequence: _pack,
    torch._pad_packed_sequence: _unpack,
}
