"""A part of a model that is exported as a graph of its own."""

from dataclasses import dataclass

from torch import Tensor, nn


@dataclass(frozen=True)
class Subgraph:
    """What a search calls after the encoder, such as one step of a decoder.

    Args:
        module: takes tensors by position, and returns a tensor or a tuple of them.
        examples: inputs by name, in that order. An axis is free if its size differs among them. The first is traced
            and calibrates int8, so it should be typical, and at least 2 long on each free axis. All are checked.
        output_names: one for each tensor that it returns.
        for_int8: another form to trace for an int8 export, such as one whose inputs are int8 too.
    """

    module: nn.Module
    examples: list[dict[str, Tensor]]
    output_names: list[str]
    for_int8: "Subgraph | None" = None
