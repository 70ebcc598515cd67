"""The transducer loss (arXiv:1211.3711), in memory that does not grow with the vocabulary.

A node (t, u) of a clip's lattice has given t blanks and written u tokens. It reads frame t, or in a monotonic
lattice, where a token uses up a frame too, frame t + u. Logits exist for a slice of the nodes at a time, and each
node keeps two numbers: the log-probabilities of the blank and of its next token.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from framework.layers.padding import valid_mask

# The gradient at a node is at most its posterior, so one below this is lost in float32's rounding of the others'.
_NEGLIGIBLE = 1e-8
# A slice's logits: what fits a CPU's cache, and what keeps a GPU busy.
_CPU_ELEMENTS, _GPU_ELEMENTS = 1 << 18, 1 << 26
_FEWEST_NODES = 256


def transducer_losses(
    frames: Tensor,
    frame_lengths: Tensor,
    predictions: Tensor,
    text: Tensor,
    text_lengths: Tensor,
    activation: Callable[[Tensor], Tensor],
    output: nn.Linear,
    blank: int,
    monotonic: bool,
) -> Tensor:
    """(B,) negative log-likelihoods, where a node's logits are ``output(activation(frame + prediction))``.

    Args:
        frames: (B, T, J).
        predictions: (B, L + 1, J), after each number of tokens.
        text: (B, L) token ids. In a monotonic lattice, no clip may have more than frames.
    """
    # A monotonic lattice ends in a node beyond the last frame, whose blank is certain.
    steps = frame_lengths - text_lengths + 1 if monotonic else frame_lengths
    is_step, is_position = valid_mask(steps, int(steps.max())), valid_mask(text_lengths + 1, predictions.shape[1])
    is_node = is_step[:, :, None] & is_position[:, None, :]
    step, position = (torch.arange(size, device=frames.device) for size in is_node.shape[1:])
    frame_of = step[:, None] + position * monotonic
    lattice = _Lattice(
        is_node=is_node,
        has_frame=frame_of < frame_lengths[:, None, None],
        frame_of=frame_of,
        next_tokens=nn.functional.pad(text.clamp(min=0), (0, 1)),
        blank=blank,
    )
    parts = (part.to(frames.dtype) for part in (predictions, output.weight, output.bias))
    return _TransducerLoss.apply(frames, *parts, activation, lattice)


class _Slice(NamedTuple):
    """N nodes."""

    nodes: tuple[Tensor, ...]  # their (N,) clips, t and u
    frame_rows: Tensor  # (N,), in all the clips' frames one after another
    prediction_rows: Tensor
    next_tokens: Tensor  # (N, 1)

    def summed(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """(N, J): each node's frame plus its prediction."""
        summed = frames.flatten(0, 1).index_select(0, self.frame_rows)
        return summed.add_(predictions.flatten(0, 1).index_select(0, self.prediction_rows))


@dataclass
class _Lattice:
    is_node: Tensor  # (B, steps, L + 1)
    has_frame: Tensor  # the same
    frame_of: Tensor  # (steps, L + 1)
    next_tokens: Tensor  # (B, L + 1)
    blank: int

    def slices(self, is_chosen: Tensor, frames: int, weight: Tensor) -> Iterator[_Slice]:
        """The chosen nodes that have logits, in clips that are padded to so many frames."""
        elements = _CPU_ELEMENTS if weight.device.type == "cpu" else _GPU_ELEMENTS
        for nodes in (is_chosen & self.has_frame).nonzero().split(max(elements // max(weight.shape), _FEWEST_NODES)):
            clip, step, position = nodes.unbind(dim=1)
            yield _Slice(
                nodes=(clip, step, position),
                frame_rows=clip * frames + self.frame_of[step, position],
                prediction_rows=clip * is_chosen.shape[2] + position,
                next_tokens=self.next_tokens[clip, position, None],
            )


class _TransducerLoss(torch.autograd.Function):
    """The backward pass computes the logits again, and only for the nodes that an alignment is likely to visit."""

    @staticmethod
    def forward(
        context: Any,
        frames: Tensor,
        predictions: Tensor,
        weight: Tensor,
        bias: Tensor,
        activation: Callable[[Tensor], Tensor],
        lattice: _Lattice,
    ) -> Tensor:
        blanks, labels = torch.zeros(2, *lattice.is_node.shape, device=frames.device)
        for part in lattice.slices(lattice.is_node, frames.shape[1], weight):
            hidden = activation(part.summed(frames, predictions))
            log_probs = nn.functional.linear(hidden, weight, bias).log_softmax(dim=1, dtype=torch.float32)
            blanks[part.nodes] = log_probs[:, lattice.blank]
            labels[part.nodes] = log_probs.gather(1, part.next_tokens)[:, 0]
        likelihoods, visits, writes = _forward_backward(blanks.double(), labels.double(), lattice.is_node)
        context.save_for_backward(frames, predictions, weight, bias, visits.float(), writes.float())
        context.activation, context.lattice = activation, lattice
        return -likelihoods.float()

    @staticmethod
    def backward(context: Any, loss_gradients: Tensor) -> tuple[Tensor | None, ...]:
        frames, predictions, weight, bias, visits, writes = context.saved_tensors
        gradients = [torch.zeros(x.shape, device=x.device) for x in (frames, predictions, weight, bias)]
        to_frames, to_predictions, to_weight, to_bias = gradients
        matters = ~(visits < _NEGLIGIBLE)  # a NaN too: it must reach the gradient, where the trainer looks for it
        visits, writes = (loss_gradients[:, None, None] * posteriors for posteriors in (visits, writes))
        for part in context.lattice.slices(matters, frames.shape[1], weight):
            summed = part.summed(frames, predictions).detach().requires_grad_()
            with torch.enable_grad():
                hidden = context.activation(summed)
            visit, write = visits[part.nodes], writes[part.nodes]
            to_logits = nn.functional.linear(hidden, weight, bias).softmax(dim=1, dtype=torch.float32)
            to_logits *= visit[:, None]
            to_logits[:, context.lattice.blank] -= visit - write
            to_logits.scatter_add_(1, part.next_tokens, -write[:, None])
            to_bias += to_logits.sum(dim=0)
            to_logits = to_logits.to(weight.dtype)
            to_weight += to_logits.T @ hidden
            to_summed = torch.autograd.grad(hidden, summed, to_logits @ weight)[0].float()
            to_frames.flatten(0, 1).index_add_(0, part.frame_rows, to_summed)
            to_predictions.flatten(0, 1).index_add_(0, part.prediction_rows, to_summed)
        return *gradients, None, None


def _forward_backward(blanks: Tensor, labels: Tensor, is_node: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sum over all alignments, given the (B, steps, L + 1) log-probabilities of each node's blank and next token.

    Returns the (B,) log-likelihoods, and each node's posterior of being visited and of writing its token.
    A run of blanks is a difference of running sums, so all the nodes of one u are done at once.
    """
    blanks, labels, is_node = (x.permute(2, 0, 1).contiguous() for x in (blanks, labels, is_node))  # (L + 1, B, steps)
    waited = blanks.cumsum(dim=2) - blanks
    is_beyond = ~nn.functional.pad(is_node, (0, 1, 0, 0, 0, 1))
    is_final = is_node & is_beyond[1:, :, :-1] & is_beyond[:-1, :, 1:]
    ending = torch.where(is_final, blanks, -torch.inf)

    # From the start to a node, and from a node to the end.
    before, after = waited.clone(), blanks.new_full((len(blanks) + 1, *blanks.shape[1:]), -torch.inf)
    for position in range(1, len(blanks)):
        arriving = before[position - 1] + labels[position - 1]
        before[position] += (arriving - waited[position]).logcumsumexp(dim=1)
    for position in reversed(range(len(blanks))):
        leaving = torch.maximum(labels[position] + after[position + 1], ending[position])  # one of them is impossible
        after[position] = (leaving + waited[position]).flip(1).logcumsumexp(dim=1).flip(1) - waited[position]

    likelihoods = after[0, :, 0]
    before -= likelihoods[:, None]
    visits, writes = (before + after[:-1]).exp(), (before + labels + after[1:]).exp()
    return likelihoods, visits.permute(1, 2, 0), writes.permute(1, 2, 0)
