"""Paraformer (arXiv:2206.08317): a predictor counts and places the tokens, and a decoder names them all at once."""

import math
from contextlib import nullcontext
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from framework.config.conf import require_rate
from framework.decoders.abs_decoder import AbsDecoder, ParallelDecoder
from framework.decoders.cif import CIFPredictor, TimestampPredictor, integrate, scaled_to
from framework.decoders.ctc import AbsCTC, frames_needed
from framework.layers.padding import valid_mask, zero_padding
from framework.layers.subgraph import Subgraph
from framework.models.abs_model import LossResult, Stats
from framework.models.acoustic import AcousticModel
from framework.models.asr.ctc_branch import ModelWithCTC, too_long
from framework.text.codec import TextCodec

_TIMESTAMP_SHARE = 0.5  # of predictor_weight


class Recognized(NamedTuple):
    logits: Tensor  # (B, L, tokens)
    counts: Tensor  # (B,): how many of the L each clip has
    weights: Tensor  # (B, T): the predictor's


class ParaformerModel(ModelWithCTC):
    """A CIF predictor and a decoder that sees all tokens' frames at once, and for training perhaps a CTC layer.

    Args:
        ctc_weight: CTC's share of the loss beside the decoder's. With 0 there is no CTC layer.
        predictor_weight: of the error in the number of tokens.
        sampling_ratio: for each token that a first pass gets wrong, the decoder is shown so many right ones.
        trains_first_pass: add the loss of that pass too.
        loss_reduction: ``sum`` over a clip's tokens, and average the clips. ``decoder_mean`` averages all but CTC's
            loss over the batch's tokens.
        predictor, predictor_context: its convolution, and the frames that this reads before and after its own.
        predictor_dropout_rate: of the depthwise one. Its noise raises the weights, so the trained count falls short.
        tail_threshold: added to a clip's weights, so that a nearly whole last token counts.
        predicts_end: the transcript has a last token that marks its end.
        timestamp_upsampling: if above 0, a second predictor at so many times the frame rate gives the times.
    """

    decoding = "paraformer"
    part_defaults = {"decoder": "sanm"}

    def __init__(
        self,
        acoustic: AcousticModel,
        codec: TextCodec,
        ctc: AbsCTC,
        decoder: AbsDecoder | None,
        ctc_weight: float = 0.3,
        lsm_weight: float = 0.1,
        predictor_weight: float = 1.0,
        sampling_ratio: float = 0.4,
        trains_first_pass: bool = False,
        loss_reduction: Literal["sum", "decoder_mean"] = "sum",
        predictor: Literal["depthwise", "dense"] = "depthwise",
        predictor_context: tuple[int, int] = (1, 1),
        predictor_dropout_rate: float = 0.0,
        tail_threshold: float = 0.45,
        predicts_end: bool = False,
        timestamp_upsampling: int = 0,
        timestamp_scale: float = 0.25,
        timestamp_floor: float = 0.01,
        interctc_layers: tuple[int, ...] = (),
        interctc_weight: float = 0.3,
    ) -> None:
        super().__init__(acoustic, codec, ctc, ctc_weight, interctc_layers, interctc_weight)
        if not isinstance(decoder, ParallelDecoder):
            raise ValueError("Paraformer needs --decoder sanm or transformer")
        require_rate(ctc_weight=ctc_weight, lsm_weight=lsm_weight, tail_threshold=tail_threshold)
        if not 0 <= sampling_ratio <= 1 or predictor_weight < 0:
            raise ValueError("sampling_ratio must be from 0 to 1, and predictor_weight cannot be negative")
        size, vocabulary = acoustic.output_size(), codec.vocabulary
        self.predictor = CIFPredictor(size, predictor_context, predictor == "depthwise", predictor_dropout_rate)
        self.timestamps = None
        if timestamp_upsampling:
            self.timestamps = TimestampPredictor(size, timestamp_upsampling, timestamp_scale, timestamp_floor)
        self.decoder = decoder
        self.end_id = (vocabulary.find("</s>") or vocabulary.edge_id) if predicts_end else None
        self.lsm_weight, self.predictor_weight, self.loss_reduction = lsm_weight, predictor_weight, loss_reduction
        self.sampling_ratio, self.trains_first_pass = sampling_ratio, trains_first_pass
        self.tail_threshold = tail_threshold

    def recognize(self, frames: Tensor, lengths: Tensor) -> Recognized:
        """One pass over the encoder's (B, T, D) frames and their (B,) lengths."""
        frames = zero_padding(frames.float(), lengths)
        with _in_float32(frames):
            weights = self.predictor(frames, lengths)
            counts = (weights.sum(dim=1) + self.tail_threshold).nan_to_num(0).long()
            sounds = integrate(frames, weights, max(int(counts.max()), 1))
        return Recognized(self._decode(frames, lengths, sounds, counts), counts, weights)

    def timestamp_weights(self, frames: Tensor, lengths: Tensor) -> Tensor:
        """(B, T, D) frames to the second predictor's (B, T * upsampling) weights."""
        assert self.timestamps is not None
        with _in_float32(frames):
            return self.timestamps(zero_padding(frames.float(), lengths), lengths)

    def forward(
        self,
        speech: Tensor,
        speech_lengths: Tensor,
        text: Tensor,
        text_lengths: Tensor,
        reference: list[str] | None = None,
    ) -> LossResult:
        """speech: (B, samples). text: (B, L) token ids. reference: the transcripts as written, for error rates."""
        frames, lengths, ctc_log_probs = self.encode(speech, speech_lengths)
        frames = zero_padding(frames.float(), lengths)
        targets, counts = self._targets(text, text_lengths)
        dropped = too_long(counts.maximum(frames_needed(text, text_lengths)) if self.ctc_weight else counts, lengths)
        fits = ~dropped.rows
        clips = fits.sum()
        weight = (counts * fits).sum().maximum(clips) if self.loss_reduction == "decoder_mean" else clips
        shares = fits / weight.clamp(min=1)

        with _in_float32(frames):
            weights = self.predictor(frames, lengths)
            sounds = integrate(frames, scaled_to(weights, counts), targets.shape[1])
        losses, correct = self._decoder_losses(frames, lengths, sounds, targets, counts)
        stats: Stats = {"acc": (correct, counts.sum()), "loss_att": (losses * shares).sum(), "dropped": dropped}
        stats["loss_pre"] = ((weights.sum(dim=1) - counts).abs() * shares).sum()
        loss = (1 - self.ctc_weight) * stats["loss_att"] + self.predictor_weight * stats["loss_pre"]
        if self.timestamps is not None:
            stats["loss_pre2"] = ((self.timestamp_weights(frames, lengths).sum(dim=1) - counts).abs() * shares).sum()
            loss = loss + _TIMESTAMP_SHARE * self.predictor_weight * stats["loss_pre2"]
        if self.ctc_weight:
            ctc_loss, ctc_stats = self.ctc_loss(ctc_log_probs, lengths, text, text_lengths, fits / clips.clamp(min=1))
            stats |= ctc_stats | {"loss_ctc": ctc_loss}
            loss = loss + self.ctc_weight * ctc_loss
        if not self.training:
            logits, found, _ = self.recognize(frames, lengths)
            heard = [row[:count] for row, count in zip(logits.argmax(dim=2).tolist(), found.tolist(), strict=True)]
            stats |= self.token_error_rates(heard, text, reference)
        return loss, stats, weight

    def subgraphs(self, frames: Tensor) -> dict[str, Subgraph]:
        def example(lengths: list[int], counts: list[int]) -> dict[str, Tensor]:
            rows = frames[:, : max(lengths)].repeat(len(lengths), 1, 1)
            sounds = integrate(rows, scaled_to(torch.ones(rows.shape[:2]), torch.tensor(counts)), max(counts))
            return dict(frames=rows, frame_lengths=torch.tensor(lengths), sounds=sounds, counts=torch.tensor(counts))

        length = frames.shape[1]
        examples = [example([length, length // 2], [9, 4]), example([1], [1])]
        return {"decoder": Subgraph(self.decoder, examples, ["logits"])}

    def _targets(self, text: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The (B, L + 1) tokens to predict, with valid ids in the padding too, and their (B,) counts."""
        padded = nn.functional.pad(text, (0, 1))
        targets = torch.where(valid_mask(lengths, padded.shape[1]), padded, self.end_id or 0)
        return targets, lengths + (self.end_id is not None)

    def _decode(self, frames: Tensor, lengths: Tensor, sounds: Tensor, counts: Tensor) -> Tensor:
        """A clip with no tokens counts as one, so that attention has something to attend to."""
        return self.decoder(frames, lengths, sounds, counts.clamp(min=1)).float()

    def _decoder_losses(
        self, frames: Tensor, lengths: Tensor, sounds: Tensor, targets: Tensor, counts: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each clip's summed loss, (B,), and how many tokens are right from their (B, L, D) sounds alone."""
        is_token = valid_mask(counts, targets.shape[1])
        is_sampled = self.training and self.sampling_ratio > 0
        learns_from_first = self.trains_first_pass or not is_sampled
        with nullcontext() if learns_from_first else torch.no_grad():
            first = self._decode(frames, lengths, sounds, counts)
        is_right = (first.argmax(dim=2) == targets) & is_token
        passes = [first] if learns_from_first else []
        if is_sampled:
            torch.clear_autocast_cache()  # weights that were cast without a gradient would get none in this pass
            shown = _random_subset(is_token, ((counts - is_right.sum(dim=1)) * self.sampling_ratio).long())
            mixed = torch.where(shown[:, :, None], self.decoder.embed(targets), sounds)
            passes.append(self._decode(frames, lengths, mixed, counts))
        losses = torch.stack([_smoothed_divergence(logits, targets, self.lsm_weight) for logits in passes]).sum(dim=0)
        return zero_padding(losses, counts).sum(dim=1), is_right.sum()


def _in_float32(x: Tensor) -> torch.autocast:
    """In half precision, a running total of weights would soon miss whole tokens."""
    return torch.autocast(x.device.type, enabled=False)


def _random_subset(candidates: Tensor, sizes: Tensor) -> Tensor:
    """A (B, L) mask with (B,) of each row's candidates."""
    draws = torch.rand(candidates.shape, device=candidates.device) + ~candidates
    return draws.argsort(dim=1).argsort(dim=1) < sizes[:, None]


def _smoothed_divergence(logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """(B, L) Kullback-Leibler divergences from targets that give ``smoothing`` to all the other tokens together."""
    log_probs = logits.log_softmax(dim=2)
    right, other = 1 - smoothing, smoothing / (logits.shape[2] - 1)
    entropy = -right * math.log(right) - smoothing * math.log(other) if smoothing else 0.0
    return (other - right) * log_probs.gather(2, targets[:, :, None])[:, :, 0] - other * log_probs.sum(dim=2) - entropy
