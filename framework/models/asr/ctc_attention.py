"""CTC, an attention decoder, or both trained jointly."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from framework.config.conf import require_rate
from framework.decoders.abs_decoder import AbsDecoder
from framework.decoders.ctc import AbsCTC, collapse, frames_needed
from framework.layers.padding import valid_mask, zero_padding
from framework.layers.positions import sinusoids_at
from framework.models.abs_model import LossResult, Stats
from framework.models.acoustic import AcousticModel
from framework.models.asr.ctc_branch import ONLY_BLANKS, ModelWithCTC, too_long
from framework.text.codec import TextCodec
from framework.utils.errors import UserError

_IGNORED = -1
_SPARE_TOKENS = 5
_FIRST_BIAS = -2.0  # a token in eight frames


class CountedPositions(nn.Module):
    """Adds to each frame the position that its token has in the text, as a running sum of learnt weights.

    An encoder with relative positions gives a decoder no way to tell the frames' order, and frame numbers leave it
    to work out the speaking rate. The weights are those of continuous integrate-and-fire (arXiv:1905.11235).
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.counter = nn.Linear(size, 1)
        nn.init.constant_(self.counter.bias, _FIRST_BIAS)

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, D) frames to the same with their positions, and each clip's (B,) count of tokens."""
        weights = zero_padding(torch.sigmoid(self.counter(frames)[..., 0].float()), lengths)
        places = weights.cumsum(dim=1) - weights / 2
        return frames + sinusoids_at(places, frames.shape[2]).to(frames.dtype), weights.sum(dim=1)


class ASRModel(ModelWithCTC):
    """A CTC layer over the encoder, an attention decoder, or both.

    Args:
        ctc_weight: CTC's share of the loss. By default 0.3 with a decoder, and 1 without. 0 is attention alone.
        lsm_weight: the decoder's label smoothing.
        loss_reduction: a clip's loss is the ``sum`` over its tokens, or their ``mean``. Clips are then averaged.
            ``decoder_mean`` sums CTC's, and averages the decoder's over all the batch's tokens.
        counted_positions: with attention alone, whether the decoder's memory gets ``CountedPositions``, whose
            count's distance from the transcript's length is added to the loss.
    """

    decoding = "ctc"
    graph_parts: tuple[str, ...] = ("acoustic", "ctc", "decoder")

    def __init__(
        self,
        acoustic: AcousticModel,
        codec: TextCodec,
        ctc: AbsCTC,
        decoder: AbsDecoder | None = None,
        ctc_weight: float | None = None,
        lsm_weight: float = 0.1,
        loss_reduction: Literal["sum", "mean", "decoder_mean"] = "sum",
        interctc_layers: tuple[int, ...] = (),
        interctc_weight: float = 0.3,
        label_prior_weight: float = 0.0,
        counted_positions: bool = True,
    ) -> None:
        ctc_weight = (1.0 if decoder is None else 0.3) if ctc_weight is None else ctc_weight
        super().__init__(acoustic, codec, ctc, ctc_weight, interctc_layers, interctc_weight, label_prior_weight)
        require_rate(lsm_weight=lsm_weight)
        if decoder is None and ctc_weight != 1:
            raise ValueError("a ctc_weight other than 1 needs a decoder, such as --decoder transformer")
        if decoder is not None and not 0 <= ctc_weight < 1:
            raise ValueError("with a decoder, ctc_weight must be from 0 to below 1; for CTC alone use --decoder none")
        self.decoder = decoder
        self.lsm_weight = lsm_weight
        self.loss_reduction = loss_reduction
        self.positions = CountedPositions(acoustic.output_size()) if counted_positions and not ctc_weight else None
        if not ctc_weight:
            self.decoding, self.graph_parts = "attention", ("acoustic",)

    def logits(self, speech: Tensor, speech_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """(B, samples) to (B, frames, tokens) CTC logits, with each clip's number of frames."""
        frames, lengths = self.acoustic(speech, speech_lengths)
        return self.ctc(frames), lengths

    def forward(
        self,
        speech: Tensor,
        speech_lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        reference: list[str] | None = None,
    ) -> LossResult:
        """speech: (B, samples). text: (B, L) token ids. reference: the transcripts as written, for error rates."""
        frames, lengths, log_probs = self.encode(speech, speech_lengths)
        if not self.ctc_weight:
            return self._attention_alone(frames, lengths, text, text_lengths, reference)
        return self.losses(frames, log_probs[0], lengths, text, text_lengths, reference, log_probs[1:])

    def losses(
        self,
        frames: Tensor,
        log_probs: Tensor,
        lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        reference: list[str] | None,
        intermediate: Sequence[Tensor] = (),
    ) -> LossResult:
        """frames: (B, T, D). log_probs, and each of intermediate: (B, T, tokens). lengths: (B,) frames."""
        dropped = too_long(frames_needed(text, text_lengths), lengths)
        ctc_shares, decoder_shares = self._shares(~dropped.rows, text_lengths)
        loss, stats = self.ctc_loss([log_probs, *intermediate], lengths, text, text_lengths, ctc_shares)
        if self.decoder is not None:
            losses, stats["acc"] = self._attention_losses(self.decoder, frames, lengths, text, text_lengths)
            stats["loss_ctc"], stats["loss_att"] = loss, (losses * decoder_shares).sum()
            loss = self.ctc_weight * loss + (1 - self.ctc_weight) * stats["loss_att"]

        blank, best = self.blank_id, log_probs.argmax(dim=-1)
        stats["blank_rate"] = ((best == blank) & valid_mask(lengths, best.shape[1])).sum(), lengths.sum()
        stats["dropped"] = dropped
        if not self.training:
            hypotheses = [collapse(row[:count], blank) for row, count in zip(best.cpu(), lengths.tolist(), strict=True)]
            stats |= self.token_error_rates(hypotheses, text, reference)
        return loss, stats, (~dropped.rows).sum()

    def memory(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """What the decoder attends to, from the encoder's (B, T, D) frames."""
        return frames if self.positions is None else self.positions(frames, lengths)[0]

    def diagnose(self, stats: Mapping[str, float]) -> str | None:
        return ONLY_BLANKS if stats.get("blank_rate", 0) >= 0.9999 else None

    def graph_outputs(self, frames: Tensor, lengths: Tensor) -> dict[str, Tensor]:
        return {"logits": self.ctc(frames)} if self.ctc_weight else {}

    def use_graph(self, graph: Any) -> None:
        if self.ctc_weight and (outputs := graph.size_of("logits")) != len(self.codec.vocabulary):
            raise UserError(f"the graph has {outputs} outputs and the token list {len(self.codec.vocabulary)} tokens")
        super().use_graph(graph)
        if "ctc" in self.graph_parts:
            self.ctc, self.decoder = nn.Identity(), None  # type: ignore[assignment]

    def _attention_alone(
        self, frames: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor, reference: list[str] | None
    ) -> LossResult:
        assert self.decoder is not None
        dropped = too_long(text_lengths, lengths)  # a search ends after a token for each frame
        _, shares = self._shares(~dropped.rows, text_lengths)
        memory, counts = (frames, None) if self.positions is None else self.positions(frames, lengths)
        losses, accuracy = self._attention_losses(self.decoder, memory, lengths, text, text_lengths)
        loss = (losses * shares).sum()
        stats: Stats = {"acc": accuracy, "loss_att": loss, "dropped": dropped}
        if counts is not None:
            stats["loss_count"] = ((counts - text_lengths).abs() * shares).sum()
            loss = loss + stats["loss_count"]
        if not self.training:
            # A model that repeats itself then loses the clip, and not the whole set.
            limits = torch.minimum(lengths, 2 * text_lengths + _SPARE_TOKENS)
            heard = self.decoder.greedy_search(memory, lengths, self.codec.vocabulary.edge_id, limits)
            stats |= self.token_error_rates(heard, text, reference)
        return loss, stats, (~dropped.rows).sum()

    def _shares(self, fits: Tensor, text_lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The (B,) factors of the clips' CTC losses, and of their decoder's."""
        shares = fits / fits.sum().clamp(min=1)
        if self.loss_reduction == "mean":
            shares = shares / text_lengths.clamp(min=1)
        if self.loss_reduction == "decoder_mean":
            return shares, fits / ((text_lengths + 1) * fits).sum().clamp(min=1)
        return shares, shares

    def _attention_losses(
        self, decoder: AbsDecoder, frames: Tensor, lengths: Tensor, text: Tensor, text_lengths: Tensor
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """Each clip's summed cross-entropy, (B,), and the (correct, total) tokens."""
        edge = self.codec.vocabulary.edge_id
        text = torch.where(valid_mask(text_lengths, text.shape[1]), text, edge)
        logits = decoder(frames, lengths, nn.functional.pad(text, (1, 0), value=edge)).float()
        targets = nn.functional.pad(text, (0, 1), value=edge)
        targets = torch.where(valid_mask(text_lengths + 1, targets.shape[1]), targets, _IGNORED)
        losses = nn.functional.cross_entropy(
            logits.flatten(0, 1),
            targets.flatten(),
            ignore_index=_IGNORED,
            reduction="none",
            label_smoothing=self.lsm_weight,
        )
        return losses.view_as(targets).sum(dim=1), ((logits.argmax(dim=-1) == targets).sum(), (text_lengths + 1).sum())
