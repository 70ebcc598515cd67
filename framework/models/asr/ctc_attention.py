"""The CTC family: CTC, alone or trained jointly with an attention decoder."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from framework.config.conf import require_rate
from framework.decoders.abs_decoder import AbsDecoder
from framework.decoders.ctc import AbsCTC, collapse, ctc_losses, ctc_losses_with_priors, frames_needed
from framework.layers.padding import valid_mask
from framework.models.abs_model import Dropped, LossResult, Stats
from framework.models.acoustic import AcousticModel
from framework.models.asr.abs_asr_model import AbsASRModel
from framework.models.asr.ctc_heads import continue_heads
from framework.models.storage import StoredModel, Weights
from framework.text.codec import TextCodec
from framework.utils.errors import UserError

_IGNORED = -1
_PRIORS_END = 0.3  # of the regularisation warm-up


class ASRModel(AbsASRModel):
    """A CTC layer over the encoder, and perhaps an attention decoder beside it.

    Args:
        ctc_weight: CTC's share of the loss. By default 0.3 with a decoder, and 1 without.
        lsm_weight: the decoder's label smoothing.
        loss_reduction: a clip's loss is the ``sum`` over its tokens, or their ``mean``. Clips are then averaged.
            ``decoder_mean`` sums CTC's, and averages the decoder's over all the batch's tokens.
        interctc_layers, interctc_weight: encoder layers, counted from 1, that take this share of the CTC loss.
        label_prior_weight: what stays of CTC's label priors after the warm-up, to hold long tokens on their sounds.
            A token that is said twice in a row is then more often written once.
    """

    decoding = "ctc"
    trains_on_joined_clips = True
    graph_parts: tuple[str, ...] = ("acoustic", "ctc", "decoder")
    regularization_share = 1.0  # the trainer raises this from 0, and label priors fade out meanwhile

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
    ) -> None:
        super().__init__(acoustic, codec)
        require_rate(lsm_weight=lsm_weight, interctc_weight=interctc_weight, label_prior_weight=label_prior_weight)
        self.label_prior_weight = label_prior_weight
        depth = len(getattr(acoustic.encoder, "layers", ())) if interctc_layers else 0
        if not all(0 < layer < depth for layer in interctc_layers) or interctc_layers and acoustic.postencoder:
            raise ValueError(f"interctc_layers must lie below the encoder's last layer, {depth}, with no postencoder")
        self.interctc_layers, self.interctc_weight = interctc_layers, interctc_weight
        self.ctc_weight = (1.0 if decoder is None else 0.3) if ctc_weight is None else ctc_weight
        if decoder is None and self.ctc_weight != 1:
            raise ValueError("a ctc_weight other than 1 needs a decoder, such as --decoder transformer")
        if decoder is not None and not 0 < self.ctc_weight < 1:
            raise ValueError("with a decoder, ctc_weight must lie between 0 and 1; for CTC alone use --decoder none")
        self.blank_id = codec.vocabulary.blank_id
        self.ctc = ctc
        self.decoder = decoder
        self.lsm_weight = lsm_weight
        self.loss_reduction = loss_reduction
        self.default_criterion = self.error_rate_name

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
        if self.interctc_layers:
            encoder = self.acoustic.encoder
            (*layers, frames), lengths = encoder.layer_outputs(*self.acoustic.features(speech, speech_lengths))
            lower = [encoder.normalize_intermediate(layers[layer - 1]) for layer in self.interctc_layers]
        else:
            (frames, lengths), lower = self.acoustic(speech, speech_lengths), []
        log_probs, *intermediate = (self.ctc(x).float().log_softmax(dim=-1) for x in (frames, *lower))
        return self.losses(frames, log_probs, lengths, text, text_lengths, reference, intermediate)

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
        blank = self.blank_id
        needed = frames_needed(text, text_lengths)
        fits = needed <= lengths
        weight = fits.sum()
        shares = fits / weight.clamp(min=1)
        if self.loss_reduction == "mean":
            shares = shares / text_lengths.clamp(min=1)

        prior_weight = max(1 - self.regularization_share / _PRIORS_END, self.label_prior_weight)
        if self.training and prior_weight:
            losses = ctc_losses_with_priors(log_probs, lengths, text, text_lengths, blank, prior_weight)
        else:
            losses = ctc_losses(log_probs, lengths, text, text_lengths, blank)
        loss = (losses * shares).sum()
        stats: Stats = {}
        if intermediate:
            lower = torch.stack([ctc_losses(each, lengths, text, text_lengths, blank) for each in intermediate])
            stats["loss_interctc"] = (lower.mean(dim=0) * shares).sum()
            loss = (1 - self.interctc_weight) * loss + self.interctc_weight * stats["loss_interctc"]
        if self.decoder is not None:
            if self.loss_reduction == "decoder_mean":
                shares = fits / ((text_lengths + 1) * fits).sum().clamp(min=1)
            losses, stats["acc"] = self._attention_losses(self.decoder, frames, lengths, text, text_lengths)
            stats["loss_ctc"], stats["loss_att"] = loss, (losses * shares).sum()
            loss = self.ctc_weight * loss + (1 - self.ctc_weight) * stats["loss_att"]

        best = log_probs.argmax(dim=-1)
        stats["blank_rate"] = ((best == blank) & valid_mask(lengths, best.shape[1])).sum(), lengths.sum()
        stats["dropped"] = Dropped(
            ~fits, "the transcript is too long for its audio: {} frames are needed, of {}", needed, lengths
        )
        if not self.training:
            hypotheses = [collapse(row[:count], blank) for row, count in zip(best.cpu(), lengths.tolist(), strict=True)]
            written = reference or [self.codec.decode(row[row >= 0].tolist()) for row in text]
            stats |= self.error_rates(written, [self.codec.decode(ids) for ids in hypotheses])
        return loss, stats, weight

    def diagnose(self, stats: Mapping[str, float]) -> str | None:
        if stats.get("blank_rate", 0) < 0.9999:
            return None
        return (
            "the model emits only blanks. Likely causes: too few steps so far, a learning rate that is too high or "
            "too low, transcripts that do not match their audio, or too many tokens for this little data."
        )

    def pretrained_heads(self, stored: StoredModel) -> tuple[Weights, str]:
        heads, kept = continue_heads(stored, self)
        return heads, f"with the output rows of {kept} tokens that it knows" if kept else ""

    def graph_outputs(self, frames: Tensor, lengths: Tensor) -> dict[str, Tensor]:
        return {"logits": self.ctc(frames)}

    def use_graph(self, graph: Any) -> None:
        if (outputs := graph.size_of("logits")) != len(self.codec.vocabulary):
            raise UserError(f"the graph has {outputs} outputs and the token list {len(self.codec.vocabulary)} tokens")
        super().use_graph(graph)
        if "ctc" in self.graph_parts:
            self.ctc, self.decoder = nn.Identity(), None  # type: ignore[assignment]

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
