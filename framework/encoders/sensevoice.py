"""The encoder of SenseVoice-Small (arXiv:2407.04051): SAN-M, with four queries in front of the frames."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from framework.encoders.sanm import SANMEncoder
from framework.layers.padding import valid_mask_if_padded

# Rows of the queries' embedding, as the published model has them.
LANGUAGE_QUERIES = {"zh": 3, "en": 4, "yue": 7, "ja": 11, "ko": 12}
_ANY_LANGUAGE, _EMOTION, _EVENT, _WRITTEN_FORM, _SPOKEN_FORM = 0, 1, 2, 14, 15
_QUERY_ROWS, _QUERY_COUNT = 16, 4


def queries_for(language: str | None, use_itn: bool) -> list[int]:
    """The queries for the language, the emotion, the sound event and the text's form."""
    form = _WRITTEN_FORM if use_itn else _SPOKEN_FORM
    return [LANGUAGE_QUERIES.get(language or "", _ANY_LANGUAGE), _EMOTION, _EVENT, form]


class SenseVoiceEncoder(SANMEncoder):
    """SAN-M layers over learnt queries and the frames. It takes sanm's other keys.

    Args:
        tp_blocks: further layers, after a layer norm.
    """

    default_queries: Tensor

    def __init__(self, input_size: int, num_blocks: int = 12, tp_blocks: int = 0, **sanm_conf: Any) -> None:
        if num_blocks < 1 or tp_blocks < 0:
            raise ValueError("num_blocks must be above 0, and tp_blocks cannot be negative")
        super().__init__(input_size, num_blocks=num_blocks + tp_blocks, **sanm_conf)
        self.lower_blocks = num_blocks
        self.middle_norm = nn.LayerNorm(self.size)
        self.queries = nn.Embedding(_QUERY_ROWS, input_size)
        self.register_buffer("default_queries", torch.tensor([queries_for(None, use_itn=False)]), persistent=False)
        for part in self.modules():
            if isinstance(part, nn.LayerNorm):
                part.eps = self.middle_norm.eps  # PyTorch's own, unlike in FunASR's other SAN-M models

    def answer(self, xs_pad: Tensor, ilens: Tensor, queries: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, input_size) and (B, 4) or (1, 4) queries to their (B, 4, D) answers and the (B, T, D) frames."""
        (out,) = self._run_with_queries(*self.embed(xs_pad, ilens), queries, keep_all=False)
        return out[:, :_QUERY_COUNT], out[:, _QUERY_COUNT:]

    def run_layers(self, x: Tensor, lengths: Tensor, keep_all: bool) -> list[Tensor]:
        return [out[:, _QUERY_COUNT:] for out in self._run_with_queries(x, lengths, self.default_queries, keep_all)]

    def _run_with_queries(self, x: Tensor, lengths: Tensor, queries: Tensor, keep_all: bool) -> list[Tensor]:
        front = self.queries(queries) * math.sqrt(self.size)
        x = self.with_positions(torch.cat([front.expand(len(x), -1, -1), x], dim=1))
        valid = valid_mask_if_padded(lengths + _QUERY_COUNT, x.shape[1])
        *outputs, x = self.layers(x, valid, keep_all=keep_all, part=slice(self.lower_blocks))
        outputs.append(self.middle_norm(x))
        if self.lower_blocks < len(self.layers):
            upper = self.layers(outputs[-1], valid, keep_all=keep_all, part=slice(self.lower_blocks, None))
            outputs = outputs + upper if keep_all else upper
        return [*outputs[:-1], self.norm(outputs[-1])]
