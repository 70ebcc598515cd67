"""What the families share that have a CTC layer over their encoder, or may have one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from framework.config.conf import require_rate
from framework.decoders.ctc import AbsCTC, ctc_losses, ctc_losses_with_priors
from framework.models.abs_model import Dropped, Stats
from framework.models.acoustic import AcousticModel
from framework.models.asr.abs_asr_model import AbsASRModel
from framework.models.asr.ctc_heads import continue_heads
from framework.models.storage import StoredModel, Weights
from framework.text.codec import TextCodec

ONLY_BLANKS = (
    "the model emits only blanks. Likely causes: too few steps so far, a learning rate that is too high or "
    "too low, transcripts that do not match their audio, or too many tokens for this little data."
)
_PRIORS_END = 0.3  # of the regularisation warm-up


class ModelWithCTC(AbsASRModel):
    """With a ``ctc_weight`` of 0 it has no CTC layer.

    Args:
        interctc_layers, interctc_weight: encoder layers, counted from 1, that take this share of the CTC loss.
        label_prior_weight: what stays of CTC's label priors after the warm-up, to hold long tokens on their sounds.
            A token that is said twice in a row is then more often written once.
    """

    trains_on_joined_clips = True
    regularization_share = 1.0  # the trainer raises this from 0, and label priors fade out meanwhile

    def __init__(
        self,
        acoustic: AcousticModel,
        codec: TextCodec,
        ctc: AbsCTC,
        ctc_weight: float,
        interctc_layers: tuple[int, ...],
        interctc_weight: float,
        label_prior_weight: float = 0.0,
    ) -> None:
        super().__init__(acoustic, codec)
        require_rate(interctc_weight=interctc_weight, label_prior_weight=label_prior_weight)
        if interctc_layers and not ctc_weight:
            raise ValueError("interctc_layers need a ctc_weight above 0")
        depth = len(getattr(acoustic.encoder, "layers", ())) if interctc_layers else 0
        if not all(0 < layer < depth for layer in interctc_layers) or interctc_layers and acoustic.postencoder:
            raise ValueError(f"interctc_layers must lie below the encoder's last layer, {depth}, with no postencoder")
        self.ctc_weight, self.label_prior_weight = ctc_weight, label_prior_weight
        self.interctc_layers, self.interctc_weight = interctc_layers, interctc_weight
        self.blank_id = codec.vocabulary.blank_id
        if ctc_weight:
            self.ctc = ctc
        self.default_criterion = self.error_rate_name

    def encode(self, speech: Tensor, speech_lengths: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """(B, samples) to (B, T, D) frames, their (B,) lengths, and CTC's (B, T, tokens) log-probabilities.

        Those are the last layer's and then each of ``interctc_layers``'s, or none without a CTC layer.
        """
        if self.interctc_layers:
            encoder = self.acoustic.encoder
            (*layers, frames), lengths = encoder.layer_outputs(*self.acoustic.features(speech, speech_lengths))
            lower = [encoder.normalize_intermediate(layers[layer - 1]) for layer in self.interctc_layers]
        else:
            (frames, lengths), lower = self.acoustic(speech, speech_lengths), []
        outputs = (frames, *lower) if self.ctc_weight else ()
        return frames, lengths, [self.ctc(x).float().log_softmax(dim=-1) for x in outputs]

    def ctc_loss(
        self, log_probs: Sequence[Tensor], lengths: Tensor, text: Tensor, text_lengths: Tensor, shares: Tensor
    ) -> tuple[Tensor, Stats]:
        """The clips' losses, summed by their (B,) shares, from log-probabilities as ``encode`` gives them."""
        last, *intermediate = log_probs
        prior_weight = max(1 - self.regularization_share / _PRIORS_END, self.label_prior_weight)
        if self.training and prior_weight:
            losses = ctc_losses_with_priors(last, lengths, text, text_lengths, self.blank_id, prior_weight)
        else:
            losses = ctc_losses(last, lengths, text, text_lengths, self.blank_id)
        loss = (losses * shares).sum()
        if not intermediate:
            return loss, {}
        lower = torch.stack([ctc_losses(each, lengths, text, text_lengths, self.blank_id) for each in intermediate])
        lower_loss = (lower.mean(dim=0) * shares).sum()
        return (1 - self.interctc_weight) * loss + self.interctc_weight * lower_loss, {"loss_interctc": lower_loss}

    def token_error_rates(self, hypotheses: list[list[int]], text: Tensor, reference: list[str] | None) -> Stats:
        """``error_rates`` of token ids, against the transcripts as written, or else against the (B, L) ``text``."""
        written = reference or [self.codec.decode(row[row >= 0].tolist()) for row in text]
        return self.error_rates(written, [self.codec.decode(ids) for ids in hypotheses])

    def pretrained_heads(self, stored: StoredModel) -> tuple[Weights, str]:
        heads, kept = continue_heads(stored, self)
        return heads, f"with the output rows of {kept} tokens that it knows" if kept else ""


def too_long(needed: Tensor, lengths: Tensor) -> Dropped:
    """The clips whose transcripts need more than their (B,) frames."""
    reason = "the transcript is too long for its audio: {} frames are needed, of {}"
    return Dropped(needed > lengths, reason, needed, lengths)
