"""A model that learns experts' ratings of phones, words and sentences, on top of phone CTC."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

from framework.config.conf import require_positive, require_rate
from framework.data.ratings import RATINGS_FILE, SENTENCE_RATINGS, WORD_RATINGS
from framework.decoders.ctc import AbsCTC
from framework.decoders.lattice import Lattice
from framework.decoders.viterbi import forced_align
from framework.layers.dropout import Dropout
from framework.models.abs_model import LossResult
from framework.models.acoustic import AcousticModel
from framework.models.pronunciation.ctc import PronunciationModel
from framework.text.codec import TextCodec
from framework.text.english import VOWELS
from framework.text.vocabulary import RESERVED

_SCALARS = 6
_SWAP_RATE = 0.1
_RATING_WEIGHT = 100  # squared errors on a scale of 0 to 1 are tiny beside the CTC loss
_WORD_WITH_WRONG_PHONE = (0.3, 1.0, 0.4)  # what the experts typically give it, at most
_ANOTHER_SENTENCE = (0.0, torch.nan, torch.nan, 0.0, 0.0)  # NaN: its fluency and prosody are not trained on


class Reading(NamedTuple):
    """One clip and the text that it is rated against."""

    frames: Tensor  # (T, D) encoder output
    log_probs: np.ndarray  # (T, tokens)
    tokens: Tensor  # (L,)
    layout: Tensor  # (L, 3): each phone's stress, place in its word, and word number


class Predicted(NamedTuple):
    """Ratings from 0 to 1."""

    phones: Tensor  # (L,)
    words: Tensor  # (words, 3)
    sentence: Tensor  # (5,)


class Rater(PronunciationModel):
    """Each phone's evidence from the CTC output, and its frames, go through a GRU to three small heads.

    Args:
        swapped_share: this share of each batch is rated again against a text with some phones swapped. Without it
            the model learns to rate the speaker, and hardly looks at the single phone.
    """

    extra_data_files = (RATINGS_FILE,)
    token_types = ("arpabet",)
    predicts_ratings = True
    graph_parts = ("acoustic",)  # its small heads depend on the text, so they stay in PyTorch and read the frames
    swaps: Tensor

    def __init__(
        self,
        acoustic: AcousticModel,
        codec: TextCodec,
        ctc: AbsCTC,
        hidden_size: int = 64,
        dropout_rate: float = 0.2,
        swapped_share: float = 0.3,
    ) -> None:
        super().__init__(acoustic, codec, ctc, loss_reduction="mean")
        require_positive(hidden_size=hidden_size)
        require_rate(swapped_share=swapped_share)
        self.default_criterion = "loss"
        self.swapped_share = swapped_share
        tokens, size = codec.vocabulary.tokens, 2 * hidden_size
        self.evidence = nn.Linear(len(tokens) + _SCALARS, size)
        self.own_frames, self.all_frames = (nn.Linear(acoustic.output_size(), size) for _ in range(2))
        self.embeddings = nn.ModuleList(nn.Embedding(count, size) for count in (len(tokens), 2, 4))
        for parameter in self.embeddings.parameters():
            nn.init.normal_(parameter, std=0.1)
        self.dropout = Dropout(dropout_rate)
        self.gru = nn.GRU(size, hidden_size, bidirectional=True)
        self.heads = nn.ModuleList(_head(size, count) for count in (1, len(WORD_RATINGS), len(SENTENCE_RATINGS)))
        kinds = torch.tensor([-1 if token in RESERVED else token in VOWELS for token in tokens])
        self.register_buffer("swaps", (kinds[:, None] == kinds).float().fill_diagonal_(0), persistent=False)

    def forward(self, *args: Any, **batch: Any) -> LossResult:
        """Besides the recogniser's inputs: layout (B, L, 3), and phone_, word_ and sentence_ratings."""
        frames, lengths = self.acoustic(batch["speech"], batch["speech_lengths"])
        log_probs = self.ctc(frames).float().log_softmax(dim=-1)
        ctc_loss, stats, weight = self.losses(
            frames, log_probs, lengths, batch["text"], batch["text_lengths"], batch["reference"]
        )
        readings, targets, scores = [], [], log_probs.detach().cpu().numpy()
        sizes = zip(
            lengths.tolist(), batch["text_lengths"].tolist(), batch["word_ratings_lengths"].tolist(), strict=True
        )
        for row, (count, phones, words) in enumerate(sizes):
            if row not in stats["dropped"]:
                readings.append(
                    Reading(
                        frames[row, :count],
                        scores[row, :count],
                        batch["text"][row, :phones],
                        batch["layout"][row, :phones],
                    )
                )
                targets.append(
                    Predicted(
                        batch["phone_ratings"][row, :phones],
                        batch["word_ratings"][row, :words],
                        batch["sentence_ratings"][row],
                    )
                )
        if not readings:
            return ctc_loss, stats, weight
        for index in range(round(self.swapped_share * len(readings)) if self.training else 0):
            reading, target = self._swapped(readings[index], targets[index], wholly=index % 4 == 3)
            readings.append(reading)
            targets.append(target)

        rating_loss = ctc_loss.new_zeros(())
        for predicted, expected in zip(
            zip(*self.rate(readings)[0], strict=True), zip(*targets, strict=True), strict=True
        ):
            errors = torch.cat(predicted) - torch.cat(expected).nan_to_num()
            rating_loss = rating_loss + errors[~torch.cat(expected).isnan()].square().mean()
        return (
            ctc_loss + _RATING_WEIGHT * rating_loss,
            stats | {"loss_ctc": ctc_loss, "loss_rating": rating_loss},
            weight,
        )

    def rate(self, readings: list[Reading]) -> tuple[list[Predicted], list[np.ndarray]]:
        """Each reading's ratings, and its phones' (L, tokens) log-posteriors over their competitors."""
        inputs, competitors = zip(*map(self._phone_inputs, readings), strict=True)
        context = pad_packed_sequence(self.gru(pack_sequence(list(inputs), enforce_sorted=False))[0], batch_first=True)[
            0
        ]
        predictions = []
        for reading, x, own_context in zip(readings, inputs, context, strict=True):
            x = x + own_context[: len(x)]
            membership = nn.functional.one_hot(reading.layout[:, 2]).T.to(x.dtype)
            pooled = x, membership @ x / membership.sum(dim=1, keepdim=True), x.mean(dim=0)
            phones, words, sentence = (
                head(part).float().sigmoid() for head, part in zip(self.heads, pooled, strict=True)
            )
            predictions.append(Predicted(phones[:, 0], words, sentence))
        return predictions, list(competitors)

    def _phone_inputs(self, reading: Reading) -> tuple[Tensor, np.ndarray]:
        tokens, blank = reading.tokens.tolist(), self.blank_id
        lattice = Lattice(reading.log_probs, tokens, blank)
        competitors = np.array([lattice.competitors(index, index + 1) for index in range(len(tokens))])
        _, starts, ends, peaks = np.array(forced_align([reading.log_probs], tokens, blank)).T

        posteriors = competitors.clip(min=-20)
        is_own = np.arange(competitors.shape[1]) == np.array(tokens)[:, None]
        own, best_other = posteriors[is_own], np.where(is_own, -np.inf, posteriors).max(axis=1)
        gaps = np.log1p(np.diff((starts + ends) / 2, prepend=starts[0], append=ends[-1])) - 1.5
        scalars = [
            np.exp(own),
            (own - best_other) / 5,
            np.log(peaks + 1e-9) / 5,
            np.log1p(ends - starts),
            gaps[:-1],
            gaps[1:],
        ]
        times = np.arange(len(reading.frames))
        pooling = ((times >= starts[:, None]) & (times < ends[:, None])) / (ends - starts)[:, None]

        frames = reading.frames.float()
        x = self.evidence(frames.new_tensor(np.column_stack([posteriors / 10 + 1, *scalars])))
        x = (
            x
            + self.own_frames(self.dropout(frames.new_tensor(pooling) @ frames))
            + self.all_frames(self.dropout(frames.mean(dim=0)))
        )
        for embedding, ids in zip(self.embeddings, (reading.tokens, *reading.layout.T[:2]), strict=True):
            x = x + embedding(ids)
        return self.dropout(nn.functional.gelu(x)), competitors

    def _swapped(self, reading: Reading, target: Predicted, wholly: bool) -> tuple[Reading, Predicted]:
        """Swap vowels for vowels and consonants for consonants, and lower the ratings to match."""
        others = torch.multinomial(self.swaps[reading.tokens], 1)[:, 0]
        if 2 * len(others) > len(reading.frames):  # a new repeat would need a frame that the clip may not have
            return reading, target
        chosen = torch.rand(len(others), device=others.device) < (1 if wholly else _SWAP_RATE)
        is_hit = torch.isin(torch.arange(len(target.words), device=others.device), reading.layout[chosen, 2])
        words = torch.where(
            is_hit[:, None], target.words.minimum(target.words.new_tensor(_WORD_WITH_WRONG_PHONE)), target.words
        )
        lowered = Predicted(target.phones.masked_fill(chosen, 0), words, torch.full_like(target.sentence, torch.nan))
        if wholly:  # it teaches the sentence ratings alone, since so many easy wrong phones would blunt the others
            lowered = Predicted(torch.nan * target.phones, torch.nan * words, words.new_tensor(_ANOTHER_SENTENCE))
        return reading._replace(tokens=torch.where(chosen, others, reading.tokens)), lowered


def _head(size: int, outputs: int) -> nn.Module:
    last = nn.Linear(size, outputs)
    nn.init.constant_(last.bias, 1.5)  # most ratings are high
    return nn.Sequential(nn.Linear(size, size), nn.GELU(), last)
