"""A CTC layer for toned pinyin syllables that shares what it learns between them."""

import math

import torch
from torch import Tensor, nn

from framework.decoders.ctc import AbsCTC
from framework.text.pinyin import TONES, split_syllable
from framework.text.vocabulary import Vocabulary


class SyllableCTC(AbsCTC):
    """A CTC layer that scores a syllable by its parts.

    Its logit is the sum of five: its initial, final, tone, toneless syllable, and final with tone. So a syllable that
    no corpus has, as learners say them, is still recognised.
    """

    part_ids: Tensor

    def __init__(self, vocabulary: Vocabulary, encoder_output_size: int) -> None:
        super().__init__()
        ids: dict[tuple[str, ...], int] = {}
        rows = [[ids.setdefault(part, len(ids)) for part in _parts(token)] for token in vocabulary.tokens]
        self.register_buffer("part_ids", torch.tensor(rows), persistent=False)
        self.parts = nn.Linear(encoder_output_size, len(ids))
        with torch.no_grad():
            self.parts.weight *= 0.3
            self.parts.bias.zero_()
            # Most frames are blank. Starting there spares a pretrained encoder the large gradients of learning it.
            self.parts.bias[rows[vocabulary.blank_id][0]] = math.log(4 * len(vocabulary))

    def forward(self, frames: Tensor) -> Tensor:
        table = torch.cat([self.parts.weight, self.parts.bias[:, None]], dim=1)
        summed = nn.functional.embedding_bag(self.part_ids, table, mode="sum")
        return nn.functional.linear(frames, summed[:, :-1], summed[:, -1])


def _parts(token: str) -> list[tuple[str, ...]]:
    if token[-1] not in TONES:  # <blank> and <unk> share nothing with syllables
        return [("own", token), *[("filler",)] * 4]
    initial, final, tone = split_syllable(token)
    return [("initial", initial), ("final", final), ("tone", tone), ("syllable", token[:-1]), ("rhyme", final, tone)]
